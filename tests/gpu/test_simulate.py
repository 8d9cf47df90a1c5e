"""The simulator: masks, counts, checks and refusals."""

import re

import numpy as np
import pytest
from gpu import generators, oracles
from gpu.pocl import assert_annotated_kernel_agrees, assert_generated_kernel_agrees

from hotfold import HotfoldError
from hotfold.gpu import CompileOptions, LocalMemory, annotate_file, simulate_kernel
from hotfold.ir_passes import run_ir_passes

IF_ELSE = """kernel void k(global int *out, volatile global int *log) {
  int x = get_global_id(0);
  if (x % 4 == 0)
    log[x] = 1;
  else
    log[0] = log[0] & 0;
  #pragma nounroll
  for (int i = 0; i <= (x & 3); i++)
    log[x] += 2;
  out[x] = x + 1;
}"""


def zeros(count):
    return np.zeros(count, np.int32)


# LLVM's structurizer, left to itself, changes the result of 156.
@pytest.mark.parametrize("seed", [*range(1, 10), 156])
def test_generated_kernels_agree_with_pocl(write, seed):
    simulation = assert_generated_kernel_agrees(write(generators.random_kernel(seed)), seed)
    assert any(each.divergent_executions for each in simulation.branches)


@pytest.mark.parametrize(("mcpu", "lanes"), [("gfx900", 64), ("gfx1030", 32)])
def test_splits_and_idle_lanes_are_counted_per_wave(write, mcpu, lanes):
    path = write("""kernel void k(volatile global int *out, int n) {
      int x = get_global_id(0);
      if (x < n)
        out[x] = 1;
      if (x % 4 == 0)
        out[x] += 2;
      #pragma nounroll
      for (int i = 0; i <= (x & 3); i++)
        out[x] += 4;
      if (x >= 128)
        out[x] += 8;
    }""")
    result = simulate_kernel(path, "k", [256], [128], [zeros(256), 70], options=CompileOptions(mcpu=mcpu))
    waves = 256 // lanes
    assert (result.wave_size, result.waves) == (lanes, waves)
    assert [(each.branch.line, each.executions, each.divergent_executions) for each in result.branches] == [
        (3, waves, 1),
        (5, waves, waves),
        (8, 4 * waves, 3 * waves),
        (10, waves, 0),  # It may diverge, but was not seen to.
    ]
    assert all(each.branch.may_diverge for each in result.branches)
    utilisation = {line.line: line.lane_utilisation for line in result.lines}
    assert [utilisation[line] for line in (2, 6, 9, 11)] == [1, 0.25, 0.625, 1]
    assert utilisation[4] == 70 / (-(-70 // lanes) * lanes)
    weighted = sum(line.lane_utilisation * line.wave_instructions for line in result.lines)
    assert result.lane_utilisation == pytest.approx(weighted / result.wave_instructions)


def test_lanes_that_no_work_item_fills_are_idle(write):
    out = zeros(160)
    result = simulate_kernel(write("kernel void k(global int *o) { o[get_global_id(0)]++; }"), "k", [160], [80], [out])
    assert (result.waves, result.wave_fill, result.lane_utilisation) == (4, 0.625, 0.625)
    assert (result.buffers[0] == 1).all()
    assert not out.any()


def test_many_batches_and_waves_on_different_paths(write):
    path = write("""kernel void k(global int *out) {
      uint x = get_global_id(0), steps = 0;
      if (get_group_id(0) % 3 == 1) x /= 64;
      for (x++; x != 1 && steps < 40; steps++) x = x & 1 ? 3 * x + 1 : x / 2;
      out[get_global_id(0)] = steps;
    }""")
    ids = np.arange(128 * 700)
    x, steps = np.where(ids // 128 % 3 == 1, ids // 64, ids) + 1, zeros(len(ids))
    for _ in range(40):
        steps += x != 1
        x = np.where(x == 1, 1, np.where(x & 1, 3 * x + 1, x // 2) % 2**32)
    np.testing.assert_array_equal(simulate_kernel(path, "k", [len(ids)], [128], [zeros(len(ids))]).buffers[0], steps)


def test_removing_any_end_cf_makes_the_result_wrong(write, tmp_path):
    annotate_file(write(IF_ELSE), tmp_path / "masked.ll")
    text = (tmp_path / "masked.ll").read_text()

    def run(ir):
        return simulate_kernel(write(ir, "run.ll"), "k", [64], [64], [zeros(64), zeros(64)])

    right = run(text)
    assert (right.buffers[0].tolist(), right.unfinished_work_items) == (list(range(1, 65)), 0)
    kernel = re.search(r"(?ms)^define [^\n]*amdgpu_kernel.*?^}", text)
    closings = list(re.compile(r"call void @llvm.amdgcn.end.cf.*").finditer(text, *kernel.span()))
    assert len(closings) == 2
    for closing in closings:
        wrong = run(text[: closing.start()] + text[closing.end() :])
        assert np.count_nonzero(wrong.buffers[0] == 0) == wrong.unfinished_work_items > 0


def test_a_divergent_branch_without_a_mask_is_caught(write, tmp_path):
    annotate_file(write(IF_ELSE), tmp_path / "masked.ll")
    text = (tmp_path / "masked.ll").read_text()
    unmasked = re.sub(r"(if\.i64\(i1 (%\S+)\)\n.*\n.*\n  br i1 )%\w+", r"\1\2", text)
    assert unmasked != text
    with pytest.raises(HotfoldError, match=r"work-item 1 disagrees .* no mask"):
        simulate_kernel(write(unmasked, "run.ll"), "k", [64], [64], [zeros(64), zeros(64)])


def test_masks_for_another_wave_size_are_refused(write, tmp_path):
    annotate_file(write(IF_ELSE), tmp_path / "masked.ll")
    text = (tmp_path / "masked.ll").read_text().replace("gfx900", "gfx1030").replace("size64", "size32")
    with pytest.raises(HotfoldError, match="masks whose width is not that of its waves of 32 lanes"):
        simulate_kernel(write(text, "run.ll"), "k", [64], [64], [zeros(64), zeros(64)])


def test_llcs_own_wave_level_code_for_atomics_runs(write, tmp_path):
    source = write(
        "kernel void k(global int *c, global int *o) { int x = get_global_id(0); if (x % 3) o[x] = atomic_add(c, x); }"
    )
    annotate_file(source, tmp_path / "masked.ll")
    assert "amdgcn.writelane" in (tmp_path / "masked.ll").read_text()
    result = simulate_kernel(tmp_path / "masked.ll", "k", [100], [100], [zeros(1), zeros(100)])
    added = np.arange(100) * (np.arange(100) % 3 != 0)
    assert result.buffers[0][0] == added.sum()
    np.testing.assert_array_equal(result.buffers[1], (np.cumsum(added) - added) * (added != 0))


@pytest.mark.parametrize("seed", [1, 2, 4, 156])
def test_the_output_of_annotate_agrees_with_pocl(write, seed):
    """It has local variables in one struct, private arrays in vectors, and atomics that are combined per wave."""
    assert_annotated_kernel_agrees(write(generators.random_kernel(seed)), seed)


def test_odd_types_in_memory_and_a_uniform_switch_in_annotated_ir(write, tmp_path):
    code = """define amdgpu_kernel void @k(ptr addrspace(1) %out, ptr addrspace(3) %unused, i32 %n) {
        entry: %id = call i32 @llvm.amdgcn.workitem.id.x()
        %row = getelementptr [32 x i8], ptr addrspace(1) %out, i32 %id
        %pair = load {i128, i24, <8 x i1>}, ptr addrspace(1) %row
        switch i32 %n, label %end [i32 9, label %end  i32 5, label %test]
        test: %odd = trunc i32 %id to i1
        br i1 %odd, label %change, label %join
        change: %wide = extractvalue {i128, i24, <8 x i1>} %pair, 0
        %more = mul i128 %wide, 18446744073709551617
        %new = insertvalue {i128, i24, <8 x i1>} {i128 0, i24 -2, <8 x i1> bitcast (i8 5 to <8 x i1>)}, i128 %more, 0
        br label %join
        join: %result = phi {i128, i24, <8 x i1>} [%pair, %test], [%new, %change]
        store {i128, i24, <8 x i1>} %result, ptr addrspace(1) %row
        br label %end
        end: ret void }"""
    run_ir_passes(write(oracles.TRIPLE + code, "in.ll"), tmp_path / "masked.ll", ["si-annotate-control-flow"])
    rows = np.arange(64, dtype=np.uint8).reshape(2, 32)
    product = int.from_bytes(rows[1, :16], "little") * (2**64 + 1) % 2**128
    for path in (tmp_path / "masked.ll", tmp_path / "in.ll"):
        taken, skipped = (simulate_kernel(path, "k", [2], [2], [rows, LocalMemory(4), n]).buffers[0] for n in (5, 9))
        assert (skipped == rows).all() and (taken[0] == rows[0]).all()
        assert bytes(taken[1, :21]) == product.to_bytes(16, "little") + bytes([254, 255, 255, rows[1, 19], 5])


def test_a_group_may_not_outgrow_the_single_wave_that_a_kernel_was_compiled_for(write):
    path = write("__attribute__((amdgpu_flat_work_group_size(1, 64))) kernel void k() { barrier(0); }")
    assert simulate_kernel(path, "k", [64], [64]).waves == 1
    with pytest.raises(HotfoldError, match="at most 64 work-items to a group"):
        simulate_kernel(path, "k", [128], [128])


def test_a_wave_that_waits_for_another_does_not_starve_it(write):
    path = write("""kernel void k(volatile global int *flag) {
      if (get_local_id(0) < 64) { while (!flag[0]) {} flag[1] = 7; }
      if (get_local_id(0) == 100) flag[0] = 1;
    }""")
    assert simulate_kernel(path, "k", [128], [128], [zeros(2)]).buffers[0].tolist() == [1, 7]


SIZES = """kernel void k(global int *out) { out[0] = __builtin_amdgcn_workgroup_size_x(); out[1] = %s; }"""


def test_hidden_arguments_are_laid_out_as_the_code_expects(write):
    source = write(SIZES % "__builtin_amdgcn_workgroup_size_y()")
    without_libclc = oracles.tool(*oracles.CLANG[:-4], "-mcpu=gfx90a", "-S", source, "-o", "-").stdout
    for path in (source, write(without_libclc, "hsa.ll")):
        assert simulate_kernel(path, "k", [8, 3], [4, 3], [zeros(2)]).buffers[0].tolist() == [4, 3]
    mixed = write(SIZES % "get_work_dim() + get_global_offset(0)")
    assert simulate_kernel(mixed, "k", [20, 3], [4, 3], [zeros(2)]).buffers[0].tolist() == [4, 2]
    with pytest.raises(HotfoldError, match="hidden arguments whose layout may be libclc's or HSA's"):
        simulate_kernel(write(SIZES % "get_global_offset(2)"), "k", [4], [4], [zeros(2)])
    with pytest.raises(HotfoldError, match="offset 80 of the hidden arguments, which only a GPU's runtime knows"):
        simulate_kernel(
            write(SIZES % "((constant int *)__builtin_amdgcn_implicitarg_ptr())[20]"), "k", [4], [4], [zeros(2)]
        )


def test_an_array_passed_twice_is_one_buffer(write):
    path = write("kernel void k(global int *a, global int *b) { a[0] = 5; b[1] = b[0] + 1; }")
    both = zeros(2)
    assert simulate_kernel(path, "k", [1], [1], [both, both]).buffers[0].tolist() == [5, 6]


def test_generic_pointers_struct_arguments_and_unoptimized_ir(write):
    source = write("""typedef struct { char scale; int offset; } Rule;
        int read(const int *p) { return *p; }
        kernel void k(global int *out, int pad, Rule rule) {
          local int shared[8];
          int x = get_global_id(0), own = x * 100;
          shared[x] = x * 10;
          out[x] = read(x % 3 == 0 ? &own : x % 3 == 1 ? (int *)&shared[x] : (int *)&out[x]) * rule.scale + rule.offset;
        }""")
    rule = np.array([(2, 1)], np.dtype([("scale", "i1"), ("offset", "i4")], align=True))
    for path in (source, write(oracles.compile_opencl(source, "-O0", "-cl-std=CL2.0"), "plain.ll")):
        options = CompileOptions(cl_std="CL2.0")
        result = simulate_kernel(path, "k", [6], [6], [np.arange(6, dtype="i4"), 0, rule], options=options)
        assert result.buffers[0].tolist() == [1, 21, 5, 601, 81, 11]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("out[x + 30] = 1;", r"\(2, 0\) at line 4 .* writes 4 bytes out of bounds, at offset 128 of out \(128 bytes\)"),
        ("out[x] = out[5 - x];", r"\(6, 0\) at line 4 .* reads 4 bytes out of bounds, at offset -4 of out"),
        ("out[0] = out[y * 32];", r"\(0, 1\) at line 4 .* at offset 128 of out"),
        ("atomic_inc(out + 8 * x);", r"\(4, 0\) at line 4 .* at offset 128 of out"),
        ("scratch[x] = 1;", r"\(4, 0\) at line 4 .* at offset 16 of scratch \(16 bytes\)"),
        ("fixed[x] = 1; out[x] = fixed[y];", r"\(6, 0\) at line 4 .* of the local variable fixed \(24 bytes\)"),
        ("own[x] = 1; out[x] = own[y];", r"\(3, 0\) at line 4 .* of a private array \(12 bytes\)"),
        ("out[x] = table[x];", r"\(2, 0\) at line 4 .* of table \(8 bytes\)"),
        ("out[(long)x << 50] = 1;", r"\(1, 0\) at line 4 .* far from every buffer"),
    ],
)
def test_an_access_out_of_bounds_names_the_work_item_and_line(write, statement, message):
    path = write(f"""constant int table[] = {{4, 9}};
        kernel void k(global int *out, local int *scratch) {{
          local int fixed[6]; int own[3] = {{1, 2, 3}}, x = get_global_id(0), y = get_global_id(1);
          {statement}
        }}""")
    with pytest.raises(HotfoldError, match=f"work-item {message}"):
        simulate_kernel(path, "k", [8, 2], [8, 2], [zeros(32), LocalMemory(16)])


def test_a_kernel_that_never_ends_stops_at_the_budget(write):
    path = write("""kernel void k(volatile global int *out, int n) {
      if (get_global_id(0) == 70)
        for (int i = 0; i != n; i += 2) out[0] = i;
    }""")
    with pytest.raises(HotfoldError, match=r"work-item 70 at line 3 .* budget of 5,000 instructions .* --budget"):
        simulate_kernel(path, "k", [128], [128], [zeros(1), 1001], budget=5000)
    assert simulate_kernel(path, "k", [128], [128], [zeros(1), 1000], budget=5000).buffers[0][0] == 998


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("kernel void k(read_only image2d_t picture) {}", "images or samplers (image2d_t picture)"),
        ('kernel void k(global int *o) { printf("%d", o[0]); }', "printf"),
        ("int elsewhere(int); kernel void k(global int *o) { *o = elsewhere(1); }", "elsewhere()"),
        ('kernel void k(global int *o) { __asm volatile("s_nop 0"); }', "inline assembly"),
        ("kernel void k(global int *o) { *o = __builtin_amdgcn_s_memtime(); }", "llvm.amdgcn.s.memtime"),
        (
            "int f(int n) { return n < 2 ? n : f(n - 1) ^ 3 * f(n - 2); } kernel void k(global int *o) { *o = f(*o); }",
            "recursion",
        ),
    ],
)
def test_what_cannot_be_simulated_is_refused_by_name(write, text, name):
    with pytest.raises(HotfoldError, match=f"uses .*{re.escape(name)}.*simulator cannot run"):
        simulate_kernel(write(text), "k", [1], [1], [zeros(1)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": "other"}, "no kernel called other; choose from k"),
        ({"global_size": [100]}, "not a multiple of the local size 64; round it up to 128"),
        ({"global_size": [64, 2]}, "same 1 to 3 dimensions"),
        ({"global_size": [1 << 40]}, "at most 1,073,741,824 work-items"),
        ({"local_size": [32]}, "requires the local size 64,1,1"),
        ({"arguments": []}, r"takes 4 arguments \(float\* out, uchar n, int2 pair, local int\* scratch\), not 0"),
        ({0: np.zeros(4)}, "argument 1, .* holds float64, not float32"),
        ({0: 3}, "argument 1, .* must be an array"),
        ({1: 256}, "argument 2, .* whole number that fits 8 bits"),
        ({1: 1.5}, "argument 2, .* whole number"),
        ({1: float("nan")}, "argument 2, .* whole number"),
        ({2: 1}, "argument 3, .* must be 2 numbers"),
        ({3: LocalMemory(1 << 30)}, "argument 4, .* must be local:BYTES"),
    ],
)
def test_a_launch_that_does_not_fit_the_kernel_is_refused(write, change, message):
    path = write("""__attribute__((reqd_work_group_size(64, 1, 1)))
        kernel void k(global float *out, uchar n, int2 pair, local int *scratch) { *out = n; }""")
    arguments = [change.get(n, each) for n, each in enumerate([np.zeros(1, "f4"), 1, (1, 2), LocalMemory(4)])]
    launch = {"kernel": "k", "global_size": [64], "local_size": [64], "arguments": arguments}
    with pytest.raises(HotfoldError, match=message):
        simulate_kernel(path, **{key: change.get(key, value) for key, value in launch.items()})
