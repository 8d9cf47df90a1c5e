"""`executed_covered`, against the instructions that the output runs."""

from collections import Counter

import pytest
from rewriting import Trained, build_text, reasons, sections, symbols, tool

import hotfold
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.program import Program
from hotfold.binary.weights.estimates import instructions_per_visit
from hotfold.report import summary

INTERPRETER = """
#define APART __attribute__((noinline))
static volatile long sink;
APART long helper(long x) { return sink += x; }
APART long run(const unsigned char *code, long rounds) {
    const unsigned char *next = code;
    long a = 1, b = 7;
    START
    CASE(0) a += b; NEXT;
    CASE(1) b -= a >> 3; b &= 0xffff; NEXT;
    CASE(2) a = (a * 3 + b) & 0xfffff; NEXT;
    CASE(3) a ^= helper(b); NEXT;
    CASE(4) if (--rounds) next = code; NEXT;
    CASE(5) return a + b;
    END
}
void _start(void) {
    static const unsigned char code[] = {0, 1, 2, 2, 3, 1, 2, 4, 5};
    __asm__ volatile("syscall" : : "a"(60), "D"(run(code, 40) == 0));
}
"""
GOTOS = """
#define START static void *const labels[] = {&&c0, &&c1, &&c2, &&c3, &&c4, &&c5}; NEXT;
#define CASE(number) c##number:
#define NEXT goto *labels[*next++]
#define END
"""
SWITCH = """
#define START for (;;) switch (*next++) {
#define CASE(number) case number:
#define NEXT break
#define END }
"""
STEPPER = """
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/reg.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **words) {
    int status, child = fork();
    if (!child) return ptrace(PTRACE_TRACEME, 0, 0, 0) || execv(words[1], words + 1);
    while (wait(&status) > 0 && WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP) {
        printf("%ld ", ptrace(PTRACE_PEEKUSER, child, 8 * RIP, 0));
        ptrace(PTRACE_SINGLESTEP, child, 0, 0);
    }
    return status != 0;
}
"""


def trained(folder, dispatch, command):
    return Trained(build_text(folder / "program", dispatch + INTERPRETER, f"{command} -nostdlib -static"))


def share_in_moved_code(program, output):
    stepper = build_text(output.with_name("stepper"), STEPPER)
    ran = Counter(map(int, tool(stepper, output).split()))
    start, old, new = sections(output)[".hotfold.hot"].sh_addr, ElfFile.open(program), ElfFile.open(output)
    moved = sum(count for address, count in ran.items() if address >= start)
    unpatched = [address for address in ran if address < start and old.read(address, 1) == new.read(address, 1)]
    left = sum(ran[address] for address in unpatched)
    return moved / (moved + left)


@pytest.mark.parametrize(
    ("dispatch", "flags"),
    [
        (GOTOS, "-O2 -mindirect-branch=thunk -mfunction-return=thunk"),
        (GOTOS, "-O2 -mindirect-branch=thunk-inline"),
        (SWITCH, "-O2 -mindirect-branch=thunk -fjump-tables"),
    ],
    ids=["gotos", "inline", "switch"],
)
def test_a_function_that_jumps_through_a_thunk_is_counted_and_stays(dispatch, flags, tmp_path):
    build = trained(tmp_path, dispatch, f"gcc {flags}")
    output, result = build.optimize()
    assert "through a thunk" in reasons(result)["run"] and symbols(output)["run"] == symbols(build.program)["run"]
    assert result.executed_covered == pytest.approx(share_in_moved_code(build.program, output), abs=0.05)
    assert not result.functions_uncounted
    recorded = hotfold.record_call_paths(build.program, tmp_path / "paths", ["{}"])
    assert "through a thunk" in reasons(recorded)["run"]


def test_cases_that_start_in_the_old_code_lower_the_share(tmp_path):
    build = trained(tmp_path, SWITCH, "gcc -O0")
    output, result = build.optimize()
    true = share_in_moved_code(build.program, output)
    assert true < 0.9 and result.executed_covered == pytest.approx(true, abs=0.05)


def test_a_share_that_rests_on_a_guess_says_so(tmp_path):
    build = trained(tmp_path, GOTOS, "clang-22 -O2 -mspeculative-load-hardening")
    output, result = build.optimize()
    assert "program counter" in reasons(result)["run"] and result.functions_uncounted
    assert "may be far off" in "".join(summary.optimized(result, build.program, output, []))


def test_a_loop_that_is_left_from_a_callee_is_not_guessed_to_run_for_ever(tmp_path):
    source = """
        __attribute__((noinline)) void step(void) { static int count; if (++count == 20) exit(0); }
        void spin(void) { for (;;) step(); }
        int main(void) {}
    """
    program = Program.open(build_text(tmp_path / "app", source, "gcc -O1 -include stdlib.h"))
    assert instructions_per_visit(program, *program.find(["spin"])) < 50
