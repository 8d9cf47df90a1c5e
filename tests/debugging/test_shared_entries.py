"""Entries that units share: in type units, or in the file that dwz makes for several programs."""

import shutil

import pytest
from debugging import builds
from debugging.builds import gdb, line_of, run

import hotfold
from hotfold.binary.formats.elf.reader import ElfFile


def test_gdb_reads_an_output_with_more_type_units_than_others(tmp_path):
    build = builds.optimized(builds.compiled(tmp_path, "g++ -O2 -gdwarf-4 -fdebug-types-section"))
    assert run("readelf", "--debug-dump=info", "--dwarf-depth=1", build.original).count("DW_TAG_type_unit") > 9
    run("debugedit", "-b", tmp_path, "-d", "/usr/src/debug", build.optimized)
    assert bytes(tmp_path) + b"\0" not in build.optimized.read_bytes()
    before, after = (gdb(each, [9], "tbreak work", "run", "bt", "info symbol $pc") for each in build[:2])
    assert ".hotfold.hot" in after
    for text in (before, after):
        assert [line for line in text.splitlines() if line.startswith("#1 ") and "shapes.cpp:" in line]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return builds.compiled(tmp_path_factory.mktemp("plain"), "gcc -O2 -g")


def optimized_to(output, plain, folder, *dwz_flags):
    for name in ("old", "sibling"):
        shutil.copy(plain, folder / name)
    run("dwz", "--relative", "-m", "shared", *dwz_flags, "old", "sibling", cwd=folder)
    output.parent.mkdir(exist_ok=True)
    return hotfold.optimize(folder / "old", output, ["{}", "5000", "-3"]).notes


@pytest.mark.parametrize("name", ["new", "fast/new"])
def test_a_relative_link_changes_only_if_it_would_lead_nowhere(plain, tmp_path, name):
    notes = optimized_to(tmp_path / name, plain, tmp_path)
    text = gdb(tmp_path / name, [9, -20], "run", "bt", "info symbol $pc")
    assert ".hotfold." in text and f"ledger.c:{line_of('ledger.c', '/* crash */')}" in text
    file = ElfFile.open(tmp_path / name)
    assert file.contents(file.section(".gnu_debugaltlink")).startswith(b"shared\0") == (name == "new") == (not notes)


def test_the_standard_form_of_that_link(plain, tmp_path):
    """gdb 13 does not read it. binutils does."""
    notes = optimized_to(new := tmp_path / "fast/new", plain, tmp_path, "--dwarf-5")
    file = ElfFile.open(new)
    assert file.contents(file.section(".debug_sup"))[3:].startswith(bytes(tmp_path.resolve() / "shared") + b"\0")
    assert len(notes) == 1
    moved = builds.moved_instructions(new)
    lines = run("eu-addr2line", "-e", new, *map(hex, moved))
    assert lines.count("ledger.c:") > len(moved) / 2
