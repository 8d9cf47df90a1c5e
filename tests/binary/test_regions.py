"""Rewritten regions in whole programs, and the verifier, which has no rule for them."""

import os

import pytest
from assembly import FILL, assembled, framed, source_of
from binary import random_assembly
from binary.random_assembly import pops, pushes
from rewriting import Trained, behaviour, build, build_text, moved_code, tool

import hotfold
from hotfold.binary.formats.address_map import Holding
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.passes import pipeline

SEEDS = range(int(os.environ.get("HOTFOLD_TEST_SEEDS", 4)))
SAVED = ("rbp", "r12", "rbx")
SLOW = "mov r12d, 7; call abs@PLT; add eax, ebx; add eax, r12d; jmp 2b"
STARTS = {
    "a move": "mov ebx, edi; test ebx, 15",
    "a changed register": "lea ebx, [rdi+3]; test ebx, 15",
    "a constant": "xor ebx, ebx; mov rax, rdi; sub rax, rbx; test al, 15",
    "a spoilt source": "mov ebx, edi; inc edi; test ebx, 15",
}


def with_quick_exit(start):
    quick = f"jz 1f; lea eax, [rbx+5]; 2: .cfi_remember_state; {pops(SAVED)} ret; 1: .cfi_restore_state"
    return f"{pushes(SAVED)} {start}; {quick}; {SLOW}"


def mnemonics_until_return(output, name):
    mnemonics = [line.split()[0] for line in moved_code(output, name)]
    return mnemonics[: mnemonics.index("ret")]


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
def test_the_quick_exit_builds_no_frame(start, tmp_path):
    trained = assembled(tmp_path, subject=with_quick_exit(start))
    output, result = trained.optimize(only=["subject"])
    assert result.changes["prologues_sunk"] == 1 and "push" not in mnemonics_until_return(output, "subject")
    output, _ = trained.optimize(only=["subject"], sink_prologues=False)
    assert mnemonics_until_return(output, "subject").count("push") == len(SAVED)


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    return assembled(
        tmp_path_factory.mktemp("nested"),
        subject=f"{pushes(['rbx'])} mov ebx, edi; call abs@PLT; mov edi, eax; call outer; "
        f"xor eax, ebx; {pops(['rbx'])} ret",
        outer=f"{pushes(['rbx'])} lea ebx, [rdi+rdi*2]; call inner; imul eax, ebx; {pops(['rbx'])} ret",
        inner=with_quick_exit(STARTS["a changed register"]),
    )


def test_callees_with_frames_are_inlined_and_called_late(nested):
    output, result = nested.optimize(only=["subject", "outer", "inner"])
    hot = mnemonics_until_return(output, "subject")
    assert result.changes["calls_inlined"] >= 2 and "imul" in hot
    assert (hot.count("push"), hot.count("call")) == (1, 1)
    assert "imul" not in mnemonics_until_return(nested.optimize(inline=False)[0], "subject")


def test_a_late_call_finds_all_the_original_frames(nested):
    def callers(program):
        commands = "break main", "run", 'break abs if $_caller_is("inner")', "continue", "backtrace"
        text = tool("gdb", "-batch", "-nx", *(word for each in commands for word in ("-ex", each)), program)
        return [line.split()[3].split(".")[0] for line in text.splitlines() if line.startswith("#")][1:5]

    output, _ = nested.optimize(only=["subject", "outer", "inner"])
    assert callers(output) == callers(nested.program) == ["inner", "outer", "subject", "main"]


def test_a_constant_argument_settles_the_callees_branch(tmp_path):
    trained = assembled(
        tmp_path,
        subject=framed("mov esi, 1; call callee; mov edi, eax; xor esi, esi; call callee"),
        callee="test esi, esi; jz 1f; imul eax, edi, 77; ret; 1: lea eax, [rdi+rdi*4]; ret",
    )
    output, result = trained.optimize(only=["subject", "callee"])
    assert result.changes["branches_settled"] == 2
    assert not {"call", "test", "je", "jne"} & {*mnemonics_until_return(output, "subject")}


def test_an_inlined_tail_call_into_a_library_is_made_from_a_frame_that_was_put_off(tmp_path):
    start = f"{pushes(['rbp'])} mov rbp, rsp; .cfi_def_cfa_register rbp"
    trained = assembled(
        tmp_path,
        subject=f"{start}; call callee; pop rbp; .cfi_def_cfa rsp, 8; inc eax; ret",
        callee="imul eax, edi, 3; test edi, 7; jz 1f; ret; 1: neg edi; jmp abs@PLT",
    )
    changes = trained.optimize(only=["subject", "callee"])[1].changes
    assert changes["prologues_sunk"] == changes["calls_inlined"] == 1 and changes["plt_calls_bypassed"]


def test_a_region_may_lead_to_an_endless_loop(tmp_path):
    body = (
        "mov ecx, edi; mov edx, ecx; imul eax, edx, 3; cmp ecx, 9999; ja 1f; xor ecx, ecx; xor edx, edx; ret; 1: jmp 1b"
    )
    assert assembled(tmp_path, subject=body).optimize(only=["subject"])[1].changes["regions_rewritten"]


def test_padding_after_an_inlined_call_is_not_taken_for_the_call(tmp_path):
    trained = assembled(
        tmp_path,
        subject=framed("xor eax, eax; test edi, 7; jz 1f; call callee; .nops 9; 1:"),
        callee=f"mov eax, edi; test edi, 8; jz 1f; {FILL}; 1: {FILL}; ret",
    )
    assert trained.optimize(only=["subject", "callee"])[1].changes["calls_inlined"] == 1


def test_call_paths_tell_under_which_caller_a_callee_is_worth_inlining(nested, tmp_path):
    trained = assembled(
        tmp_path,
        subject=framed("call quick_caller; call slow_caller"),
        quick_caller=framed("call abs@PLT; xor esi, esi; sub esi, [rip + zero]; call callee"),
        slow_caller=framed("call abs@PLT; .rept 3; mov esi, 1; sub esi, [rip + zero]; call callee; .endr"),
        callee=f".lcomm zero, 4; test esi, esi; jnz 1f; imul eax, edi, 77; ret; 1: {framed('call deeper')}",
        deeper=framed("call abs@PLT"),
    )
    paths, output = tmp_path / "paths", tmp_path / "out"
    hotfold.record_call_paths(trained.program, paths, ["{}"])

    def callers_with_a_copy(*profiles):
        hotfold.optimize(trained.program, output, profiles=profiles)
        trained.check(output)
        return [name for name in ("quick_caller", "slow_caller") if "imul" in " ".join(moved_code(output, name))]

    assert callers_with_a_copy(trained.profile) == []
    assert callers_with_a_copy(paths, trained.profile) == ["quick_caller"]
    with pytest.raises(hotfold.HotfoldError, match="add a profile"):
        callers_with_a_copy(paths)
    with pytest.raises(hotfold.HotfoldError, match="are not of"):
        hotfold.optimize(nested.program, output, profiles=[nested.profile, paths])


def test_a_stack_protector_is_never_removed(tmp_path):
    source = """
        __attribute__((noinline)) int leaf(int count) {
            volatile char bytes[16];
            for (int at = 0; at < count; at++) bytes[at] = at;
            return bytes[0];
        }
        int main(int count) {
            int sum = 0;
            for (int step = 0; step < 50000; step++) sum += leaf(step % 4 + 1 + (count - 1) * 30);
            return sum;
        }"""
    trained = Trained(build_text(tmp_path / "guarded", source, "gcc -O2 -w -fstack-protector-all"), (), (("smash",),))
    assert b"stack smashing" in behaviour(trained.optimize()[0], "smash")[2]


def test_a_block_too_long_to_rewrite_is_left_alone(tmp_path):
    trained = assembled(
        tmp_path, subject=f".rept 400; mov ecx, edi; .endr; mov eax, ecx; {FILL}; .rept 99; mov ecx, 1; .endr; ret"
    )
    assert "regions_rewritten" not in trained.optimize(only=["subject"])[1].changes


@pytest.mark.parametrize("seed", SEEDS)
def test_random_assembly_keeps_all_its_registers(seed, tmp_path):
    _, result = assembled(tmp_path, "-no-pie", **random_assembly.functions(seed)).optimize()
    assert result.changes["regions_rewritten"] and result.changes["moves_propagated"]


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_random_assembly_unwinds_after_every_instruction(seed, tmp_path):
    sources = ["stepping.c", source_of(tmp_path, random_assembly.functions(seed))]
    trained = Trained(build(tmp_path / "stepping", sources, "gcc -O2 -DSUBJECT -no-pie -Wl,-z,now"))
    assert trained.expected[()][1].endswith(b"stepped 1, lost 0\n")
    assert trained.optimize()[1].changes["regions_rewritten"]


def spoil(monkeypatch, name, damage):
    """In the place of the pass that follows the regions."""
    monkeypatch.delenv("HOTFOLD_VALIDATE")
    monkeypatch.setattr(pipeline, "bypass_plt", lambda function, **_: function.name == name and damage(function))


def added(function, text):
    isa = function.target.isa
    return next(
        (block, piece)
        for block in function.blocks
        for piece in block.pieces
        if piece.is_added and isa.as_text(isa.decode(piece.data)[0]).startswith(text)
    )


def drop(text):
    def damage(function):
        block, piece = added(function, text)
        block.pieces.remove(piece)

    return damage


def swap_pushes(function):
    one, other = added(function, "push rbp")[1], added(function, "push r12")[1]
    one.data, other.data = other.data, one.data


def forget_saves(function):
    added(function, "push rbx")[1].state = cfi.ENTRY


def claim_too_much(function):
    block = next(block for block in function.blocks if block.claim)
    block.claim = block.claim._replace(holdings=(Holding(True, 7, 0, 0, 64), Holding(False, 7, 0, 0, 64)))


def claim_too_little(function):
    block = next(block for block in function.blocks if block.claim)
    block.claim = block.claim._replace(same=0)


@pytest.mark.parametrize(
    "damage", [drop("mov ebx"), drop("push r12"), swap_pushes, forget_saves, claim_too_much, claim_too_little]
)
def test_a_faulty_region_is_declined(damage, tmp_path, monkeypatch):
    trained = assembled(tmp_path, subject=with_quick_exit(STARTS["a move"]))
    spoil(monkeypatch, "subject", damage)
    result = hotfold.optimize(
        trained.program, tmp_path / "out", profiles=[trained.profile], settings=hotfold.Settings(inline=False)
    )
    assert [each.name for each in result.declined if "failed the check" in each.reason] == ["subject"]
    trained.check(tmp_path / "out")


def test_callers_do_without_a_callee_whose_copy_fails(nested, tmp_path, monkeypatch):
    def clear_argument(function):
        function.entry.pieces.insert(0, function.entry.start.standing_for(bytes.fromhex("31ff")))

    spoil(monkeypatch, "inner", clear_argument)
    result = hotfold.optimize(nested.program, tmp_path / "out", profiles=[nested.profile])
    assert [each.name for each in result.declined if "failed the check" in each.reason] == ["inner"]
    assert result.functions_rewritten >= 3
    nested.check(tmp_path / "out")


def test_dump_shows_the_function_after_any_pass(tmp_path, cli):
    trained = assembled(tmp_path, subject=with_quick_exit(STARTS["a move"]))
    words = "dump", trained.program, "--function", "subject", "--profile", trained.profile

    def up_to_branch(*more):
        text = cli(*words, *more).stdout
        return text[: text.index(" if ")]

    assert "push rbp" in up_to_branch("--after", "recover") == up_to_branch("--after", "lower-tables")
    assert "push" not in up_to_branch() and "test edi" in up_to_branch()
    assert "sink-prologues" in cli(*words, "--after", "magic", status=1).stderr
