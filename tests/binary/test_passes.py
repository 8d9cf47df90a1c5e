"""Each transformation happens where it should, and not with its switch off. `Trained` checks the behaviour."""

import pytest
from assembly import FILL, assembled, framed
from iced_x86 import Decoder
from rewriting import Trained, build, build_text, moved_code, sections, stripped, symbols, tool

import hotfold

NO_REGIONS = {"propagate": False, "inline": False, "sink_prologues": False}


def count(code, start):
    return sum(line.startswith(start) for line in code)


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    body = f"mov eax, edi; cmp edi, 1000; jb 1f; {FILL}; 1: cmp edi, 7; jne 2f; {FILL}; 2: ret"
    return assembled(tmp_path_factory.mktemp("lopsided"), subject=body)


def test_the_usual_way_falls_through(lopsided):
    output, result = lopsided.optimize()
    assert [line.split()[0] for line in moved_code(output, "subject")[:6]] == ["mov", "cmp", "jae", "cmp", "je", "ret"]
    assert result.taken_branches_after < result.taken_branches_before / 2
    assert moved_code(lopsided.optimize(reorder_blocks=False, split="none")[0], "subject")[2].startswith("jb ")


def test_only_what_never_ran_is_cold(lopsided):
    output, result = lopsided.optimize(only=["subject"])
    assert count(moved_code(output, "subject"), "add") == count(moved_code(output, "subject.cold"), "add") == 25
    assert symbols(output)["subject.cold"][0] == sections(output)[".hotfold.cold"].sh_addr
    assert (result.functions_split, result.splits_undone) == (1, 0)


@pytest.mark.parametrize(
    ("settings", "splits"), [({"split": "none"}, 0), ({"min_executions": 20001}, 0), ({"min_executions": 20000}, 1)]
)
def test_splitting_can_be_limited(lopsided, settings, splits):
    output, result = lopsided.optimize(only=["subject"], **settings)
    assert result.functions_split == splits == (".hotfold.cold" in sections(output))


def test_a_split_that_saves_nothing_is_undone(tmp_path):
    trained = assembled(tmp_path, subject="mov eax, edi; cmp edi, 1000; jae 1f; inc eax; ret; 1: ret")
    output, result = trained.optimize(only=["subject"])
    assert (result.functions_split, result.splits_undone) == (0, 1) and ".hotfold.cold" not in sections(output)


def test_random_splits_follow_the_seed(tour):
    def fragments(**settings):
        output, _ = tour.optimize(only=["choose"], **settings)
        return [
            size for name, (_, size) in symbols(output).items() if name.startswith("choose.cold")
        ], output.read_bytes()

    assert (
        fragments(split="randomN", seed=1) == fragments(split="randomN", seed=1) != fragments(split="randomN", seed=2)
    )
    assert len(fragments(split="random2")[0]) == 1 and len(fragments(split="all")[0]) > 10


def test_the_warm_split_moves_rare_blocks_from_between_caller_and_callee(tmp_path):
    trained = Trained(build(tmp_path / "tour", "tour.cpp", "g++ -O2 -static"), (), (("6000",),))
    cold, warm = (sections(trained.optimize(split=split)[0]) for split in ("cold", "warm"))
    assert ".hotfold.warm" not in cold and warm[".hotfold.warm"].sh_size > 0
    assert warm[".hotfold.hot"].sh_size < cold[".hotfold.hot"].sh_size


def test_landing_pads_stay_or_get_trampolines(tour):
    def outcome(**settings):
        output, result = tour.optimize(only=["catcher"], split="all", **settings)
        return symbols(output)["catcher"][1], result.trampolines

    (pinned_size, pinned), (size, backwards), (_, everywhere) = (
        outcome(split_eh=False),
        outcome(),
        outcome(eh_trampolines=True),
    )
    assert pinned == 0 and pinned_size > size and everywhere > backwards


def test_an_undone_split_leaves_no_trampoline(tmp_path):
    ranges = ".byte 255, 255, 1, 4; .uleb128 1f - subject, 5, 2f - subject, 0"
    table = f'.pushsection .gcc_except_table, "a"; .Ltable: {ranges}; .popsection'
    header = ".cfi_personality 3, __gcc_personality_v0; .cfi_lsda 3, .Ltable"
    body = f"{header}; {table}; {framed('1: call callee')}; .cfi_adjust_cfa_offset 8; 2: ret"
    trained = assembled(tmp_path, "-no-pie", subject=body, callee=framed("mov eax, edi"))
    output, result = trained.optimize(only=["subject"], eh_trampolines=True)
    assert (result.splits_undone, result.trampolines) == (1, 0)
    assert count(moved_code(output, "subject"), "jmp") == 0


def tail_case(tail, gap=FILL):
    """Two ways lead to `tail`. The one that jumps there has `gap` in between."""
    return f"mov eax, edi; test edi, 1; jnz 1f; imul eax, 5; jmp 2f; 1: {gap}; 2: {tail}"


@pytest.mark.parametrize(
    ("body", "modes"),
    [
        (tail_case("xor eax, 9; ret"), {"moderate", "aggressive", "cache"}),
        (tail_case("xor eax, 9; ret", "inc eax"), set()),
        (tail_case("ret", "inc eax"), {"cache"}),
        (tail_case(f"{FILL}; ret"), set()),
        (
            tail_case("xor eax, 9; 3: inc eax; ret; 4: dec eax; jmp 3b", f"cmp edi, 5; je 4f; {FILL}"),
            {"aggressive"},
        ),
        (tail_case(f"cmp edi, 8; jne 3f; {FILL}; 3: {FILL}; ret"), {"aggressive"}),
    ],
    ids=["far exit", "near exit", "near return", "large exit", "chain", "join"],
)
def test_tail_duplication_modes(body, modes, tmp_path):
    trained = assembled(tmp_path, subject=body)
    for mode in ("none", "moderate", "aggressive", "cache"):
        _, result = trained.optimize(only=["subject"], tail_duplication=mode, reorder_blocks=False, **NO_REGIONS)
        assert (result.tails_duplicated > 0) == (mode in modes), mode


@pytest.mark.parametrize(("move", "expected"), [("mov ecx, 77", "add eax,0x4d"), ("mov ecx, edi", "add eax,edi")])
def test_moves_are_propagated(move, expected, tmp_path):
    trained = assembled(tmp_path, subject=f"imul eax, edi, 5; {move}; add eax, ecx; imul ecx, eax, 3; ret")
    output, result = trained.optimize(only=["subject"])
    assert result.changes["moves_propagated"] == 1 and moved_code(output, "subject")[1] == expected
    assert "moves_propagated" not in trained.optimize(only=["subject"], propagate=False)[1].changes


def test_a_copy_settles_the_branch_after_an_inlined_predicate(tmp_path):
    trained = assembled(
        tmp_path,
        subject=framed("call is_odd; test eax, eax; jz 1f; imul eax, 77; 1:"),
        is_odd="test edi, 1; jz 1f; mov eax, 1; ret; 1: xor eax, eax; ret",
    )
    output, result = trained.optimize()
    assert result.changes["branches_settled"] >= 1 and count(moved_code(output, "subject"), "call") == 0
    assert "branches_settled" not in trained.optimize(superblocks=False, tail_duplication="none")[1].changes


def test_a_quick_exit_is_inlined_and_the_rest_is_still_called(tmp_path):
    trained = assembled(
        tmp_path,
        subject=framed("call callee; add eax, 1"),
        callee=f"mov eax, edi; test edi, 15; jz 1f; ret; 1: {framed('call abs@PLT')}",
    )
    output, _ = trained.optimize(sink_prologues=False, only=["subject", "callee"])
    code = moved_code(output, "subject")
    assert "test edi,0xf" in code and count(code, "call") == 1 and count(code, "push") == 1, code
    assert "test edi,0xf" not in moved_code(trained.optimize(inline=False)[0], "subject")


@pytest.mark.parametrize("callee", ["mov rax, [rsp]; xor eax, eax; ret", "mov eax, esp; and eax, 15; ret"])
def test_code_that_uses_its_stack_is_not_inlined(callee, tmp_path):
    output, _ = assembled(tmp_path, subject=framed("call callee"), callee=callee).optimize()
    assert count(moved_code(output, "subject"), "call") == 1


@pytest.mark.parametrize("flags", ["", "-no-pie"])
@pytest.mark.parametrize("transfer", [framed("call rax"), "jmp rax"])
def test_the_usual_target_is_reached_directly(transfer, flags, tmp_path):
    choice = "lea rax, [rip + usual]; lea rcx, [rip + other]; cmp edi, 1000; cmovae rax, rcx"
    trained = assembled(
        tmp_path, flags, subject=f"{choice}; {transfer}", usual=framed("mov eax, edi"), other=framed("mov eax, 4")
    )
    assert trained.optimize()[1].changes["calls_promoted"] == 2  # With that in `main`.
    output, _ = trained.optimize(inline=False)
    assert any(line.endswith("<usual>") and line[0] in "cj" for line in moved_code(output, "subject"))
    assert "calls_promoted" not in trained.optimize(promote_calls=False)[1].changes


def test_a_pointer_is_redirected_only_if_relocations_are_its_only_source(tmp_path):
    table = ".pushsection .data.rel.ro; .p2align 3; 1: .quad stored, also_taken; .popsection"
    comparison = "lea rax, [rip + also_taken]; and edi, 1; cmp rax, [rcx + rdi * 8]; sete al"
    body = f"{table}; lea rcx, [rip + 1b]; {comparison}; jmp [rcx + rdi * 8]"
    leaf = f"movzx eax, al; {FILL}; ret"
    trained = assembled(tmp_path, subject=body, stored=leaf, also_taken=leaf)
    assert (
        trained.optimize(only=["stored", "also_taken"], redirect_pointers=True)[1].changes["pointers_redirected"] == 1
    )
    assert trained.optimize()[1].changes["pointers_redirected"] == 0


def test_a_dominant_case_is_tested_before_the_table(tmp_path):
    cases = " ".join(f"case {number}: sum = sum * {number + 3} + step; break;" for number in range(7))
    source = f"""int main(int count) {{
        volatile unsigned sum = 0, kind;
        for (unsigned step = 0; step < 50000; step++) {{
            kind = step % 32 || count > 1 ? count + 1 : step % 9;
            switch (kind) {{ {cases} }}
        }}
        __builtin_printf("%x", sum);
        return 0;
    }}"""
    trained = Trained(build_text(tmp_path / "cases", source), (), (("unseen",),))
    assert trained.optimize()[1].changes["cases_promoted"] == 1
    assert trained.optimize(promote_cases=False)[1].changes["cases_promoted"] == 0


def test_a_shared_dispatch_is_copied_into_the_handlers(tmp_path):
    trained = Trained(build(tmp_path / "interpreters", "interpreters.c"), (), (("rare",),))

    def indirect_jumps(**settings):
        code = moved_code(trained.optimize(**settings)[0], "by_switch")
        return sum(line.startswith("jmp r") for line in code)

    assert indirect_jumps() >= 4 and indirect_jumps(copy_dispatch=False) == 1


def test_jumps_to_jumps_and_to_tail_calls_are_skipped(tmp_path):
    trained = assembled(
        tmp_path,
        subject="mov eax, edi; test edi, 3; jz 1f; ret; 2: jmp callee; 1: jmp 2b",
        callee=framed(FILL),
    )
    code = moved_code(trained.optimize(inline=False)[0], "subject")
    assert count(code, "jmp") == 0 and code[2].startswith("je ") and code[2].endswith("<callee>")
    assert "jumps_threaded" not in trained.optimize(thread_jumps=False)[1].changes


def test_libraries_are_called_through_the_got(tmp_path):
    trained = assembled(tmp_path, subject=framed("neg edi; call abs@PLT"))
    assert count(moved_code(trained.optimize()[0], "subject"), "call QWORD PTR [rip") == 1
    assert any("abs@plt" in line for line in moved_code(trained.optimize(bypass_plt=False)[0], "subject"))


def test_padding_is_dropped_and_hot_code_is_aligned(tmp_path):
    trained = assembled(tmp_path, subject="mov eax, edi; .nops 29; mov ecx, 50; 1: add eax, ecx; dec ecx; jnz 1b; ret")
    output, _ = trained.optimize()
    loop = next(line for line in moved_code(output, "subject") if line.startswith("jne"))
    assert int(loop.split()[1], 16) % 16 == symbols(output)["subject"][0] % 16 == 0
    assert symbols(trained.optimize(align=False)[0])["subject"][1] == 14


def test_skylake_padding_keeps_branches_off_boundaries(tmp_path):
    steps = "; ".join(f"add eax, {number * 40}; cmp edi, {2000 + number}; je 1f" for number in range(40))
    trained = assembled(tmp_path, subject=f"mov eax, edi; {steps}; 1: ret")

    def touching(tune):
        output, _ = trained.optimize(tune=tune, only=["subject"])
        section, (start, size) = sections(output)[".hotfold.hot"], symbols(output)["subject"]
        code = Decoder(64, output.read_bytes()[section.sh_offset :][:size], ip=start)
        return sum(each.is_jcc_short_or_near and each.ip // 32 != each.next_ip // 32 for each in code)

    assert touching("skylake") == 0 < touching("generic")


def test_callers_and_callees_become_neighbours(tmp_path):
    large = framed(".rept 2000; add eax, 3; .endr")
    trained = assembled(
        tmp_path,
        subject=framed("call callee; cmp edi, 5; jne 1f; call between; 1:"),
        between=large,
        callee=framed("mov eax, edi"),
    )

    def distance(**settings):
        found = symbols(trained.optimize(**settings)[0])
        return abs(found["callee"][0] - found["subject"][0])

    assert distance() < 200 < 6000 < distance(reorder_functions=False)


def test_large_hot_code_asks_for_huge_pages(tmp_path):
    body = "cmp edi, 0; jne 1f; .rept 220000; movabs rax, 1 << 40; .endr; 1: mov eax, edi; ret"
    trained = assembled(tmp_path, subject=body)
    assert ".hotfold.start" not in sections(trained.optimize()[0])
    output, _ = trained.optimize(huge_pages=True)
    hot, start = (sections(output)[f".hotfold.{name}"] for name in ("hot", "start"))
    assert (hot.sh_addr | hot.sh_offset) % (2 << 20) == 0
    trained.check(stripped(output))
    calls = tool("gdb", "-batch", "-nx", "-ex", "catch syscall madvise", "-ex", "run", "-ex", "p $rsi >> 20", output)
    assert calls.endswith("= 2\n")
    data = bytearray(output.read_bytes())
    data[data.index(b"\xba\x19", start.sh_offset) + 1] = 4  # MADV_DONTNEED
    output.write_bytes(data)
    with pytest.raises(hotfold.HotfoldError, match="new entry point"):
        hotfold.verify(trained.program, output)
