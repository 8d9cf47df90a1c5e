"""Binaries as people build them."""

import shutil

import pytest
from rewriting import (
    Trained,
    behaviour,
    build,
    build_text,
    entries,
    moved_code,
    reasons,
    sections,
    stripped,
    symbols,
    tool,
)

import hotfold

BUILDS = [
    "g++ -O2",
    "g++ -O0",
    "g++ -Os",
    "g++ -O3 -no-pie -fno-pie",
    "g++ -O2 -static",
    pytest.param("g++ -O2 -static-pie", marks=pytest.mark.long),
    "g++ -O2 -fuse-ld=gold",
    "g++ -O2 -fuse-ld=gold -no-pie",
    "g++ -O2 -fuse-ld=mold",
    pytest.param("g++ -O2 -fuse-ld=mold -static", marks=pytest.mark.long),
    "g++ -O2 -fcf-protection -Wl,-z,ibtplt,-z,now",
    "g++ -O2 -fno-plt -fstack-protector-all -fnon-call-exceptions -Wl,-z,pack-relative-relocs",
    "g++ -O2 -fPIC -mcmodel=large -Wl,-z,noseparate-code,-z,max-page-size=0x200000",
    "g++ -O2 -fpatchable-function-entry=5,2 -static-libstdc++ -static-libgcc -Wl,--emit-relocs",
    "clang++-22 -O2 -fuse-ld=lld",
    "clang++-22 -O2 -fuse-ld=lld -no-pie -fno-pie",
    "clang++-22 -O2 -fuse-ld=lld -static-pie",
    "clang++-22 -O2 -stdlib=libc++",
    "clang++-22 -O2 -stdlib=libc++ -no-pie -fno-pie",
]


@pytest.mark.parametrize("command", BUILDS)
def test_a_stripped_program_behaves_the_same_and_survives_strip(command, tmp_path):
    trained = Trained(stripped(build(tmp_path / "tour", "tour.cpp", command)), (), (("6000",),))
    for settings in (
        {},
        {"split": "all", "tail_duplication": "aggressive"},
        {"split": "randomN", "eh_trampolines": True},
    ):
        output, result = trained.optimize(**settings)
        assert result.executed_covered > 0.9, result.declined
        assert result.functions_split > 0
    trained.check(stripped(output))


@pytest.mark.parametrize("flags", ["-O", "-Copt-level=0", "-O -Crelocation-model=static"])
def test_rust_panics_pass_through(flags, tmp_path):
    trained = Trained(stripped(build(tmp_path / "panics", "panics.rs", f"rustc {flags}")), (), (("6000",),))
    for split in ("cold", "all"):
        assert trained.optimize(split=split)[1].executed_covered > 0.95


@pytest.mark.parametrize("command", ["g++", "g++ -fuse-ld=mold", "g++ -fuse-ld=gold", "clang++-22 -fuse-ld=lld"])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_library_keeps_exceptions_interposition_and_pointer_equality(command, is_late, tmp_path):
    library = stripped(build(tmp_path / "library.so", "library.cpp", f"{command} -O2 -shared -fPIC"))
    linked = "" if is_late else f"-Wl,--no-as-needed {library}"
    host = build(tmp_path / "host", "host.cpp", f"g++ -O2 -rdynamic {linked}")
    expected = behaviour(host, library)
    assert expected[1].endswith(b"exported equal 1 0\n")
    original, profile = shutil.copy(library, tmp_path / "original.so"), tmp_path / "profile"
    hotfold.instrument(original, library, profile)
    assert behaviour(host, library) == expected
    counts = entries(profile, tmp_path / "library.so")
    assert counts["through"] == 2000 and "replaceable" not in counts
    for split in ("cold", "all"):
        settings = hotfold.Settings(split=split, redirect_pointers=True)
        result = hotfold.optimize(original, library, profiles=[profile], settings=settings)
        assert result.executed_covered > 0.99 and result.changes["plt_calls_bypassed"] > 0
        # gold starts the constants at `etext`, which pointers may be compared with.
        assert result.changes["pointers_redirected"] > 0 or "gold" in command
        assert behaviour(host, library) == expected


@pytest.mark.parametrize("has_symbols", [True, False])
def test_cold_parts_move_with_their_function(has_symbols, tour):
    (start, _), (cold, cold_size) = (symbols(tour.program)[name] for name in ("catcher", "catcher.cold"))
    trained = tour if has_symbols else Trained(stripped(tour.program), (), (("6000",),))
    output, _ = trained.optimize(split="none")
    address, size = symbols(output)["catcher" if has_symbols else f"func_{start:x}"]
    origins = {each.original for each in hotfold.original_addresses(output, range(address, address + size))}
    assert start in origins and len(origins.intersection(range(cold, cold + cold_size))) > cold_size / 2


@pytest.mark.parametrize("command", ["gcc -O2", "clang-22 -O2"])
def test_interpreters_keep_their_labels_and_stay_in_moved_code(command, tmp_path):
    trained = Trained(stripped(build(tmp_path / "interpreters", "interpreters.c", command)), (), (("rare",),))
    for split in ("cold", "all"):
        _, result = trained.optimize(split=split)
        assert result.executed_covered > 0.95, result.declined


@pytest.mark.parametrize("command", ["gcc -O2 -no-pie -fno-pie", "clang-22 -O2 -no-pie -fno-pie", "gcc -O0"])
def test_interpreters_whose_handlers_start_in_the_old_code_all_move(command, tmp_path):
    """test_coverage.py compares the share that this costs with the instructions that run."""
    program = build(tmp_path / "interpreters", "interpreters.c", command)
    trained, addresses = Trained(stripped(program), (), (("rare",),)), symbols(program)
    for split in ("cold", "all"):
        output, _ = trained.optimize(split=split)
        for name in ("main", "by_address", "by_offset", "threaded", "by_switch"):
            assert moved_code(output, f"func_{addresses[name][0]:x}")


@pytest.mark.parametrize("command", ["gcc -O2", "gcc -O2 -no-pie -fno-pie"])
@pytest.mark.parametrize("exact", [False, True])
def test_hand_written_code_moves_or_is_declined_with_a_reason(command, exact, tmp_path):
    program = build(tmp_path / "by_hand", ["by_hand.c", "by_hand.s"], command)
    Trained(stripped(program), (), (("more",),), exact).optimize(split="all")
    output, result = Trained(program, (), (("more",),), exact).optimize()
    expected = {
        "constants_inside": "data among its instructions",
        "overlapping": "overlap",
        "reads_counter": "program counter",
        "restartable": "rseq",
        "described_sequence": "rseq",
        "is_read": "reads its bytes",
        "skips_data": "return address",
        "counted_loop": "`loop`",
    }
    for name, words in expected.items():
        assert words in reasons(result)[name]
    moved = {
        name for name, (address, _) in symbols(output).items() if address >= sections(output)[".hotfold.hot"].sh_addr
    }
    assert {"main", "live_state", "loops_early", "after_tiny", "runs_on", "skips_lock"} <= moved
    assert not moved & expected.keys()


def test_symbols_stand_in_for_missing_unwind_tables(tmp_path):
    program = build(tmp_path / "bare", "interpreters.c", "gcc -Os -fno-asynchronous-unwind-tables")
    assert Trained(program, (), (("rare",),)).optimize(split="all")[1].executed_covered > 0.95


@pytest.mark.long
def test_one_enormous_function_is_moved(tmp_path):
    lines = "".join(f"cmp ${number}, %edi; jg 1f; add ${number}, %eax; 1:\n" for number in range(30_000))
    source = f"""
        .globl main; .type main, @function
        main: .cfi_startproc; xor %eax, %eax; imul $9000, %edi; {lines}; and $64, %eax; shr $7, %eax; ret; .cfi_endproc
        .section .note.GNU-stack, "", @progbits
    """
    _, result = Trained(build_text(tmp_path / "long", source, "gcc", ".s"), (), (("a", "b"),)).optimize()
    assert result.taken_branches_after < result.taken_branches_before / 100


def test_skip_and_only_take_names_and_addresses(tour):
    start, _ = symbols(tour.program)["choose"]
    output, result = tour.optimize(skip=["catcher", hex(start + 3)])
    assert reasons(result)["catcher"] == reasons(result)["choose"] == "it was named by --skip"
    assert symbols(output)["choose"][0] == start and result.executed_covered < 0.9
    output, result = tour.optimize(only=["choose"])
    assert result.functions_rewritten == 1 and symbols(output)["choose"][0] > start
    with pytest.raises(hotfold.HotfoldError, match="has no function 'nowhere'"):
        tour.optimize(skip=["nowhere"])


@pytest.mark.long
def test_a_copy_of_the_machines_perl(tmp_path):
    script = '$h{$_ % 977} .= sprintf "%x", $_ for 1..$ARGV[0]; eval { die "x" }; print length join "", values %h'
    perl = shutil.copy("/usr/bin/perl", tmp_path / "perl")
    output, result = Trained(perl, ("-e", script, "9000"), (("-e", 'print "ab12" =~ s/(\\d+)/$1*2/er'),)).optimize()
    assert result.executed_covered > 0.97 and result.size_after < 1.5 * result.size_before
    assert tool(output, "-MList::Util=sum", "-e", "print sum 1..10") == "55"


def test_redirected_pointers_to_member_functions_stay_even(tmp_path):
    members = "".join(
        f"int add{n}(int step) {{ {'asm(STR(nop));' * (n % 2)} return sum += step * {n}; }}" for n in range(9)
    )
    source = f"""
        #define STR(word) #word
        struct Counter {{ int sum = 1; {members} }};
        int (Counter::*table[])(int) = {{ {", ".join(f"&Counter::add{n}" for n in range(9))} }};
        int main() {{ Counter counter; for (auto member : table) __builtin_printf("%d ", (counter.*member)(3)); }}
    """
    _, result = Trained(build_text(tmp_path / "members", source, "g++ -O2", ".cpp")).optimize(redirect_pointers=True)
    assert result.changes["pointers_redirected"] >= 5
