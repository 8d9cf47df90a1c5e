"""uftrace's disassembler stops at an instruction that it does not know, and so never sees the fence after it."""

import pytest
from debugging.builds import gdb
from rewriting import Trained, build_text
from tracing.tracers import uftrace_calls

from hotfold.binary.arch.x86.instructions import HOOK_GUARD
from hotfold.binary.formats.elf.reader import ElfFile

SOURCE = """
volatile int never;
__attribute__((noipa)) int stays(int x) { return x * x + 1000 * never; }
__attribute__((noipa)) int recent(int x) {
    int sum = stays(x) * 12345;
    __asm__ volatile("test %0, %0; jz 1f; INSTRUCTION; 1:" :: "r"(never) : "cc");
    return sum + x;
}
int main(void) { int sum = 0; for (int x = 0; x < 99; x++) sum += recent(x); return !sum; }
"""
AMX, AVX2, AVX512 = "tilerelease", "vbroadcasti128 (%%rsp), %%ymm0", "kmovd %%eax, %%k1"


def optimized(folder, instruction, flags, **settings):
    program = build_text(folder / "program", SOURCE.replace("INSTRUCTION", instruction), f"gcc -O2 -g {flags}")
    output, result = Trained(program).optimize(skip=["stays"], inline=False, **settings)
    assert result.functions_rewritten >= 2 and len(result.declined) == 1
    return output


def hot_code(path):
    file = ElfFile.open(path)
    return file.contents(file.section(".hotfold.hot"))


@pytest.mark.parametrize(
    ("instruction", "flags", "settings"),
    [
        (AMX, "-fcf-protection", {"split": "none"}),
        (AVX2, "", {"split": "none"}),
        (AVX512, "-fcf-protection", {"split": "none", "traceable": True}),
    ],
)
def test_uftrace_leaves_their_copies_alone(tmp_path, instruction, flags, settings):
    output = optimized(tmp_path, instruction, flags, **settings)
    assert hot_code(output).count(HOOK_GUARD) == 1
    stops = gdb(output, [], "break recent", "run", "continue").replace("x@entry=", "")
    assert "recent (x=0)" in stops and "recent (x=1)" in stops
    calls = uftrace_calls(output, options=["-P", "."])
    assert calls["stays"] == 99 and calls["recent"] == 99 * ("traceable" in settings)


def test_other_code_pays_nothing(tmp_path):
    assert HOOK_GUARD not in hot_code(optimized(tmp_path, "popcnt %%eax, %%eax", "", split="none"))
