"""Code whose unwind rules are in `.debug_frame` alone."""

import shutil
import subprocess

import pytest
from debugging import builds
from debugging.builds import PROGRAMS, run
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import Trained, build_text, reasons

import hotfold
from hotfold.binary.formats.dwarf.frames import decode_frames
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.formats.unwind.eh_frame import read_frames
from hotfold.binary.formats.unwind.writer import NewFrame, with_debug_frames

BARE = "-fno-asynchronous-unwind-tables -fno-unwind-tables"
CRASH = ["rare", "settle", "work", "main"]


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def check_stacks(program):
    found = builds.stacks(program)
    assert found["wrong"] == [] and found["moved"] > 300 and {"work", "classify"} <= set(found["names"])


def check_all_moved(build):
    assert build.result.executed_covered > 0.99 and not build.result.declined


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return builds.optimized(builds.compiled(tmp_path_factory.mktemp("bare"), f"gcc -O2 -g {BARE}"), split="randomN")


def test_the_stack_is_whole_at_every_instruction(bare):
    check_all_moved(bare)
    check_stacks(bare.optimized)
    assert builds.crash_stack(bare.optimized) == CRASH
    assert builds.gdb(bare.optimized, [9, -20], "run", "bt").splitlines()[-1].startswith("#3 ")  # It ends at `main`.


@pytest.mark.parametrize(
    "compiler",
    [
        "clang-22 -O2 -gdwarf-4 -gz -fuse-ld=lld -ffunction-sections -Wl,--gc-sections",
        long("clang-22 -O2 -g -gdwarf64 -fcf-protection"),
        long("clang-22 -O0 -g"),
        long("gcc -O0 -g -no-pie -fuse-ld=gold"),
        long("gcc -Os -gdwarf-2 -fno-dwarf2-cfi-asm"),
        long("gcc -O3 -g -fno-omit-frame-pointer -static"),
    ],
)
def test_other_compilers(tmp_path, compiler):
    build = builds.optimized(builds.compiled(tmp_path, f"{compiler} {BARE}"), tune="skylake")
    assert not any("check" in each.reason for each in build.result.declined)
    check_stacks(build.optimized)


def test_beside_functions_that_are_inlined_and_sunk(tmp_path):
    for source in builds.LEDGER:
        run("gcc", "-O2", "-g", "-c", PROGRAMS / source, *BARE.split() * (source == "leaves.c"), cwd=tmp_path)
    run("gcc", "ledger.o", "leaves.o", "-o", "old", cwd=tmp_path)
    build = builds.optimized(tmp_path / "old")
    check_all_moved(build)
    assert build.result.changes["regions_rewritten"]
    check_stacks(build.optimized)


@pytest.mark.long
def test_a_counting_copy_too(bare, tmp_path):
    hotfold.instrument(bare.original, tmp_path / "counting", tmp_path / "profile")
    check_stacks(tmp_path / "counting")


def test_the_code_and_the_programs_own_unwinder_do_not_depend_on_them(bare, tmp_path):
    run("strip", "--strip-debug", bare.original, "-o", tmp_path / "old")
    old, new, other = map(ElfFile.open, (*bare[:2], builds.optimized(tmp_path / "old", split="randomN").optimized))
    assert new.contents(new.section(".hotfold.hot")) == other.contents(other.section(".hotfold.hot"))
    assert len(read_frames(new).frames) <= len(read_frames(old).frames) + 1  # The copy of `_start`.


@pytest.mark.parametrize(
    "parting",
    [
        "eu-strip -f old.debug old",
        long("eu-strip -g -f old.debug old"),
        long("objcopy --only-keep-debug old d; strip old; objcopy --add-gnu-debuglink=d old"),
        long("eu-strip -g -f old.debug --keep-section=.debug_frame old"),
        "strip -g --keep-section=.debug_frame old",
    ],
)
def test_rules_stay_in_the_file_that_had_them(bare, tmp_path, parting):
    shutil.copy(bare.original, tmp_path)
    run("sh", "-ec", parting, cwd=tmp_path)
    build = builds.optimized(tmp_path / "old")
    check_all_moved(build)
    assert builds.crash_stack(build.optimized) == CRASH
    assert bool(ElfFile.open(build.optimized).section(".debug_frame")) == ("--keep-section" in parting)


def test_the_output_can_be_parted(bare, tmp_path):
    run("eu-strip", "-f", tmp_path / "new.debug", "-o", tmp_path / "new", bare.optimized)
    assert builds.crash_stack(tmp_path / "new") == CRASH


def test_the_verifier_finds_a_wrong_rule(bare, tmp_path):
    file = ElfFile.open(bare.optimized)
    section, old_end = file.section(".debug_frame"), ElfFile.open(bare.original).image_end
    frames = [frame for frame in decode_frames(file.contents(section)) if frame.start >= old_end]
    pushes = [frame for frame in frames if b"\x0e\x10" in frame.instructions]
    assert len(pushes) > 3
    for frame in pushes:
        data = bytearray(file.data)
        data[section.offset + frame.offset + 24 + frame.instructions.index(b"\x0e\x10") + 1] = 0x18
        (tmp_path / "wrong").write_bytes(data)
        with pytest.raises(hotfold.HotfoldError, match=r"unwind state differs by \.debug_frame"):
            hotfold.verify(bare.original, tmp_path / "wrong")


@pytest.mark.parametrize("rule", [".cfi_signal_frame", ".cfi_escape 0x0f, 2, 0x80, 0"])
def test_a_function_stays_if_its_rules_cannot_be_copied(tmp_path, rule):
    source = f"""__attribute__((noipa)) int odd(int x) {{ __asm__("{rule}"); return x * x + 77; }}
    int main(void) {{ int sum = 0; for (int x = 0; x < 999; x++) sum += odd(x); return !sum; }}"""
    _, result = Trained(build_text(tmp_path / "odd", source, f"gcc -O2 -g {BARE}")).optimize()
    assert ".debug_frame" in reasons(result)["odd"] and "main" not in reasons(result)


@pytest.fixture(scope="module")
def profile(bare):
    hotfold.record(bare.original, path := bare.original.with_name("profile"), ["{}", "50"], stdout=subprocess.DEVNULL)
    return path


@settings(max_examples=10)
@given(st.randoms(use_true_random=True))
def test_damage_does_not_reach_the_program(bare, profile, random):
    file = ElfFile.open(bare.original)
    data, section = bytearray(file.data), file.section(".debug_frame")
    for _ in range(random.choice([1, 2, 8])):
        data[section.offset + random.randrange(section.size)] = random.choice([0, 0xFF, random.randrange(256)])
    damaged, output = shutil.copy(bare.original, profile.with_name("damaged")), profile.with_name("out")
    damaged.write_bytes(data)
    result = hotfold.optimize(damaged, output, profiles=[profile])
    assert run(output, 99) == run(bare.original, 99)
    assert bool(ElfFile.open(output).section(".debug_frame")) != any("is damaged" in note for note in result.notes)


@given(st.lists(st.tuples(st.integers(2, 1 << 30), st.integers(1, 1 << 20), st.integers(1, 999)), max_size=5))
def test_entries_read_back(shapes):
    states = [cfi.with_deeper_stack(cfi.ENTRY, 8 * depth) for _, _, depth in shapes]
    frames = [
        NewFrame(*shape[:2], cfi.transition(cfi.ENTRY, state)) for shape, state in zip(shapes, states, strict=True)
    ]
    found = list(decode_frames(with_debug_frames(with_debug_frames(b"", frames[:2]), frames[2:])))
    assert [(each.start, each.end - each.start) for each in found] == [shape[:2] for shape in shapes]
    assert [cfi.rows_of(each).states for each in found] == [[state] for state in states]
