"""Whatever a tool says of moved code, it says of the original at the same point."""

import re

import pytest
from debugging import builds
from elftools.elf.elffile import ELFFile

from hotfold.binary.arch.x86.instructions import LANDING_MARK as ENDBR64
from hotfold.binary.formats.elf.reader import ElfFile

BUILDS = {
    "gcc -O2 -gdwarf-5": {},
    "gcc -O2 -gdwarf-4 -gz -no-pie -fcf-protection": {"split": "all"},
    "gcc -O2 -g -flto -gno-column-info": {"tune": "skylake"},
    "gcc -O0 -g": {},
    "clang-22 -O2 -gdwarf-5 -fuse-ld=lld -gz -ffunction-sections": {"split": "randomN"},
    "clang-22 -O2 -gdwarf-4": {},
    "g++ -O2 -g": {},
    "clang++-22 -O2 -g": {},
}
# A variable that is not set yet holds what was on the stack: half a return address, or what the trace put there.
CODE_ADDRESS = re.compile(r"\b14316\d{5}\b|\b4[12]\d{5}\b|\d\.\d+e-310")
UNSET = re.compile(r"1515870810|5a5a5a5a|1\.78\d+e\+127")
OLD_VERSIONS = [
    pytest.param(compiler, marks=pytest.mark.long)
    for compiler in ("gcc -O2 -gdwarf-2", "g++ -O2 -gdwarf-3", "clang-22 -O2 -gdwarf-3", "gcc -O2 -gdwarf-2 -flto")
]


@pytest.fixture(scope="module", params=[*BUILDS, *OLD_VERSIONS])
def build(request, tmp_path_factory):
    original = builds.compiled(tmp_path_factory.mktemp("build"), request.param)
    build = builds.optimized(original, **BUILDS.get(request.param, {}))
    assert build.result.notes == []
    # At -O0, each case of a switch starts in the old code although its function moves.
    assert build.result.declined == [] if "-O0" in request.param else build.result.executed_covered > 0.99
    return build


def shown(frames):
    """By the function, its depth among those of its name, and the variable."""
    names = [name for name, _ in frames]
    return {
        (name, names[position:].count(name), variable): value and CODE_ADDRESS.sub("code", value)
        for position, (name, variables) in enumerate(frames)
        for variable, value in variables.items()
    }


def disagreements(ours, theirs):
    return {
        key: (value, theirs[key])
        for key, value in ours.items()
        if value is not None and theirs.get(key) not in (None, value) and not UNSET.search(theirs[key])
    }


def test_gdb_shows_the_originals_values_at_every_instruction(build):
    old, new = builds.trace(build.original, 7, -4, marks_unset=True), builds.trace(build.optimized, 7, -4)
    origins, visits = builds.moved_instructions(build.optimized), {}
    for position, (address, stack, frames) in enumerate(old):
        # A jump that we added comes after its origin has run.
        later = (step for step in old[position + 1 :] if step[1] >= stack or step[2][0][0] == frames[0][0])
        after = next(later, None)
        visits.setdefault(address, []).append((shown(frames), shown(after[2]) if after else {}))
    kept = known = 0
    for address, _, frames in new:
        ours = shown(frames)
        candidates = visits.get(origins.get(address, address), [])
        if not candidates:
            continue
        differences = [
            (min((disagreements(ours, each) for each in pair if each), key=len), pair[0]) for pair in candidates
        ]
        difference, theirs = min(differences, key=lambda pair: len(pair[0]))
        assert not difference, f"at {address:#x}"
        known += sum(value is not None for value in theirs.values())
        kept += sum(value is not None and ours.get(key) is not None for key, value in theirs.items())
    assert sum(address in origins for address, _, _ in new) > 0.8 * len(new) > 200
    assert kept > 0.85 * known


@pytest.mark.parametrize("tool", ["addr2line", "llvm-addr2line-22"])
def test_every_moved_instruction_has_its_origins_lines_and_inlined_frames(build, tool):
    origins = builds.moved_instructions(build.optimized)
    new = builds.inline_stacks(tool, build.optimized, origins)
    for position, address in enumerate(origins):
        if address % 256 == 255:  # Once it has indexed a unit of many ranges, addr2line 2.40 loses these addresses.
            (new[position],) = builds.inline_stacks(tool, build.optimized, [address])
    old = builds.inline_stacks("llvm-addr2line-22", build.original, origins.values())
    assert len(new) == len(origins) > 50
    skip = tool == "addr2line"  # Unless it finds a linkage name, it calls the innermost function by the symbol.
    # Where we inlined, the caller's frames follow.
    for address, ours, theirs in zip(origins, new, old, strict=True):
        assert ours[skip : len(theirs)] == theirs[skip:] or theirs[1] == "??:0", f"at {address:#x}"
    assert any(len(ours) > len(theirs) for ours, theirs in zip(new, old, strict=True)) == bool(
        build.result.changes.get("calls_inlined")
    )


def test_no_line_points_into_an_instruction_that_we_wrote(build):
    """A debugger would write its trap there."""
    file, starts = ElfFile.open(build.optimized), builds.moved_instructions(build.optimized)
    before, first_moved = ElfFile.open(build.original), min(starts)
    text = builds.run("llvm-dwarfdump-22", "--debug-line", build.optimized)
    rows = {int(found, 16) for found in re.findall(r"^0x([0-9a-f]{16}) (?!.*end_sequence)", text, re.MULTILINE)}
    assert len(rows & starts.keys()) > 30
    assert {row for row in rows if row >= first_moved} <= starts.keys()
    with build.original.open("rb") as stream:
        symbols = ELFFile(stream).get_section_by_name(".symtab").iter_symbols()
        entries = [each["st_value"] for each in symbols if each["st_info"]["type"] == "STT_FUNC"]
    entries = [entry + 4 * (before.read(entry, 4) == ENDBR64) for entry in entries]
    patches = [entry for entry in entries if file.read(entry, 5) != before.read(entry, 5)]
    assert patches and not rows & {patch + skip for patch in patches for skip in range(1, 5)}


def test_a_breakpoint_on_any_line_that_the_original_stops_at_is_hit(build):
    source, first = ("shapes.cpp", -75) if b"geometry" in build.original.read_bytes() else ("ledger.c", -4)
    old, new = (builds.lines_hit(program, source, 24, first) for program in build[:2])
    assert len(old) > 10
    assert old - new == set()
