"""USDT probes and uprobes."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from debugging import builds

import hotfold
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.program import Program
from hotfold.profile.counts import CALLED, Profile, edges_of
from hotfold.profile.storage import encode_profile


def probes(path):
    """As readelf sees them: each one's address, name and arguments."""
    found = re.findall(r"Name: (\S+)\s+Location: (\w+),.*\s+Arguments:(.*)", builds.run("readelf", "-n", path))
    return [(int(address, 16), name, arguments) for name, address, arguments in found]


def check_entries(original, optimized):
    """Returns how many were added."""
    old, new = probes(original), probes(optimized)
    described = {}
    for address, *description in old:
        described.setdefault(address, []).append(description)
    copies = [
        (address, *description)
        for address, origin in builds.moved_instructions(optimized).items()
        for description in described.get(origin, ())
        if ElfFile.open(optimized).read(address, 1) == b"\x90"
    ]
    assert Counter(new) == Counter(old + copies)
    return len(copies)


@pytest.mark.parametrize("split", ["cold", "all"])
def test_each_probe_fires_as_often_and_with_the_same_arguments(tmp_path, split):
    builds.run("gcc", "-O2", builds.PROGRAMS / "probes.c", "-o", tmp_path / "old")
    build = builds.optimized(tmp_path / "old", split=split)
    names = {name for _, name, _ in probes(build.original)}
    script = tmp_path / "script"
    script.write_text(
        "".join(
            f'break -probe-stap {name}\ncommands\nsilent\nprintf "={name} %d\\n", $_probe_arg0\nc\nend\n'
            for name in names
        )
    )
    old, new = (
        re.findall("^=.*", builds.gdb(program, [8], f"source {script}", "run"), re.MULTILINE) for program in build[:2]
    )
    assert len(old) == 8 * 3 and new == old
    assert check_entries(*build[:2]) >= 3


def test_catch_throw_stops_in_an_optimized_libstdcxx(tmp_path):
    library = Path(builds.run("g++", "-print-file-name=libstdc++.so.6").strip()).resolve()
    program = builds.compiled(tmp_path, "g++ -O2 -g")
    (tmp_path / "lib").mkdir()
    copy, profile = tmp_path / "lib/libstdc++.so.6", tmp_path / "profile"
    hotfold.instrument(library, copy, profile, only=["__cxa_throw", "__cxa_begin_catch"])
    builds.run(program, 3, -71, env={"LD_LIBRARY_PATH": str(copy.parent)})
    assert hotfold.optimize(library, copy, profiles=[profile]).functions_rewritten == 2
    assert check_entries(library, copy) == 2
    commands = f"set env LD_LIBRARY_PATH {copy.parent}", "catch throw", "run", "info symbol $pc", "p $_exception", "bt"
    text = builds.gdb(program, [3, -71], *commands)
    assert "exception thrown" in text and ".hotfold.hot" in text and "$1 = 100" in text
    assert f"shapes.cpp:{builds.line_of('shapes.cpp', '// throw')}" in text


def test_all_of_postgresqls_probes_follow_their_code(tmp_path):
    original = Path(shutil.copy("/usr/lib/postgresql/15/bin/postgres", tmp_path))
    program, old = Program.open(original), probes(original)
    parts = [program.part_at(address) for address, _, _ in old]
    rows = [(CALLED, part.start, 1000) for part in parts if program.is_function(part)]
    (tmp_path / "profile").write_bytes(encode_profile(Profile(program.file.code_id, edges_of(rows))))
    hotfold.optimize(original, tmp_path / "new", profiles=[tmp_path / "profile"])
    assert check_entries(original, tmp_path / "new") >= 0.9 * len(old) > 50


def test_the_address_that_the_docs_give_for_a_uprobe_sees_every_call(tmp_path):
    """A breakpoint is the same trap as a uprobe, and needs no privileges."""
    build = builds.optimized(builds.compiled(tmp_path, "gcc -O2 -no-pie"))
    page = (Path(__file__).parents[2] / "docs/debugging.md").read_text()
    command = re.search(r"^address=.*", page, re.MULTILINE)[0].replace("app.fast", "new").replace("parse", "classify")
    address = builds.run("sh", "-c", f"{command}; echo $address", cwd=tmp_path).strip()
    text = builds.gdb(build.optimized, [40], f"break *{address}", "ignore 1 99", "run", "info breakpoints")
    assert "already hit 40 times" in text
