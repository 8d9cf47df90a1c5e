"""HIP and CUDA: our headers, the values that a launch gives, and the words that come back."""

import ctypes
import math
import re
import struct

import numpy as np
import pytest
from gpu import oracles
from gpu.launches import KERNELS, floats, ints
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hotfold import HotfoldError
from hotfold.gpu import CompileOptions, explain_branches, simulate_kernel
from hotfold.gpu.hip import compile_hip
from hotfold.gpu.names import is_called
from hotfold.gpu.simulator.printing import format_message

LIBC, LIBM = ctypes.CDLL("libc.so.6"), ctypes.CDLL("libm.so.6")


def evaluate(write, type_, expressions, x, y, suffix="cu", mcpu=None):
    """Each expression's value in each work-item, where it may use `x`, `y` and the index `i`."""
    stores = "\n".join(f"out[{n * len(x)} + i] = {each};" for n, each in enumerate(expressions))
    code = f"""#include <cuda_fp16.h>
        #include <cooperative_groups.h>
        namespace cg = cooperative_groups;
        __global__ void k(const {type_} *xs, const {type_} *ys, double *out) {{
          int i = threadIdx.x, whole; {type_} x = xs[i], y = ys[i], other;
          {stores}
        }}"""
    arguments, options = [x, y, np.zeros((len(expressions), len(x)))], CompileOptions(mcpu=mcpu)
    result = simulate_kernel(write(code, f"k.{suffix}"), "k", [len(x)], [len(x)], arguments, options=options)
    return dict(zip(expressions, result.buffers[2], strict=True))


def from_libm(name, *arrays):
    function = LIBM[name]
    function.restype = ctypes.c_double
    return np.array([function(*map(ctypes.c_double, numbers)) for numbers in zip(*arrays, strict=True)])


@pytest.mark.parametrize(("type_", "suffix", "tolerance"), [("float", "f", 1e-6), ("double", "", 1e-12)])
def test_the_maths_library_agrees_with_the_hosts(write, type_, suffix, tolerance):
    special = [0, 1, -1, 2, -2, 0.5, 2.5, 1e-5, np.inf, -np.inf, np.nan]
    x, y = np.array([[*special, *row] for row in np.random.default_rng(0).normal(size=(2, 53)) * 2], type_[0])
    y = np.roll(y, 3)
    unary = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 exp10 expm1 log log2 log10 log1p logb"
    unary += " sqrt cbrt erf erfc lgamma tgamma floor ceil trunc round rint fabs"
    binary = "pow atan2 hypot fmod remainder fdim fmin fmax copysign"
    with np.errstate(all="ignore"):
        expected = {
            **{f"{name}{suffix}(x)": from_libm(name, x) for name in unary.split()},
            **{f"{name}{suffix}(x, y)": from_libm(name, x, y) for name in binary.split()},
            "std::exp(x)": from_libm("exp", x),
            "pow(x, 3)": x.astype("f8") ** 3,
            f"rsqrt{suffix}(x)": 1 / np.sqrt(x.astype("f8")),
            f"sinpi{suffix}(x)": np.sin(np.pi * x.astype("f8")),
            f"cospi{suffix}(x)": np.cos(np.pi * x.astype("f8")),
            f"normcdf{suffix}(x)": from_libm("erfc", x.astype("f8") / -math.sqrt(2)) / 2,
            f"erf(erfinv{suffix}(x))": np.where(abs(x) <= 1, x, np.nan),
            f"(sincos{suffix}(x, &other, &y), y)": from_libm("cos", x),
            f"(modf{suffix}(x, &other), other)": np.trunc(x),
            f"(other = frexp{suffix}(x, &whole), ldexp{suffix}(other, whole))": x,
            "isnan(x) + 2 * isinf(x)": np.isnan(x) + 2 * np.isinf(x),
        }
    for expression, values in evaluate(write, type_, list(expected), x, y).items():
        assert_allclose(values, expected[expression], rtol=tolerance, atol=1e-14, err_msg=expression)


def test_integer_functions_and_conversions(write):
    x, y = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 64), "i4") >> np.arange(64, dtype="i4") % 32
    word = 2**32
    rules = {
        "__popc(x)": lambda a, b: (a % word).bit_count(),
        "__clz(x)": lambda a, b: 32 - (a % word).bit_length(),
        "__ffs(x)": lambda a, b: (a & -a).bit_length(),
        "__brev(x)": lambda a, b: int(f"{a % word:032b}"[::-1], 2),
        "__mulhi(x, y)": lambda a, b: a * b >> 32,
        "__umulhi(x, y)": lambda a, b: a % word * (b % word) >> 32,
        "(unsigned)__umul64hi(x, y)": lambda a, b: (a % word**2 * (b % word**2) >> 64) % word,
        "__mul24(x >> 16, y >> 16)": lambda a, b: (a >> 16) * (b >> 16),
        "__sad(x, y, 1)": lambda a, b: (abs(a - b) + 1) % word,
        "__funnelshift_r(x, y, 40)": lambda a, b: (b << 32 | a % word) >> 8 & word - 1,
        "__byte_perm(x, y, 0x4401)": lambda a, b: a >> 8 & 255 | (a & 255) << 8 | (b & 255) * 0x1010000,
        "__dp4a(x, y, 1)": lambda a, b: (
            1 + int(np.array([a], "i4").view("i1").astype(int) @ np.array([b], "i4").view("i1"))
        ),
        "__builtin_amdgcn_ubfe(x, 3, y & 15)": lambda a, b: a >> 3 & (1 << (b & 15)) - 1,
        "__builtin_amdgcn_alignbyte(x, y, x)": lambda a, b: (a << 32 | b % word) >> 8 * (a & 3) & word - 1,
        "__builtin_amdgcn_fdot2({half(x & 7), 2}, {3, half(y & 7)}, 1, false)": lambda a, b: (
            3 * (a & 7) + 2 * (b & 7) + 1
        ),
        "__builtin_powif(2, x & 7) + lroundf((y & 7) / 2.f)": lambda a, b: 2 ** (a & 7) + ((b & 7) + 1) // 2,
        "min(x, (unsigned)y)": lambda a, b: min(a % word, b % word),
        "__double2int_rd(x / 4.0)": lambda a, b: a // 4,
        "__double2ll_rn(x / 4.0)": lambda a, b: round(a / 4),
        "__half2int_ru(__hdiv(__int2half_rn(x % 99), 4))": lambda a, b: math.ceil(math.fmod(a, 99) / 4),
    }
    for expression, values in evaluate(write, "int", list(rules), x, y).items():
        assert values.tolist() == list(map(rules[expression], x.tolist(), y.tolist())), expression


@pytest.mark.parametrize(("suffix", "mcpu", "warp"), [("cu", None, 32), ("cu", "gfx90a", 32), ("hip", None, 64)])
def test_votes_and_shuffles(write, suffix, mcpu, warp):
    x, i = np.random.default_rng(0).integers(0, 40, 128, "i4"), np.arange(128)
    warps = x.reshape(-1, warp)
    expected = {
        "warpSize": warp,
        "__shfl(x, 35)": x[i - i % warp + 35 % warp],
        "__shfl_sync(~0ull, x, 9, 8)": x[i - i % 8 + 1],
        "__shfl_up_sync(~0ull, x, 3, 16)": x[np.where(i % 16 < 3, i, i - 3)],
        "__shfl_down(x + 0.1, 5)": x[np.where(i % warp + 5 < warp, i + 5, i)] + 0.1,
        "__shfl_xor_sync(~0ull, make_int3(0, 0, x), 20).z": x[i ^ 20],
        "__popcll(__ballot_sync(0xff00, x & 1))": (warps[:, 8:16] & 1).sum(axis=1).repeat(warp),
        "__any(x == 3)": (warps == 3).any(axis=1).repeat(warp),
        "__all_sync(~0ull, x != 5)": (warps != 5).all(axis=1).repeat(warp),
        "__popcll(__match_any(x))": (warps[:, None] == warps[..., None]).sum(axis=2).ravel(),
        "__reduce_max_sync(~0ull, x)": warps.max(axis=1).repeat(warp),
        "__syncthreads_and(x != 7)": int((x != 7).all()),
        "cg::exclusive_scan(cg::tiled_partition<16>(cg::this_thread_block()), x)": x.reshape(-1, 16).cumsum(1).ravel()
        - x,
        "cg::tiled_partition<4>(cg::this_thread_block()).ballot(x & 1)": ((x & 1).reshape(-1, 4) @ [1, 2, 4, 8]).repeat(
            4
        ),
        "cg::tiled_partition(cg::this_thread_block(), 8).thread_rank()": i % 8,
        "x & 1 ? cg::coalesced_threads().thread_rank() + 1 : 0": (warps & 1).cumsum(axis=1).ravel() * (x & 1),
    }
    for expression, values in evaluate(write, "int", list(expected), x, x, suffix, mcpu).items():
        assert_array_equal(values, expected[expression], expression)


def test_sixteen_small_products_that_share_their_left_matrices(write):
    path = write(
        """typedef float floats4 __attribute__((ext_vector_type(4)));
        __global__ void k(const float *a, const float *b, floats4 *d) {
          int i = threadIdx.x;
          d[i] = __builtin_amdgcn_mfma_f32_4x4x1f32(a[i], b[i], d[i], 1, 1, 0);
        }""",
        "k.hip",
    )
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 16, 4)).astype("f4")
    result = simulate_kernel(path, "k", [64], [64], [a, b, floats(16, 4, 4) + 1], options=CompileOptions(mcpu="gfx90a"))
    assert_array_equal(result.buffers[2], b[:, :, None] * a[1::2].repeat(2, axis=0)[:, None, :] + 1)


def test_a_product_of_halves_needs_the_whole_wave(write):
    path = write(
        """typedef _Float16 half16 __attribute__((ext_vector_type(16)));
        __global__ void k(const _Float16 *a, const _Float16 *b, _Float16 *d, int lanes) {
          int lane = threadIdx.x % 16;
          half16 left, right, sums = {};
          for (int i = 0; i < 16; i++) left[i] = a[16 * lane + i], right[i] = b[16 * i + lane];
          if (threadIdx.x < lanes) sums = __builtin_amdgcn_wmma_f16_16x16x16_f16_w32(left, right, sums, true);
          for (int i = 0; i < 8; i++) d[16 * (2 * i + threadIdx.x / 16) + lane] = sums[2 * i + 1];
        }""",
        "k.hip",
    )
    (a, b), options = np.random.default_rng(0).integers(-5, 5, (2, 16, 16)).astype("f2"), CompileOptions(mcpu="gfx1100")
    assert_array_equal(simulate_kernel(path, "k", [32], [32], [a, b, 0 * a, 32], options=options).buffers[2], a @ b)
    with pytest.raises(HotfoldError, match=r"work-item 20 at line 6 .* needs the whole wave"):
        simulate_kernel(path, "k", [32], [32], [a, b, 0 * a, 20], options=options)


ODDS_AND_ENDS = """\
#include <cassert>
__constant__ unsigned cutoff;
__constant__ short preset[3] = {4, 5, 6};
__device__ int lookup[2], counter, *pointer;
struct Base { char tag; };
struct Padded : Base { Padded(); double *data; bool flag; };
struct Empty {};
__global__ void clip(int *out) { out[0] = cutoff; }
__global__ void look(int *out) { out[0] = lookup[1]; }
__global__ void count(int *out) { out[0] = ++counter + preset[2] + preset[0] + *pointer; }
__global__ void members(int *out, Padded p, Empty, int **rows) { out[0] = p.tag + p.data[1] + p.flag + rows[1][0]; }
__global__ void check(int *out) {
  assert(threadIdx.x < 50);
  assert(threadIdx.x != 9);
}
__global__ void dynamic(int *out) { extern __shared__ int held[]; held[threadIdx.x] = 1; out[0] = held[out[0]]; }
__global__ void unset(int *out) { __shared__ int sum; atomicAdd(&sum, 1); __syncthreads(); out[0] = sum; }
__global__ void partial(int *out) { if (threadIdx.x < 4) out[0] = __shfl_down(threadIdx.x, 2); }
__global__ void __launch_bounds__(8) bounded(int *out) {}
__global__ void heap(int **out) { *out = (int *)malloc(4); }
__global__ void say(int *out) { if (threadIdx.x < 2) printf("%d %-4s|%.1f\\n", threadIdx.x, *out ? "a" : "bc", .25); }
__global__ void twice(int *out) {}
__global__ void twice(int *out, float) { out[0] = 2; }
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Compiled once."""
    source = tmp_path_factory.mktemp("hip") / "k.hip"
    source.write_text(ODDS_AND_ENDS)
    source.with_suffix(".bc").write_bytes(compile_hip(source, CompileOptions(), debug_info=True))

    def launch(kernel, *more, out=None, **options):
        arguments = [ints(1) if out is None else out, *more]
        return simulate_kernel(source.with_suffix(".bc"), kernel, [16], [16], arguments, **options)

    return launch


def test_variables_structs_and_overloads_get_their_values(run):
    assert run("clip", variables={"cutoff": 9}).buffers[0] == 9
    counted = run("count", variables={"preset": [10], "pointer": ints(1) + 100})
    assert counted.buffers[0] == 1 + 6 + 10 + 100
    assert counted.notes == ("The variable counter started as zero; if the host sets it, give its value with --set.",)
    assert run("members", (1, np.array([0, 20.0]), 1), 0, [ints(1), ints(1) + 300]).buffers[0] == 322
    assert run("twice(int *, float)", 1.5).buffers[0] == 2


def test_printf_and_notes_on_what_a_gpu_leaves_undefined(run):
    said = run("say")
    assert said.printed == "0 bc  |0.2\n1 bc  |0.2\n"
    assert re.search(r"line 17 .* reads the local variable sum before it is written", *run("unset").notes)
    assert re.search(r"line 18 .* shuffles from a lane that is off", *run("partial").notes)


@pytest.mark.parametrize(
    ("kernel", "more", "options", "message"),
    [
        ("clip", [], {}, "reads the variable cutoff, which the host sets; .* --set cutoff=VALUE"),
        ("look", [], {}, "reads the variable lookup"),
        ("clip", [], {"variables": {"cut": 1}}, "variable called cut .* choose from cutoff, preset"),
        ("look", [], {"variables": {"lookup": np.zeros(1)}}, r"int\[2\] lookup holds float64, not int32"),
        ("look", [], {"variables": {"lookup": ints(3)}}, "holds its 8 bytes, not 12"),
        ("clip", [], {"out": floats(1), "variables": {"cutoff": 1}}, r"int\* out, holds float32, not int32"),
        ("clip", [], {"out": 0, "variables": {"cutoff": 1}}, "writes 4 bytes through a null pointer"),
        ("members", [(1, 2), 0, 0], {}, r"Padded p, must be the list p.tag,p.data,p.flag"),
        ("members", [(1, floats(2), 1), 0, 0], {}, r"has double\* p.data, which holds float32, not float64"),
        ("check", [], {}, "work-item 9 at line 14 .* fails an assertion"),
        ("dynamic", [], {}, "uses held, shared memory that is sized at launch; .* --shared"),
        ("dynamic", [], {"shared_bytes": 60}, r"work-item 15 .* offset 60 of the local variable held \(60 bytes\)"),
        ("bounded", [], {}, "at most 8 work-items to a group"),
        ("heap", [], {"out": 0}, r"the undefined function malloc\(\) at line 20"),
        ("twice", [], {}, r"2 kernels called twice; choose from twice\(int\*\), twice\(int\*, float\)"),
    ],
)
def test_what_is_not_known_is_refused(run, kernel, more, options, message):
    with pytest.raises(HotfoldError, match=message):
        run(kernel, *more, **options)


@given(
    st.from_regex(r"%[-+ 0]?[1-9]?(\.[1-4])?((hh|h|ll)?[diuxXo]|[feEgG])", fullmatch=True),
    st.integers(0, 2**64 - 1),
)
def test_printf_formats_as_the_c_library_does(conversion, bits):
    (number,) = struct.unpack("d", struct.pack("Q", bits))
    if math.isnan(number):
        return
    expected = ctypes.create_string_buffer(400)
    argument = ctypes.c_double(number) if conversion[-1] in "feEgG" else ctypes.c_uint64(bits)
    LIBC.snprintf(expected, 400, conversion.encode(), argument)
    assert format_message([conversion, bits]) == expected.value.decode()


@pytest.mark.parametrize(
    ("name", "fits"),
    [("sum", True), ("a::sum", True), ("sum<float,256>", True), ("sum<float, 256u>(float*)", True),
     ("um", False), ("b::sum", False), ("sum<float, 25>", False), ("a", False)],
)  # fmt: skip
def test_source_names(name, fits):
    assert is_called("_ZN1a3sumIfLj256EEEvPT_", name) == fits


def test_explain_uses_the_users_lines_and_spelling(write):
    path = write(
        """__global__ void k(volatile int *out, float *f, const int *in, int n) {
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < n) out[0] = 1;
          if (hipThreadIdx_y == 2) out[1] = 1;
          if (atomicAdd(f, 1.f) > 2) out[2] = 1;
          if (blockIdx.x == gridDim.x - 1) out[3] = 1;
          if (tanhf(n) > 0.5f) out[4] = 1;
          if (__any(i == 3)) out[5] = 1;
          out[6] = __shfl_up(in[0], 1);
          if (__shfl_xor(in[1], 1) > 2) out[7] = 1;
          if (threadIdx.x == 5) out[8] = 1;
        }""",
        "k.hip",
    )
    assert {branch.line: branch.because for branch in explain_branches(path)} == {
        3: "i depends on threadIdx.x, line 2",
        4: "the condition depends on hipThreadIdx_y, line 4",
        5: "the condition depends on the result of atomicAdd(), line 5",
        **dict.fromkeys((6, 7, 8), ""),
        10: "the condition depends on the result of __shfl_xor(), line 10",
        11: "the condition depends on threadIdx.x, line 11",
    }


def test_ir_that_calls_rocms_libraries(write, tmp_path):
    (tmp_path / "include/hip").mkdir(parents=True)
    write(
        """#define DEVICE __attribute__((device))
        extern "C" DEVICE __attribute__((const)) unsigned long __ockl_get_local_id(int), __ockl_get_group_id(int);
        extern "C" DEVICE int __ockl_wgred_add_i32(int);
        struct Thread { static DEVICE unsigned get() { return __ockl_get_local_id(0); }
                        __declspec(property(get = get)) unsigned x; };
        static constexpr DEVICE Thread threadIdx{};
        inline DEVICE void mark(volatile int *at) { if (*at) *at = 0; }""",
        "include/hip/runtime.h",
    )
    source = write(
        """#include "include/hip/runtime.h"
        __attribute__((global)) void k(volatile int *out) {
          if (threadIdx.x < 3) out[threadIdx.x] = 1;
          mark(out);
          if (__ockl_get_group_id(0) == 0) out[3] = __ockl_wgred_add_i32(threadIdx.x);
        }""",
        "k.hip",
    )
    flags = ["--cuda-device-only", "--offload-arch=gfx90a", "-nogpuinc", "-nogpulib", "-O2", "-g", "-S", "-emit-llvm"]
    path = write(oracles.tool("clang-22", *flags, source, "-o", "-").stdout, "k.ll")
    result = simulate_kernel(path, "k", [70], [70], [ints(4)])
    assert result.buffers[0].tolist() == [0, 1, 1, sum(range(70))]
    first, inside, last = (each.branch for each in result.branches)
    assert first.because == "the condition depends on threadIdx.x, line 3"
    assert (inside.line, inside.context, inside.in_library) == (4, "inside mark()", True)
    assert (last.line, last.may_diverge, last.in_library) == (5, False, False)
    assert {line.file for line in result.lines} == {str(source)}


def test_host_code_may_use_any_of_the_vendors_names_and_a_kernel_none(write):
    code = """#include <cublas_v2.h>
        __global__ void k(int *out) { if (*out) *out = %s; }
        int main() {
          cudaStream_t stream = nullptr;
          cublasHandle_t handle;
          cudaError_t error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
          if (cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS || error == cudaErrorNotReady) return 1;
          k<<<1, 1, 0, stream>>>(nullptr);
        }"""
    assert len(explain_branches(write(code % "0", "k.cu"))) == 1
    with pytest.raises(HotfoldError, match=r"k.cu:2:.* __host__ variable 'cudaErrorNotReady'"):
        explain_branches(write(code % "cudaErrorNotReady", "k.cu"))


def test_a_template_is_instantiated_on_request(write):
    x = np.arange(100, dtype="f4")
    result = simulate_kernel(KERNELS / "reductions.cu", "dot<float, 2 * 32>", [64], [64], [x, x, floats(1), 100])
    assert result.buffers[2] == x @ x
    with pytest.raises(HotfoldError, match="no kernel to explain; a template needs its arguments"):
        explain_branches(write("template <class T> __global__ void k(T *x) {}", "k.hip"))
