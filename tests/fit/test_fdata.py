"""BOLT's profile format, in both directions."""

import re
import shutil
from collections import Counter

import pytest
from fit import tools
from hypothesis import given, settings
from hypothesis import strategies as st

import hotfold
from hotfold.binary.program import Program
from hotfold.profile.fdata import Fdata, Location, read_fdata


def test_bolts_counts_become_the_edges_that_we_count(machine, counts, bolts_fdata):
    assert tools.overlap(tools.edge_counts(bolts_fdata, machine), tools.edge_counts(counts, machine)) > 0.999
    ours, theirs = tools.entries(counts, machine), tools.entries(bolts_fdata, machine)
    assert all(ours[name] == theirs[name] > 0 for name in ("execute", "scramble", "depth", "halve"))
    assert tools.check_optimized(machine, bolts_fdata).profile_matched > 0.999


FALLS = """
    .globl main; .type main, @function
    main: .cfi_startproc; mov $9, %edi
    1: dec %edi; jz abs@PLT; test $3, %dil; jz 2f; jmp 1b
    2: inc %ecx; jmp 1b
    .cfi_endproc; .size main, .-main
"""


def test_a_fall_into_a_jump_and_a_tail_call_of_a_library_count_though_bolt_names_neither(tmp_path):
    (source := tmp_path / "main.s").write_text(FALLS)
    program = tools.compiled(tmp_path / "app", "-Wl,--emit-relocs,-znoexecstack", source=source)
    records = ["0 [unknown] 0 1 main 0 0 1", "1 main 7 0 [unknown] 0 0 1", "1 main 7 1 main d 0 8"]
    records += ["1 main 11 1 main 15 0 2", "1 main 13 1 main 5 0 6", "1 main 17 1 main 5 0 2"]
    (tmp_path / "bolts").write_text("\n".join(records))
    theirs, ours = (tools.edge_counts(each, program) for each in (tmp_path / "bolts", tools.recorded(program)))
    assert theirs.items() <= ours.items() and sorted(theirs.values()) == [1, 1, 1, 2, 2, 6, 6, 8]


def test_jumps_back_from_a_cold_part_are_no_calls(tmp_path):
    program, fdata = tools.compiled(tmp_path / "split", "-Wl,--emit-relocs"), tmp_path / "bolt.fdata"
    flags = "-instrument", f"-instrumentation-file={fdata}", tools.BOLT_RUNTIME
    tools.run("llvm-bolt-22", program, "-o", tmp_path / "counting", *flags)
    tools.run(tmp_path / "counting", 1000)
    assert "execute.cold" in fdata.read_text()
    assert tools.entries(fdata, program)["execute"] == 1000


@pytest.mark.parametrize("is_stripped", [False, True])
def test_bolt_optimizes_from_ours_with_nothing_stale(machine, counts, bolts_fdata, tmp_path, is_stripped, cli):
    """A stripped file lends its profile to the one that BOLT needs."""
    if is_stripped:
        tools.run("strip", machine, "-o", tmp_path / "stripped")
        counts = tools.recorded(tmp_path / "stripped")
    cli("profile", "convert", counts, "--binary", machine, "-o", tmp_path / "ours.fdata")
    flags = "-o", tmp_path / "bolted", "-reorder-blocks=ext-tsp", "-split-functions", "-dyno-stats"
    theirs, ours = (
        tools.run("llvm-bolt-22", machine, "-data", data, *flags) for data in (bolts_fdata, tmp_path / "ours.fdata")
    )
    assert "stale" not in ours.stdout + ours.stderr and "CFG discontinuity 0.00%" in ours.stdout
    for figure in ("taken conditional branches", "executed instructions", "all function calls"):
        our_count, their_count = (int(re.search(rf"(\d+) : {figure}", each.stdout)[1]) for each in (ours, theirs))
        assert our_count == pytest.approx(their_count, rel=0.001)
    assert tools.run(tmp_path / "bolted").stdout == tools.run(machine).stdout


@pytest.mark.parametrize(
    ("flags", "change"),
    [
        ([], "strip"),
        ([], "strip --strip-symbol=scramble"),
        (["-rdynamic"], "strip"),
        ([], "objcopy --add-symbol=.annobin.start=.text:{scramble},local"),
    ],
)
def test_bolt_knows_each_name_that_we_give_a_function(tmp_path, flags, change):
    program = tools.compiled(tmp_path / "app", "-fno-reorder-blocks-and-partition", *flags)
    profile, opened = tools.recorded(program, 1000), Program.open(program)
    scramble = next(address for address, name in opened.names.items() if name == "scramble")
    tools.run(*change.format(scramble=scramble - opened.file.section(".text").address).split(), program)
    hotfold.convert_profile(profile, program, ours := tmp_path / "ours.fdata")
    shown = tools.run("llvm-bolt-22", program, "-data", ours, "-o", "/dev/null", "-allow-stripped", "-print-cfg").stdout
    found = re.findall(r"Address +: 0x(\w+)(?:(?!Address).)*?Exec Count +: (\d+)", shown, re.DOTALL)
    entries = {each.address: each.entries for each in hotfold.show_profile(profile, program).functions}
    assert {int(address, 16): int(count) for address, count in found} == entries and entries[scramble] == 1000
    # Earlier releases wrote `/1` after the name of a function that has no symbol.
    (tmp_path / "earlier").write_text(re.sub(r"(__BOLT_FDE_FUNCat\w+)", r"\1/1", ours.read_text()))
    assert tools.edge_counts(tmp_path / "earlier", program) == tools.edge_counts(ours, program)


def test_the_sample_form_of_perf2bolt_is_read(machine, rounds, tmp_path):
    data = tools.sampled(tmp_path / "perf.data", machine, rounds)
    tools.run("llvm-bolt-22", "-aggregate-only", "-ba", "-p", data, "-o", tmp_path / "sampled.fdata", machine)
    assert (tmp_path / "sampled.fdata").read_text().startswith("no_lbr")
    assert tools.edge_counts(tmp_path / "sampled.fdata", machine) == tools.edge_counts(data, machine)
    assert tools.check_optimized(machine, tmp_path / "sampled.fdata").profile_matched > 0.99


def test_local_symbols_of_one_name_are_told_apart(tmp_path):
    for name in ("first", "second"):
        body = f"__attribute__((noipa)) static int helper(int x) {{ return x * {len(name)}; }}"
        (tmp_path / f"{name}.c").write_text(f"{body}\nint {name}(int x) {{ return helper(x) + 1; }}")
    (tmp_path / "main.c").write_text("int first(int), second(int); int main() { return first(0) - second(0); }")
    program = tools.compiled(tmp_path / "app", tmp_path / "first.c", tmp_path / "second.c", source=tmp_path / "main.c")
    lines = ["helper/1 0 0 1", "helper/2 0 0 20", "helper/second.c/1 0 0 300", "helper 0 0 4"]
    (tmp_path / "p.fdata").write_text("".join(f"0 [unknown] 0 1 {line}\n" for line in lines))
    shown = hotfold.show_profile(tmp_path / "p.fdata", program)
    assert [each.entries for each in sorted(shown.functions, key=lambda each: each.address)] == [1, 320]
    assert shown.profile_matched == 321 / 325


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff\n" + text.replace("\n", " \n\n"),
        lambda text: text.rstrip(),
        lambda text: "boltedcollection\n" + text + "4 run 10 4 memory/1 8 7\n",
    ],
)
def test_the_way_it_was_saved_changes_nothing(machine, bolts_fdata, tmp_path, change):
    (tmp_path / "saved copy").write_bytes(change(bolts_fdata.read_text()).encode())
    assert tools.edge_counts(tmp_path / "saved copy", machine) == tools.edge_counts(bolts_fdata, machine)


@pytest.mark.parametrize("bad", ["1 run 2", "1 run zz 1 run 4 0 1", "1 run 2 1 run 4 0 -1", "7 run 2 1 run 4 0 1"])
def test_a_bad_line_is_named_by_its_number(bolts_fdata, tmp_path, bad):
    lines = bolts_fdata.read_text().splitlines()
    (tmp_path / "bad.fdata").write_text("\r\n".join([*lines[:5], "", bad, *lines[5:]]))
    with pytest.raises(hotfold.HotfoldError, match=r"bad\.fdata is damaged: line 7 "):
        read_fdata(tmp_path / "bad.fdata")


def test_names_need_symbols_which_a_debug_file_can_lend(machine, bolts_fdata, tmp_path):
    tools.run("strip", shutil.copy(machine, tmp_path / "stripped"))
    with pytest.raises(hotfold.HotfoldError, match="--debug-file"):
        tools.entries(bolts_fdata, tmp_path / "stripped")
    assert tools.entries(bolts_fdata, tmp_path / "stripped", debug_file=machine)["scramble"] == 100000


NAMES = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\n"), min_size=1)
PLACES = st.builds(Location, NAMES, st.integers(0, 1 << 40))
COUNTS = st.integers(1, 1 << 50)


@given(st.dictionaries(st.tuples(PLACES, PLACES), COUNTS, max_size=3), st.dictionaries(PLACES, COUNTS, min_size=1))
def test_any_name_survives_writing_and_reading(tmp_path, branches, samples):
    fdata = Fdata(Counter(branches), Counter({} if branches else samples))
    (tmp_path / "file").write_bytes(fdata.encode())
    assert read_fdata(tmp_path / "file") == fdata


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_damage_gives_an_error_that_names_the_file_or_a_usable_profile(machine, bolts_fdata, tmp_path, random):
    text = bolts_fdata.read_bytes()
    if random.random() < 0.5:
        text = tools.damaged(text, random)
    else:
        numbers = [b"0", b"1", b"2c", b"fffffff", b"9" * 16, b"9" * 18]
        text = re.sub(rb"(?<= )[0-9a-f]+\b", lambda old: random.choice([old[0]] * 100 + numbers), text)
    (tmp_path / "damaged").write_bytes(text)
    try:
        assert 0 < hotfold.optimize(machine, tmp_path / "out", profiles=[tmp_path / "damaged"]).profile_matched <= 1
    except hotfold.HotfoldError as error:
        assert "damaged" in str(error)


@pytest.mark.parametrize("text", ["no_lbr\n1 run 20 {}\n", "0 [unknown] 0 1 run 0 0 {}\n" * 20])
def test_counts_that_would_overflow_are_refused(machine, tmp_path, text):
    (tmp_path / "huge").write_text(text.replace("{}", "9" * 18))
    with pytest.raises(hotfold.HotfoldError, match="huge is damaged"):
        tools.entries(tmp_path / "huge", machine)
