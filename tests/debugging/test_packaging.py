"""What distributions do with debug data after the link: rewrite its paths, compress it and move it to another file."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from debugging import builds
from debugging.builds import PROGRAMS, gdb, line_of, run
from elftools.elf.elffile import ELFFile
from rewriting import sections

SOURCES = "/usr/src/debug/ledger-1.0"


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def versions(path):
    """For each unit, its own and that of its line table."""
    with open(path, "rb") as stream:
        dwarf = ELFFile(stream).get_dwarf_info()
        return [(unit["version"], dwarf.line_program_for_CU(unit)["version"]) for unit in dwarf.iter_CUs()]


def quietly(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, ""), command


def built_in(folder, compiler, *flags_of_other):
    """One unit is named by its whole path. The other is compiled in a folder of its own, and inlined into the first."""
    shutil.copytree(PROGRAMS, folder)
    (folder / "sub").mkdir()
    run(*compiler.split(), *flags_of_other, "-c", "../leaves.c", cwd=folder / "sub")
    run(*compiler.split(), folder / "ledger.c", "sub/leaves.o", "-o", "old", cwd=folder)
    return builds.optimized(folder / "old")


def check_debugging(program):
    assert ".debug_info" not in sections(program)
    stop = f"leaves.c:{line_of('leaves.c', 'in quick')}"
    commands = f"tbreak {stop}", "run", "bt", "continue", "bt", "info symbol $pc"
    text = gdb(program, [9, -20], *commands).replace("first@entry=", "")
    assert re.search(rf"^#0 +quick .*leaves\.c:\d+\n#1 .*work .* at {SOURCES}/ledger\.c:\d+", text, re.MULTILINE)
    assert f"{SOURCES}/ledger.c:{line_of('ledger.c', '/* crash */')}" in text
    assert "first=-20" in text and ".hotfold." in text


@pytest.mark.parametrize(
    "compiler",
    [
        "gcc -O2 -gdwarf-2",
        long("gcc -O2 -gdwarf-3"),
        "gcc -O2 -gdwarf-4",
        "gcc -O2 -gdwarf-5",
        long("gcc -O2 -g3 -flto"),
        long("gcc -O2 -g -no-pie -fuse-ld=gold"),
        long("gcc -O2 -g -static"),
        long("gcc -O2 -g -fno-asynchronous-unwind-tables"),
        long("clang-22 -O2 -gdwarf-4 -fuse-ld=lld"),
    ],
)
def test_debugedit_dwz_and_eu_strip(tmp_path, compiler):
    folder = tmp_path / "builddir"
    old, new, result = built_in(folder, compiler)
    assert result.functions_rewritten > 5 and b"builddir" in new.read_bytes()
    before, after = versions(old), versions(new)
    assert len(after) > len(before) and set(after) == set(before)
    assert {name for name in sections(new) if name.startswith(".debug")} <= {*sections(old), ".debug_ranges"}
    for program in (old, new):
        quietly("debugedit", "-i", "-b", folder, "-d", SOURCES, "-l", f"{program}.list", program)
    assert b"builddir" not in new.read_bytes()
    old_list, new_list = (set(each.with_suffix(".list").read_text().split("\0")) for each in (old, new))
    assert "leaves.c" in new_list == old_list
    size = sections(new)[".debug_info"].sh_size
    quietly("dwz", new)
    assert sections(new)[".debug_info"].sh_size < size
    quietly("eu-strip", "-f", f"{new}.debug", new)
    quietly("readelf", "--debug-dump=info,line,ranges,loc,aranges,no-follow-links", f"{new}.debug")
    assert run(new, 99) == run(old, 99)
    check_debugging(new)


@pytest.mark.long
@pytest.mark.parametrize(("caller", "callee"), [(2, 5), (5, 2), (3, 4)])
def test_code_that_is_inlined_from_a_unit_of_another_version(tmp_path, caller, callee):
    old, new, result = built_in(tmp_path / "builddir", f"gcc -O2 -gdwarf-{caller}", f"-gdwarf-{callee}")
    assert result.changes["calls_inlined"] and sorted(versions(new)) == sorted(versions(old) * 2)
    quietly("debugedit", "-b", new.parent, "-d", SOURCES, new)
    assert b"builddir" not in new.read_bytes()
    quietly("dwz", new)
    quietly("eu-strip", "-f", f"{new}.debug", new)
    check_debugging(new)


def test_fedoras_whole_script(tmp_path):
    """With a second program, so that dwz makes a shared file."""
    folder, root = tmp_path / "builddir", tmp_path / "root"
    build = built_in(folder, "gcc -O2 -g")
    root.mkdir()
    for program in build[:2]:
        shutil.copy(program, root)
    builds.find_debuginfo(root, folder, "-m", "-i", "--run-dwz", "--unique-debug-src-base", os.path.basename(SOURCES))
    (debug_file,) = root.glob("usr/lib/debug/new*.debug")
    assert {".gnu_debugaltlink", ".gdb_index"} <= sections(debug_file).keys()
    assert b"builddir" not in debug_file.read_bytes() and (root / SOURCES[1:] / "leaves.c").exists()
    assert builds.crash_stack(root / "new") == ["rare", "settle", "work", "main"]
    check_debugging(Path(shutil.copy(root / "new", debug_file.parent)))


@pytest.mark.parametrize("version", [4, 5])
def test_a_line_table_that_had_to_move_leaves_no_path_behind(tmp_path, version):
    (folder := tmp_path / "builddir").mkdir()
    (folder / "main.s").write_text("\n".join([*builds.TIGHT_ASSEMBLY, ""]))
    run("gcc", f"-gdwarf-{version}", "-Wl,-z,noexecstack", folder / "main.s", "-o", "old", cwd=folder)
    new = builds.optimized(folder / "old").optimized
    quietly("debugedit", "-b", folder, "-d", SOURCES, new)
    quietly("readelf", "--debug-dump=info,line", new)
    assert b"builddir" not in new.read_bytes()
    line = builds.TIGHT_ASSEMBLY.index("1: dec %ecx") + 1
    assert f"{SOURCES}/main.s:{line}" in gdb(new, [], f"break main.s:{line}", "run")
