"""valgrind's reports on moved code."""

import re

import pytest
from debugging.builds import gdb, run
from rewriting import behaviour, build_text, sections

import hotfold

OVERRUN = """
#include <stdlib.h>
__attribute__((noinline)) void mark(volatile char *bytes, int count) {
  if (count > 8)
    bytes[count] = 1;
  bytes[0] = 2;
}
"""
MAIN = "#include <stdlib.h>\nint main(int count, char **words) {\n  mark(malloc(9), count + 7);\n  return 0;\n}\n"


def frames(program, **options):
    report = behaviour("valgrind", "-q", program, "overrun", **options)[2].decode()
    return re.findall(r"(?:at|by) 0x\w+: (\w+)\S* \((.*)\)", report)[:2]


@pytest.mark.parametrize("command", ["gcc -O2 -g", "clang-22 -O2 -gdwarf-4 -no-pie -fuse-ld=lld"])
def test_it_gives_lines_for_hot_and_cold_code(command, tmp_path):
    program, output = build_text(tmp_path / "marks", OVERRUN + MAIN, command), tmp_path / "new"
    hotfold.optimize(program, output, ["{}"], settings=hotfold.Settings(inline=False))
    assert ".hotfold.cold" in sections(output)
    assert frames(output) == frames(program)
    assert [(name, place.split("/")[-1]) for name, place in frames(output)] == [
        ("mark", "marks.c:5"),
        ("main", "marks.c:10"),
    ]
    for step in ("objcopy", "eu-strip -g -f marks.debug"):
        assert behaviour(*step.split(), output, cwd=tmp_path) == (0, b"", b"")
        assert frames(output) == frames(program)


def test_a_library_has_lines_in_valgrind_and_gdb(tmp_path):
    library = build_text(tmp_path / "libmarks.so", OVERRUN, "gcc -O2 -g -shared -fPIC")
    host = build_text(tmp_path / "host", "void mark(char *, int);\n" + MAIN, f"gcc -L{tmp_path} -lmarks")
    (tmp_path / "new").mkdir()
    hotfold.optimize(library, tmp_path / "new" / library.name, ["env", f"LD_LIBRARY_PATH={tmp_path}", host])
    environment = {"LD_LIBRARY_PATH": str(tmp_path / "new"), "PATH": "/usr/bin:/bin"}
    assert frames(host, env=environment)[0] == ("mark", "libmarks.c:5")
    commands = "set breakpoint pending on", "break libmarks.c:5", "run", "info symbol $pc"
    assert re.search(r"count=9\) at \S+:5\n.*\.hotfold\.cold", gdb(host, ["overrun"], *commands, env=environment), re.S)
    run("gcc", host.with_suffix(".c"), f"-L{tmp_path}/new", "-lmarks", "-Wl,--fatal-warnings", "-o", host)


def test_a_program_that_may_read_its_text_section_keeps_it(tmp_path):
    source = 'const char *wanted = ".text";' + OVERRUN + MAIN
    program = build_text(tmp_path / "marks", source, "gcc -O2 -g")
    result = hotfold.optimize(program, tmp_path / "new", ["{}"])
    assert sections(tmp_path / "new")[".text"].sh_addr == sections(program)[".text"].sh_addr
    assert any("valgrind" in note for note in result.notes)
