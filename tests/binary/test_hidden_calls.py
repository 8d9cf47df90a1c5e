"""Calls whose instruction does not name the callee: in the large code model, and through thunks."""

import pytest
from rewriting import Trained, build_text, moved_code, reasons

import hotfold

FIXED = "-fno-pie -no-pie"
SOURCE = """
#include <stdio.h>
void mcount(void);
__attribute__((noinline)) long twice(long x) { return 2 * x; }
__attribute__((noinline)) long wrapper(long x) { return twice(x + 1); }
__attribute__((noinline)) void hooked(void) { mcount(); puts("hooked"); }
int main(int count, char **words) {
    if (count > 5) hooked();
    for (int step = 0; step < 100; step++) printf("%ld", wrapper(step));
}
"""


@pytest.mark.parametrize(
    "command",
    [
        f"gcc -O1 {FIXED} -fno-plt -mindirect-branch=thunk",
        f"gcc -O1 {FIXED} -fno-plt -mindirect-branch=thunk-inline",
        "gcc -O1 -fno-plt -mindirect-branch=thunk",
        "gcc -O1 -mcmodel=large",
        "clang-22 -O1 -mretpoline -mcmodel=large",
        f"clang-22 -O1 -mretpoline -mcmodel=large {FIXED}",
    ],
)
def test_only_the_caller_of_gprofs_hook_stays(command, tmp_path):
    trained = Trained(build_text(tmp_path / "program", SOURCE, command))
    output, _ = trained.optimize()
    assert moved_code(output, "main") and moved_code(output, "wrapper")
    assert list(reasons(trained.instrumented)) == ["hooked"] and "gprof" in reasons(trained.instrumented)["hooked"]


@pytest.mark.parametrize("flags", [FIXED, "-mfunction-return=thunk-inline"])
def test_a_function_that_grows_a_split_stack_from_afar_stays(flags, tmp_path):
    source = """
        long deep(long n) { volatile char room[3000]; room[n % 3000] = 1; return n ? deep(n - 1) + room[n % 3000] : 0; }
        int main(void) { return deep(3000) != 3000; }
    """
    command = f"gcc -O1 -fsplit-stack -mcmodel=large -fuse-ld=gold {flags}"
    program = build_text(tmp_path / "program", source, command)
    # It is not run: a wrong copy would grow its stack until the memory is gone.
    assert "split stacks" in reasons(hotfold.instrument(program, tmp_path / "copy", tmp_path / "counts"))["deep"]
