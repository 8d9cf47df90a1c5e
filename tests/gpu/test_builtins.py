"""Types, built-in functions and memory, each against PoCL."""

import numpy as np
import pytest
from gpu.pocl import assert_same_as_pocl

from hotfold.gpu import LocalMemory

ITEMS = 192
INTEGER_FORMS = [
    *(
        "x + y",
        "x - y",
        "x * y",
        "x / (y & (T)63 | (T)2)",
        "x % (y & (T)63 | (T)2)",
        "x << (y & (T)7)",
        "x >> (y & (T)7)",
    ),
    *("abs(x)", "abs_diff(x, y)", "add_sat(x, y)", "sub_sat(x, y)", "hadd(x, y)", "rhadd(x, y)", "clz(x)"),
    *("popcount(x)", "rotate(x, y)", "mul_hi(x, y)", "mad_hi(x, y, z)", "mad_sat(x, y, z)", "min(x, y)", "max(x, y)"),
    *("clamp(x, min(y, z), max(y, z))", "bitselect(x, y, z)", "select(x, y, z)", "x < y", "x >= y", "~x"),
]
OF_ANY_NUMBER = "sin cos tan atan sinh cosh tanh asinh exp exp2 exp10 expm1 erf erfc cbrt sinpi cospi logb"
EXACT = "fabs floor ceil trunc round rint sign degrees radians"
OF_POSITIVE = "sqrt rsqrt log log2 log10 log1p tgamma lgamma"
OF_TWO = "atan2 hypot fmin fmax fdim fmod remainder copysign step nextafter maxmag"
FLOAT_FORMS = [
    *(f"{name}(x)" for name in OF_ANY_NUMBER.split() + EXACT.split()),
    *(f"{name}(fabs(x))" for name in OF_POSITIVE.split()),
    *(f"{name}(x, y)" for name in OF_TWO.split()),
    *("asin(x / 8)", "acos(x / 8)", "pow(fabs(x), y)", "powr(fabs(x), y)", "fma(x, y, z)", "mad(x, y, z)", "x / y"),
    *("mix(x, y, fabs(z) / 8)", "clamp(x, (T)-1, (T)2)", "smoothstep((T)-1, (T)3, x)", "ldexp(x, 3)", "sin(x * 65536)"),
    *("fract(x, &z) + z", "modf(x, &z) - z", "sincos(x, &z) * z", "(T)dot(x, y)", "(T)length(x)", "normalize(x)"),
    *("x < y ? y : z", "isnan(sqrt(x)) ? y : z", "isinf(x / (T)0) ? y : z", "isfinite(log(x)) ? y : z"),
]
NUMPY_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "long": "i8"}
NUMPY_TYPES |= {"ulong": "u8", "float": "f4", "double": "f8"}


def table_kernel(element, width, forms):
    """One output per form, each from three inputs."""
    convert = f"convert_{element}{width}"
    rows = "\n".join(
        f"  z = in[i + 2]; out[i * {len(forms)} + {n}] = {convert}({form});" for n, form in enumerate(forms)
    )
    return f"""#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef {element}{width} T;
kernel void k(global T *out, global const T *in) {{
  int i = get_global_id(0);
  T x = in[i], y = in[i + 1], z;
{rows}
}}"""


@pytest.mark.parametrize(
    ("element", "width"),
    [("char", 4), ("uchar", ""), ("short", ""), ("ushort", 2), ("int", 8), ("uint", ""), ("long", ""), ("ulong", 2)],
)
def test_integer_functions(write, element, width):
    dtype = np.dtype(NUMPY_TYPES[element])
    rng, limits = np.random.default_rng(1), np.iinfo(dtype)
    numbers = rng.integers(limits.min, limits.max, (ITEMS + 2) * (width or 1), dtype, endpoint=True)
    numbers[::3] = rng.choice(np.array([0, 1, limits.max, limits.max - 1, limits.min + 1], dtype), len(numbers[::3]))
    # libclc 22's mad_sat of longs is wrong: it saturates when a negative number is multiplied by zero.
    forms = [form for form in INTEGER_FORMS if element != "long" or "mad_sat" not in form]
    out = np.zeros((ITEMS, len(forms), width or 1), dtype)
    path = write(table_kernel(element, width, forms))
    assert_same_as_pocl(path, "k", [ITEMS], [64], [out, numbers])


@pytest.mark.parametrize(
    ("element", "width", "tolerance"), [("float", "", 1e-4), ("float", 2, 1e-4), ("double", "", 1e-11)]
)
def test_floating_point_functions(write, element, width, tolerance):
    numbers = np.random.default_rng(2).uniform(-6, 6, (ITEMS + 2) * (width or 1)).astype(NUMPY_TYPES[element])
    out = np.zeros((ITEMS, len(FLOAT_FORMS), width or 1), numbers.dtype)
    path = write(table_kernel(element, width, FLOAT_FORMS))
    assert_same_as_pocl(path, "k", [ITEMS], [64], [out, numbers], tolerance=tolerance)


def test_conversions_and_vector_operations(write):
    forms = [
        *("convert_int4_sat(f * 1e9f)", "convert_int4_rte(f)", "convert_int4_rtn(f)", "convert_int4(f)", "as_int4(f)"),
        *("convert_int4(convert_uchar4_sat(v))", "convert_int4(as_char16(v).s159d)", "as_int4(as_long2(v).yx + 1)"),
        *("as_int4(convert_float4(v))", "as_int4(convert_float4_rtz(v))", "shuffle(v, as_uint4(v.wzyx))"),
        *("shuffle2(v, ~v, as_uint4(v))", "(int4)(any(v), all(v), any(f > 5), v[i & 3])", "mul24(v >> 9, v >> 10)"),
        *("(int4)(vload3(i, in), 1)", "upsample(convert_short4(v), convert_ushort4(v >> 7))", "isless(f, f.yzwx)"),
        *("as_int4(vload_half4(i & 1, (constant half *)halves))", "signbit(f)", "ilogb(f)", "isnormal(f * 1e-38f)"),
        "as_int4(mad24(as_uint4(v) >> 8, (uint4)77, (uint4)5))",
    ]
    rows = "\n".join(f"  out[i * {len(forms)} + {n}] = {form};" for n, form in enumerate(forms))
    text = f"""constant ushort halves[] = {{0x3c00, 0xc000, 0x7bff, 1, 0x3555, 0, 0x8000, 0x7c00}};
kernel void k(global int4 *out, global const int *in, global const float4 *floats) {{
  int i = get_global_id(0);
  int4 v = vload4(i, in);
  float4 f = floats[i];
{rows}
}}"""
    rng = np.random.default_rng(3)
    inputs = [rng.integers(-(2**31), 2**31, ITEMS * 4, "i4"), rng.uniform(-6, 6, ITEMS * 4).astype("f4")]
    assert_same_as_pocl(write(text), "k", [ITEMS], [96], [np.zeros((ITEMS, len(forms), 4), "i4"), *inputs])


@pytest.mark.parametrize(
    ("global_size", "local_size"),
    [([70], [35]), ([2048], [1024]), ([12, 10], [4, 5]), ([4, 6, 10], [2, 3, 5]), ([64, 32], [32, 32])],
)
def test_work_item_functions(write, global_size, local_size):
    names = ["global_id", "local_id", "group_id", "global_size", "local_size", "num_groups", "global_offset"]
    rows = " ".join(f"*out++ = get_{name}(d);" for name in names)
    text = f"""kernel void k(global ulong *out, uint dimensions) {{
  out += 22 * (get_global_id(0) + get_global_size(0) * (get_global_id(1) + get_global_size(1) * get_global_id(2)));
  *out++ = get_work_dim();
  for (uint d = 0; d < dimensions; d++) {{ {rows} }}
}}"""
    out = np.zeros(22 * np.prod(global_size), "u8")
    assert_same_as_pocl(write(text), "k", global_size, local_size, [out, np.uint32(3)])


@pytest.mark.parametrize("mcpu", ["gfx900", "gfx1030", "gfx1200"])
def test_barriers_local_memory_and_atomics(write, mcpu):
    text = """
__attribute__((noinline)) void reduce(local int *sums, int lid) {
  for (int step = 128; step; step /= 2) {
    if (lid < step && lid + step < get_local_size(0)) sums[lid] += sums[lid + step];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
kernel void k(global int *out, global const int *in, global int *cells, global float *total, local int *sums) {
  local uint histogram[16];
  int lid = get_local_id(0), x = in[get_global_id(0)];
  if (lid < 16) histogram[lid] = 0;
  sums[lid] = x;
  barrier(CLK_LOCAL_MEM_FENCE);
  atomic_inc(histogram + (x & 15));
  reduce(sums, lid);
  if (lid < 16) atomic_add(cells + lid, histogram[lid]);
  if (lid == 0) out[get_group_id(0)] = sums[0];
  atomic_min(cells + 16, x); atomic_max((global uint *)cells + 17, x); atomic_xor(cells + 18, x);
  atomic_or(cells + 19, 1 << (x & 15)); atomic_and(cells + 20, x | 0xf0); atomic_sub(cells + 21, x);
  atomic_dec(cells + 22); atomic_add(cells + 24, atomic_xchg(cells + 23, 5));
  int old;
  do old = as_int(*(volatile global float *)total);
  while (atomic_cmpxchg((global int *)total, old, as_int(as_float(old) + (x & 7))) != old);
}"""
    numbers = np.random.default_rng(4).integers(-1000, 1000, 600, "i4")
    arguments = [np.zeros(3, "i4"), numbers, np.full(25, -1, "i4"), np.zeros(1, "f4"), LocalMemory(800)]
    simulation = assert_same_as_pocl(write(text), "k", [600], [200], arguments, mcpu=mcpu)
    assert simulation.buffers[0].tolist() == numbers.reshape(3, -1).sum(axis=1).tolist()


def test_structs_private_arrays_and_pointers_into_several_buffers(write):
    text = """
typedef struct { char tag; short parts[3]; int total; float weights[9]; } Record;
constant int odd[] = {1, 3, 5}, even[] = {2, 4, 6};
constant int *constant tables[] = {odd, even + 1};
__attribute__((noinline)) Record bump(Record r, int by) { r.parts[by % 3] += by; r.total++; return r; }
kernel void k(global int *restrict a, global int *restrict b, global Record *records, constant uchar *bytes,
              char small, int2 pair, float4 scale, long large) {
  int i = get_global_id(0), list[40] = {0};
  for (int j = 0; j < i % 40; j++) list[j] = j * bytes[j % 5] + bytes[4];
  records[i] = bump(records[i], i);
  global int *chosen = i % 3 ? a : b;
  chosen[i] = list[i * 7 % 40] + tables[i & 1][i >> 1 & 1] + small * pair.y + (int)scale.z + (large >> 33);
}"""
    records = np.random.default_rng(5).integers(0, 100, 48 * ITEMS, "u1")
    records[1::48] = 0  # Padding, which a copy need not keep.
    scalars = [np.int8(-3), (np.int32(1), np.int32(9)), tuple(np.float32([1, 2, 30, 4])), np.int64(-5 << 35)]
    buffers = [np.zeros(ITEMS, "i4"), np.zeros(ITEMS, "i4"), records, np.arange(1, 6, dtype="u1")]
    assert_same_as_pocl(write(text), "k", [ITEMS], [64], buffers + scalars)


def test_copies_by_a_whole_group_and_fast_approximations(write):
    text = """kernel void k(global float *out, global const float *in) {
  local float tile[160];
  event_t copied = async_work_group_copy(tile, in + get_group_id(0), 160, 0);
  wait_group_events(1, &copied);
  float x = tile[159 - get_local_id(0)];
  float3 v = cross((float3)(x, 1, 2), (float3)(3, x, 5));
  vstore8((float8)(native_sin(x), native_exp(x), native_log(x), native_rsqrt(x), native_divide(3, x), half_sqrt(x),
                   fast_length(v), pown(x, 3) + rootn(x, 3)), get_global_id(0), out);
}"""
    numbers = np.random.default_rng(6).uniform(0.5, 3, 200).astype("f4")
    assert_same_as_pocl(write(text), "k", [256], [128], [np.zeros(256 * 8, "f4"), numbers], tolerance=1e-3)
