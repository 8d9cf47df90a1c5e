"""What `explain` says of each branch."""

import pytest
from gpu import oracles

from hotfold.gpu import annotate_file, explain_branches

KERNEL = """\
inline int steps(int v, global int *log) {
  if (v > 100) log[v] = 1;
  return v;
}
kernel void k(volatile global int *out, global const int *in, int n) {
  int x = get_global_id(0);
  int lane = get_local_id(0);
  if (n > 3) out[0] = 1;
  if (x > n) out[1] = 2;
  if (lane > 5) out[2] = 3;
  int value = in[x];
  if (value > 0) out[3] = 4;
  #pragma nounroll
  for (int i = 0; i < x; i++)
    out[4] = i;
  int count = n;
  do { count = count * 3 + 1; if (count & 8) out[5] = 5; } while (count < x);
  if (count > 77) out[6] = 6;
  int picked = 0;
  if (x == 9) { out[7] = 7; picked = in[n]; }
  out[8] = 8;
  if (picked > n) out[9] = 9;
  if (atomic_inc(out) == 3) out[10] = 10;
  steps(x, (global int *)out);
  switch (x) { case 1: out[11] = 1; break; case 5: out[12] = 1; out[13] = 1; break; case 70: out[14] = out[2]; }
  if (get_group_id(0) == 2) out[15] = 1;
  if (get_local_id(0) == 40) out[16] = 1;
}
"""
X = "x depends on get_global_id(0), line 6"
UNEVEN = "lanes may leave the loop on different iterations; "


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("explain") / "k.cl"
    path.write_text(KERNEL)
    return path


@pytest.fixture(scope="module")
def branches(source):
    return explain_branches(source)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (8, [("if", "")]),
        (9, [("if", X)]),
        (10, [("if", "lane depends on get_local_id(0), line 7")]),
        (12, [("if", f"value reads memory at an address that depends on x, line 6; {X}")]),
        (14, [("loop entry", X), ("loop", UNEVEN + X)]),
        (17, [("if", ""), ("loop", UNEVEN + X)]),
        (18, [("if", f"count comes out of the loop on line 17, which lanes leave on different iterations; {X}")]),
        (22, [("if", f"picked depends on which way a lane went at the branch on line 20; {X}")]),
        (23, [("if", "the condition depends on the result of an atomic operation, line 23")]),
        (25, [("switch", X)]),
        (26, [("if", "")]),
    ],
)
def test_verdicts_and_causes(branches, line, expected):
    found = [branch for branch in branches if branch.line == line]
    assert [(branch.kind, branch.because) for branch in found] == expected
    assert [branch.may_diverge for branch in found] == [bool(because) for _, because in expected]


def test_a_local_id_is_not_taken_for_the_global_id_that_shares_its_register(branches):
    (branch,) = [branch for branch in branches if branch.line == 27]
    assert "get_local_id(0)" in branch.because


def test_an_inlined_function_is_listed_once_under_its_kernel(branches):
    assert {branch.function for branch in branches} == {"k"}
    assert [branch.context for branch in branches if branch.line == 2] == ["in steps(), called on line 24"]


def test_functions_that_are_called_and_built_in_functions(write):
    path = write("""__attribute__((noinline)) void mark(global int *out, int at) { if (at > 3) out[at] = 1; }
        kernel void k(global int *out, global float *f) {
          mark(out, 2 + out[0]);
          f[0] = lgamma(f[get_global_id(0)]);
        }""")
    branches = explain_branches(path)
    (own,) = [branch for branch in branches if branch.function == "mark"]
    assert own.because == "at is a parameter of mark(), and callers may pass another value in each lane"
    assert {(branch.line, branch.context) for branch in branches if branch != own} == {(4, "inside lgamma()")}
    assert [branch for branch in branches if not branch.in_library] == [own]


def test_a_macro_is_the_users_code_whatever_its_name(write):
    path = write("""#define fract(p) if (*p > 3) p[9] = 1
        kernel void k(global int *out) { fract((out + get_global_id(0))); }""")
    assert [(branch.context, branch.in_library) for branch in explain_branches(path)] == [("inside fract()", False)]


def test_a_function_without_a_name_goes_by_its_number(write):
    code = """define void @0(ptr %p, i1 %c) { br i1 %c, label %set, label %end
        set: store i32 1, ptr %p
        br label %end
        end: ret void }"""
    (branch,) = explain_branches(write(oracles.TRIPLE + code, "k.ll"))
    assert (branch.function, "a parameter of @0()" in branch.because) == ("@0", True)


@pytest.mark.parametrize(
    ("call", "may_diverge"),
    [("set.inactive.i32(i32 %n, i32 0)", False), ("permlane64(i32 %n)", False), ("ds.permute(i32 0, i32 %n)", True)],
)
def test_annotate_follows_llvms_verdict_and_explain_the_truth(write, tmp_path, call, may_diverge):
    """llc leaves a branch that it takes to be uniform unstructured."""
    code = f"""define amdgpu_kernel void @k(ptr addrspace(1) %out, i32 %n) "target-cpu"="gfx1100" {{
        %v = call i32 @llvm.amdgcn.{call}
        %small = icmp slt i32 %v, 8
        br i1 %small, label %one, label %two
        one: store i32 1, ptr addrspace(1) %out
        ret void
        two: store i16 2, ptr addrspace(1) %out
        ret void }}"""
    path = write(oracles.TRIPLE + code, "k.ll")
    assert annotate_file(path, tmp_path / "out.ll") == []
    assert [branch.may_diverge for branch in explain_branches(path)] == [may_diverge]


def test_variables_of_inlined_functions_are_named_only_at_their_own_branches(write):
    path = write("""static int twice(int hidden) { return hidden * hidden; }
        kernel void k(global int *out) {
          int x = get_global_id(0);
          if (twice(x ^ 5) > 9) out[x] = 1;
        }""")
    assert [branch.because for branch in explain_branches(path)] == ["x depends on get_global_id(0), line 3"]


def test_unrolled_copies_are_one_branch(write):
    path = write("""kernel void k(volatile global int *out) {
          for (int i = 0; i < 4; i++)
            if (out[get_global_id(0) + i]) out[i] = 1;
        }""")
    assert [(branch.line, branch.copies) for branch in explain_branches(path)] == [(3, 4)]


def test_ir_gives_the_same_verdicts_with_or_without_lines_and_masks(source, branches, write, tmp_path):
    with_lines = write(oracles.compile_opencl(source, "-g"), "lines.ll")
    assert explain_branches(with_lines) == branches
    bare = explain_branches(write(oracles.compile_opencl(source), "bare.ll"))
    assert {branch.line for branch in bare} == {0}
    assert sorted(branch.may_diverge for branch in bare) == sorted(branch.may_diverge for branch in branches)
    annotate_file(with_lines, tmp_path / "masked.bc")
    masked = {branch.line: branch.because for branch in explain_branches(tmp_path / "masked.bc")}
    assert (masked[8], masked[9]) == ("", X)
