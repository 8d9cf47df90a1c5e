"""Names in `.gnu_debugdata`, as Fedora's own script leaves them."""

import lzma
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from debugging import builds
from debugging.builds import gdb, run
from fit import tools
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import reasons, sections, symbols

import hotfold
from hotfold.binary.formats.elf.debug_file import DebugFile
from hotfold.binary.formats.elf.format import SYMBOL
from hotfold.binary.formats.elf.mini_debug import open_mini_debug
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.split_debug import debug_part

CRASH = ["rare", "settle", "work", "main"]


def packaged(folder, compiler):
    """The program, and its debug file, which is in no place where tools look. Only `settle` is exported."""
    (root := folder / "root").mkdir()
    program = builds.compiled(root, f"{compiler} -Wl,--export-dynamic-symbol=settle")
    builds.find_debuginfo(root, folder, "-m")
    (debug_file,) = root.glob("usr/lib/debug/old*.debug")
    run("objcopy", "--strip-symbol=settle", mini := unpacked(program))  # This version of the script lists exports too.
    return with_section(program, lzma.compress(mini.read_bytes()), folder / "old"), debug_file


@pytest.fixture(scope="module")
def fedora(tmp_path_factory):
    program, debug_file = packaged(tmp_path_factory.mktemp("fedora"), "gcc -O2 -g")
    assert {".gnu_debugdata"} == {".gnu_debugdata", ".symtab"} & sections(program).keys()
    hotfold.record(program, program.with_name("profile"), ["{}", "5000"], stdout=subprocess.DEVNULL)
    return builds.optimized(program), debug_file


def unpacked(program):
    file = ElfFile.open(program)
    (path := program.with_name(f"{program.name}.mini")).write_bytes(
        lzma.decompress(file.contents(file.section(".gnu_debugdata")))
    )
    return path


def with_section(program, data, copy):
    copy.with_name("section").write_bytes(data)
    run("objcopy", "-R.gnu_debugdata", f"--add-section=.gnu_debugdata={copy.with_name('section')}", program, copy)
    return copy


def check_names(program):
    text = gdb(program, [9, -20], "run", "bt", "info symbol $pc")
    assert re.findall(r"^#\d+ +(?:0x\w+ in )?(\w+|\?\?)", text, re.MULTILINE) == CRASH and ".hotfold." in text
    assert builds.crash_stack(program) == CRASH


def test_debuggers_name_moved_frames_also_after_strip(fedora, tmp_path):
    build, _ = fedora
    check_names(build.optimized)
    run("strip", build.optimized, "-o", tmp_path / "new")
    assert ".symtab" not in sections(tmp_path / "new")
    check_names(tmp_path / "new")
    old, new = symbols(unpacked(build.original)), symbols(unpacked(build.optimized))
    assert "settle" not in old and old.keys() | {"settle"} <= new.keys()
    assert run("readelf", "-aW", unpacked(build.optimized)) and "func_" not in "".join(new)
    (found,) = hotfold.original_addresses(tmp_path / "new", new["work"][0])
    assert (found.original, found.function) == (old["work"][0], "work")


@pytest.mark.parametrize("flags", ["", "-fcf-protection"])
def test_a_breakpoint_stops_once_for_each_call(fedora, tmp_path, flags):
    build = builds.optimized(packaged(tmp_path, f"gcc -O2 -g {flags}")[0]) if flags else fedora[0]
    stops = [f'dprintf {name},"hit {name}\\n"' for name in ("main", "work")]
    assert re.findall(r"^hit (\w+)", gdb(build.optimized, [9], *stops, "run"), re.MULTILINE) == ["main", "work"]


def test_a_traceable_output_keeps_the_plain_names_on_its_old_entries(fedora, tmp_path, cli):
    old = fedora[0].original
    cli("optimize", old, "-o", tmp_path / "new", "--profile", old.with_name("profile"), "--traceable")
    names = symbols(unpacked(tmp_path / "new"))
    assert names["work"] == symbols(unpacked(old))["work"] < names["work.hot"]


def test_perf_names_moved_code(fedora, tmp_path):
    data = tools.sampled(tmp_path / "perf.data", fedora[0].optimized, 2_000_000)
    names = set(run("perf", "script", "-i", data, "-F", "ip,sym").split()[1::2])
    assert "work" in names and not any(name.startswith("func_") for name in names)


def test_they_name_functions_for_options_and_profiles(fedora, tmp_path):
    program, profile = fedora[0].original, fedora[0].original.with_name("profile")
    assert tools.entries(profile, program)["classify"] == 5000
    result = hotfold.optimize(program, tmp_path / "new", profiles=[profile], skip=["classify"])
    assert "--skip" in reasons(result)["classify"]


def test_they_name_call_paths(fedora, tmp_path, cli):
    cli("context", "record", fedora[0].original, "-o", tmp_path / "paths", "--", "{}", 50)
    assert "classify" in cli("context", "show", tmp_path / "paths").stdout


def test_bolts_names_match_without_their_source_files(tmp_path):
    (root := tmp_path / "root").mkdir()
    whole = shutil.copy(program := tools.compiled(root / "app", "-g", "-fno-inline"), tmp_path / "whole")
    builds.find_debuginfo(root, tmp_path, "-m")
    hotfold.convert_profile(tools.recorded(whole, 1000), whole, fdata := tmp_path / "app.fdata")
    expected = tools.edge_counts(fdata, whole)
    with_files, count = re.subn(r"(\w)/1 ", r"\1/machine.c/1 ", fdata.read_text())
    assert count and tools.edge_counts(fdata, program) == expected
    fdata.write_text(with_files)
    assert tools.edge_counts(fdata, program) == expected


@pytest.mark.parametrize("is_linked", [True, False])
def test_together_with_a_debug_file(fedora, tmp_path, is_linked):
    original, debug_file = shutil.copy(fedora[0].original, tmp_path / "old"), fedora[1]
    if is_linked:
        shutil.copy(debug_file, tmp_path)
    new = builds.optimized(original, None if is_linked else debug_file).optimized
    assert "first=-20" in gdb(new, [9, -20], "run", "bt").replace("first@entry=", "")
    assert ".debug_info" not in sections(unpacked(new))
    if is_linked:
        os.unlink(tmp_path / "new.debug")
    else:
        run("strip", new)
    check_names(new)


def test_debug_data_in_there_stays_in_there(tmp_path):
    whole = builds.compiled(tmp_path, "gcc -O2 -g -fno-asynchronous-unwind-tables")
    run("objcopy", "--only-keep-debug", whole, tmp_path / "debug")
    run("strip", "--strip-debug", whole)
    new = builds.optimized(with_section(whole, lzma.compress((tmp_path / "debug").read_bytes()), whole)).optimized
    assert not any(name.startswith(".debug") for name in sections(new))
    text = gdb(new, [9, -20], "run", "bt", "info symbol $pc")
    assert re.search(r"^#3 .* main \(.*ledger\.c:\d+", text, re.MULTILINE) and ".hotfold." in text


def bomb(_):
    return lzma.compress(bytes(40 << 20), preset=0)


def with_shared_names(data):
    """A table of 1 MiB that spells 4 GiB of names."""
    inner, table = DebugFile("inner", lzma.decompress(data)), np.zeros(1 << 12, SYMBOL)
    return lzma.compress(debug_part(inner, {".symtab": table.tobytes(), ".strtab": b"x" * (1 << 20)}), preset=0)


def of_other_code(_):
    return lzma.compress(ElfFile.open("/bin/true").data, preset=0)


@pytest.mark.parametrize(
    ("spoiled", "cause"),
    [
        (bomb, "expands to more than 32 MiB"),
        (with_shared_names, "expands to more than 32 MiB"),
        (lambda data: data[:-40], "cut short"),
        (lambda data: data[::-1], "does not decompress"),
        (lambda data: lzma.compress(lzma.decompress(data)[:-9]), "no intact debug file"),
        (of_other_code, "describes other code"),
    ],
)
def test_one_that_is_of_no_use_is_kept_and_noted(fedora, tmp_path, spoiled, cause):
    file = ElfFile.open(fedora[0].original)
    data = spoiled(file.contents(file.section(".gnu_debugdata")))
    original = with_section(file.path, data, tmp_path / "old")
    result = hotfold.optimize(original, tmp_path / "new", profiles=[file.path.with_name("profile")])
    new = ElfFile.open(tmp_path / "new")
    assert cause in " ".join(result.notes) and new.contents(new.section(".gnu_debugdata")) == data
    assert run(new.path, 99) == run(original, 99)


@settings(max_examples=int(os.environ.get("HOTFOLD_TEST_SEEDS", "8")))
@given(st.randoms(use_true_random=True))
def test_damage_inside_costs_at_most_the_names(fedora, random):
    program = fedora[0].original
    data = lzma.compress(tools.damaged(unpacked(program).read_bytes(), random), preset=0)
    damaged, output = with_section(program, data, program.with_name("damaged")), program.with_name("out")
    result = hotfold.optimize(damaged, output, profiles=[program.with_name("profile")])
    assert run(output, 99) == run(program, 99)
    assert bool(open_mini_debug(ElfFile.open(output))[0]) != any(".gnu_debugdata" in note for note in result.notes)
