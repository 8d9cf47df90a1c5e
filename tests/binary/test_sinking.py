"""Sunk prologues in whole programs, and the verifier, which has no rule for them."""

import pytest
from assembly import assembled, framed
from hotfold.binary.passes.late_frame import LateFrame
from hotfold.binary.passes.sink import sink_prologues
from rewriting import moved_code

import hotfold
from hotfold.binary.mir.cfg import Exit

SAVED = ("rbp", "r12", "rbx")
PROLOGUE = "; ".join(f"push {each}; .cfi_adjust_cfa_offset 8; .cfi_rel_offset {each}, 0" for each in SAVED)
EPILOGUE = "; ".join(f"pop {each}; .cfi_adjust_cfa_offset -8; .cfi_restore {each}" for each in SAVED[::-1]) + "; ret"
SLOW = "mov r12d, 7; call callee; add eax, ebx; add eax, r12d; jmp 2b"
STARTS = {
    "a move": "mov ebx, edi; test ebx, 15",
    "a changed register": "lea ebx, [rdi+3]; test ebx, 15",
    "a constant": "xor ebx, ebx; mov rax, rdi; sub rax, rbx; test al, 15",
    "a spoilt source": "mov ebx, edi; inc edi; test ebx, 15",
}


def program(folder, start):
    quick = f"jz 1f; lea eax, [rbx+5]; 2: .cfi_remember_state; {EPILOGUE}; 1: .cfi_restore_state"
    return assembled(folder, subject=f"{PROLOGUE}; {start}; {quick}; {SLOW}", callee=framed("imul eax, edi, 9"))


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
def test_the_quick_exit_builds_no_frame(start, tmp_path):
    trained = program(tmp_path, start)

    def pushes_before_return(output):
        code = moved_code(output, "subject")
        return sum(line.startswith("push") for line in code[: code.index("ret")])

    output, result = trained.optimize()
    assert result.changes["prologues_sunk"] == 1 and pushes_before_return(output) == 0
    assert pushes_before_return(trained.optimize(sink_prologues=False)[0]) == len(SAVED)


def drop(text):
    def damage(function):
        isa = function.target.isa
        block, piece = next(
            (block, piece)
            for block in function.blocks
            for piece in block.pieces
            if piece.is_added and isa.as_text(isa.decode(piece.data)[0]).startswith(text)
        )
        block.pieces.remove(piece)

    return damage


def swap_pushes(function):
    pieces = next(block.pieces for block in function.blocks if block.exit is Exit.GOTO and block.pieces[0].is_added)
    pieces[0].data, pieces[1].data = pieces[1].data, pieces[0].data


def forget_stores(function):
    for block in function.blocks[:2]:
        for piece in block.pieces:
            piece.state = LateFrame(function.target).placed(piece).state


@pytest.mark.parametrize(
    ("start", "damage", "cause"),
    [
        ("a move", drop("mov ebx"), "another value"),
        ("a move", drop("push r12"), "unwind state"),
        ("a move", swap_pushes, "unwind state"),
        ("a changed register", drop("mov rbx"), "unwind state"),
        ("a changed register", forget_stores, "unwind state"),
    ],
    ids=["no move", "no push", "swapped pushes", "no restore", "a store that the unwinder lacks"],
)
def test_a_faulty_sinking_is_declined(start, damage, cause, tmp_path, monkeypatch):
    def faulty(function, **given):
        sink_prologues(function, **given)
        if function.name == "subject":
            damage(function)

    trained = program(tmp_path, STARTS[start])
    monkeypatch.delenv("HOTFOLD_VALIDATE")
    monkeypatch.setattr("hotfold.binary.passes.pipeline.sink_prologues", faulty)
    result = hotfold.optimize(trained.program, tmp_path / "out", profiles=[trained.profile])
    assert [(each.name, cause in each.reason) for each in result.declined if "check" in each.reason] == [
        ("subject", True)
    ]
    trained.check(tmp_path / "out")


def test_dump_shows_the_function_after_any_pass(tmp_path, cli):
    trained = program(tmp_path, STARTS["a move"])

    def first_block(*words):
        text = cli("dump", trained.program, "--function", "subject", "--profile", trained.profile, *words).stdout
        return text[text.index("b0: count 20000") : text.index("b1:")]

    assert "push rbp" in first_block("--after", "recover") == first_block("--after", "inline")
    assert "push" not in first_block("--after", "sink-prologues") and "test edi" in first_block()
    error = cli(
        "dump", trained.program, "--function", "subject", "--profile", trained.profile, "--after", "magic", status=1
    ).stderr
    assert "sink-prologues" in error
