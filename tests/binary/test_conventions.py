"""Code that carries flags and registers where the ABI has none, and code that the CPU tracks branches in."""

import os
import subprocess
import sys

import pytest
from assembly import FILL, assembled, framed
from rewriting import Trained, build_text, moved_code, reasons

import hotfold
from hotfold.binary.arch.x86.instructions import LANDING_MARK as ENDBR64
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.unwind.eh_frame import read_frames
from hotfold.binary.formats.unwind.exceptions import read_table
from hotfold.binary.program.observers.flags import Flags


def table(name, *labels):
    return f".pushsection .data.rel.ro; .p2align 3; {name}: .quad {', '.join(labels)}; .popsection"


# The first table's index has no proven bound, so a copy would test it. Flags cross both jumps.
TWO_JUMPS = f"""
    {table("outer", "1f", "2f")}; {table("inner", "3f", "4f")}
    lea rcx, [rip + outer]; lea rdx, [rip + inner]; mov eax, edi; mov esi, edi; shl eax, 31; shr eax, 31
    shr esi, 1; and esi, 1; cmp edi, 400; jmp [rcx + rax * 8]
    1: jmp [rdx + rsi * 8]
    2: mov eax, 7; ret
    3: setb al; movzx eax, al; ret
    4: seta al; movzx eax, al; ret
"""
READ_FLAGS = "mov eax, 0; setle al; ret"


@pytest.mark.parametrize("flags", ["", "-no-pie"])
def test_flags_cross_two_indirect_jumps(flags, tmp_path):
    trained = assembled(tmp_path, flags, subject=TWO_JUMPS)
    for split in ("cold", "all"):
        assert moved_code(trained.optimize(split=split)[0], "subject")


def test_flags_reach_a_case_beyond_what_is_known_of_a_table(tmp_path):
    # Code names the second entry, so the table seems to end there.
    body = f"""
        {table("cases", "1f", "2f")}
        lea rcx, [rip + cases]; lea rdx, [rip + cases + 8]; mov eax, edi; shl eax, 31; shr eax, 31
        cmp edi, 400; jmp [rcx + rax * 8]
        1: mov eax, 7; ret
        2: setb al; movzx eax, al; ret
    """
    assert moved_code(assembled(tmp_path, subject=body).optimize()[0], "subject")


def test_the_verifier_knows_that_too(tmp_path, monkeypatch):
    trained = assembled(tmp_path, "-no-pie", subject=TWO_JUMPS)
    monkeypatch.setattr(Flags, "are_carried_by", lambda flags, transfer: False)
    result = hotfold.optimize(trained.program, tmp_path / "out", profiles=[trained.profile])
    assert "flags changed before an indirect jump" in reasons(result)["subject"]
    trained.check(tmp_path / "out")


@pytest.mark.parametrize(
    "functions",
    [
        {"subject": framed("cmp edi, 400; jz 1f; 1: call callee"), "callee": READ_FLAGS},
        {"subject": framed("lea rax, [rip + callee]; cmp edi, 400; call rax"), "callee": READ_FLAGS},
        {"subject": "lea rax, [rip + callee]; cmp edi, 400; jmp rax", "callee": READ_FLAGS},
        {"subject": framed("cmp edi, 400; call callee; mov eax, 0; setle al"), "callee": "mov ecx, 1000000; ret"},
        {
            "subject": framed("lea rax, [rip + callee]; call rax; mov eax, 0; setle al"),
            "callee": "cmp edi, 400; jb 1f; cmp edi, 700; 1: ret",
        },
        {
            "subject": framed("call between; mov eax, 0; setle al"),
            "between": framed("call callee"),
            "callee": "cmp edi, 400; jb 1f; cmp edi, 700; 1: ret",
        },
    ],
    ids=[
        "into a call",
        "into an indirect call",
        "into a tail call",
        "through",
        "out of an indirect call",
        "out of two",
    ],
)
def test_flags_cross_calls(functions, tmp_path):
    output, _ = assembled(tmp_path, **functions).optimize()
    assert all(moved_code(output, name) for name in functions)


def test_a_callee_returns_another_table_in_a_saved_register(tmp_path):
    cases = "1: mov eax, 1; jmp 5f; 2: mov eax, 2; jmp 5f; 3: mov eax, 3; jmp 5f; 4: mov eax, 4; 5:"
    tables = f"{table('usual', '1f', '2f')}; {table('other', '3f', '4f')}"
    trained = assembled(
        tmp_path,
        subject=framed(f"{tables}; lea rbx, [rip + usual]; call choose; and edi, 1; jmp [rbx + rdi * 8]; {cases}"),
        choose="cmp edi, 1000; jb 1f; lea rbx, [rip + other]; 1: ret",
    )
    assert moved_code(trained.optimize()[0], "subject")


TRACKED = """
    #include <cstdio>
    __attribute__((noinline)) int risky(int x) { if (x == 4321) throw x; return x * 3; }
    __attribute__((noinline)) int select(int x) {
        switch (x % 8) {
            case 0: return risky(x) + 1; case 1: return risky(x + 2) * 5;
            case 2: return risky(-x); case 3: return x / 7;
            case 4: try { return risky(x + 1); } catch (int) { return 8; }
            case 5: return risky(x ^ 9) - 4; case 6: return x << 3; default: return 2;
        }
    }
    int main(int count, char **) {
        long sum = 0;
        for (int i = 0;
        i < 2000 * count;
        i += 2 + (i > 99)) sum += select(i % 4000);
        printf("%ld", sum);
    }
"""


def indirect_targets(path):
    """Those of the moved code's switch table, and its landing pads."""
    file = ElfFile.open(path)
    frames = [frame for frame in read_frames(file).frames if frame.start >= file.section(".hotfold.hot").address]
    pads = {handler.pad for frame in frames for handler in read_table(file, frame).handlers if handler and handler.pad}
    entries = file.contents(file.section(".hotfold.tables"))[:56]
    return file, pads, {int.from_bytes(entries[offset : offset + 8], "little") for offset in range(0, 56, 8)}


def test_indirect_targets_keep_their_endbr64(tmp_path):
    command = "g++ -O2 -fcf-protection -mcet-switch -fno-pie -no-pie"
    trained = Trained(build_text(tmp_path / "tracked", TRACKED, command, ".cpp"), (), (("more",),))
    for path in (trained.counting, trained.optimize(split="all", eh_trampolines=True)[0]):
        file, pads, cases = indirect_targets(path)
        assert pads and len(cases) >= 5
        assert {file.read(address, 4) for address in pads | cases} == {ENDBR64}


def test_the_verifier_misses_no_endbr64(tmp_path, monkeypatch):
    trained = Trained(build_text(tmp_path / "tracked", TRACKED, "g++ -O2 -fcf-protection -mcet-switch", ".cpp"))
    assert moved_code(trained.optimize()[0], "_Z6selecti")
    monkeypatch.setattr("hotfold.binary.passes.pipeline.mark_indirect_targets", lambda function, was_marked: None)
    result = hotfold.optimize(trained.program, tmp_path / "out", profiles=[trained.profile])
    assert "lost its `endbr64`" in reasons(result)["_Z6selecti"]


@pytest.mark.long
def test_memory_grows_in_step_with_an_interpreter(tmp_path):
    def peak_bytes(handlers):
        dispatch = "add edi, 1; mov ecx, edi; and ecx, 2047; jmp [rdx + rcx * 8]"
        labels = [f".L{number}" for number in range(handlers)]
        code = "; ".join(f"{label}: imul eax, {number | 1}; {dispatch}" for number, label in enumerate(labels))
        body = f"{table('handlers', *labels, *['1f'] * (2048 - handlers))}; lea rdx, [rip + handlers]; mov eax, 1"
        (folder := tmp_path / str(handlers)).mkdir()
        trained = assembled(folder, subject=f"{body}; or edi, 0; {dispatch}; {code}; 1: {FILL}; ret")
        words = "optimize", trained.program, "-o", folder / "out", "--profile", trained.profile
        child = subprocess.Popen([sys.executable, "-m", "hotfold", *words], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0 and sum(line.startswith("jmp r") for line in moved_code(folder / "out", "subject")) > 100
        return usage.ru_maxrss

    assert peak_bytes(1500) < 2 * peak_bytes(150)


def test_a_frame_that_is_found_through_a_scratch_register_moves(tmp_path):
    """GCC does that while it realigns the stack."""
    body = """
        lea r10, [rsp + 8]; .cfi_def_cfa r10, 0; and rsp, -32
        cmp edi, 4000; jb 1f; add edi, 9; 1: call leaf
        lea rsp, [r10 - 8]; .cfi_def_cfa rsp, 8; ret
    """
    output, result = assembled(tmp_path, subject=body, leaf="lea eax, [rdi + rdi * 4]; add eax, 1; ret").optimize()
    assert moved_code(output, "subject") and result.functions_split > 0
