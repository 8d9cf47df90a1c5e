"""What people do with a debugger or a profiler after optimizing."""

import json
import re

import pytest
from debugging import builds
from debugging.builds import gdb, line_of, run


@pytest.fixture(scope="module", params=["gcc -O2 -g", "clang-22 -O2 -g"])
def ledger(request, tmp_path_factory):
    build = builds.optimized(builds.compiled(tmp_path_factory.mktemp("ledger"), request.param))
    assert build.result.changes["calls_inlined"] and build.result.changes["joins_copied"]
    return build


def backtrace(text):
    """Functions and lines, down to `main`."""
    frames = re.findall(r"^#\d+ +(?:0x\w+ in )?(\S+) .* at \S*?([\w.]+:\d+)$", text, re.MULTILINE)
    return frames[: [name for name, _ in frames].index("main") + 1]


def stops(program, place):
    text = gdb(program, [40], f"break {place}", "ignore 1 1000", "run", "info breakpoints")
    return int(re.search(r"already hit (\d+)", text)[1])


@pytest.mark.parametrize("place", ["settle", "quick", "tick", "mix", "/* shared tail */", "/* after the switch */"])
def test_a_breakpoint_is_hit_every_time(ledger, place):
    place = f"ledger.c:{line_of('ledger.c', place)}" if " " in place else place
    assert stops(ledger.optimized, place) >= stops(ledger.original, place) >= 10


def test_a_crash_has_the_same_backtrace(ledger):
    old, new = (gdb(program, [9, -20], "run", "bt", "info symbol $pc") for program in ledger[:2])
    assert "SIGSEGV" in new and ".hotfold." in new
    assert backtrace(new) == backtrace(old)
    assert backtrace(new)[0] == ("rare", f"ledger.c:{line_of('ledger.c', '/* crash */')}")


def test_a_function_that_we_inlined_has_a_frame_and_sees_its_own_units_variables(ledger):
    commands = "break quick", "run", "bt", "info frame", "print calls", "print amount", "up", "print calls"
    old, new = (gdb(program, [9, 1], *commands) for program in ledger[:2])
    assert "inlined into frame" in new and "inlined into frame" not in old
    assert backtrace(new) == backtrace(old)
    assert re.findall(r"\$\d = .*", new) == re.findall(r"\$\d = .*", old) == ["$1 = 1000", "$2 = 1", "$3 = 1"]


def test_no_value_at_entry_is_claimed_where_tail_calls_came_between(ledger):
    text = gdb(ledger.optimized, [1, -3], "break count_down if depth == 0", "run", "bt 1", "info symbol $pc")
    assert "count_down (depth=0" in text or "count_down (depth=depth@entry=0" in text
    assert ".hotfold." in text and "depth@entry=2" not in text


@pytest.mark.parametrize("inline", [True, False])
def test_methods_and_templates_are_found_by_their_qualified_names(inline, tmp_path):
    build = builds.optimized(builds.compiled(tmp_path, "g++ -O2 -g"), inline=inline)
    commands = ["break geometry::Square::area", "run", "continue", "continue", "print this->side", "print measured"]
    commands += ["info symbol $pc", "delete", "break geometry::clamp<int>", "continue", "print limit", "bt"]
    text = gdb(build.optimized, [9, 3], *commands)
    assert ".hotfold.hot" in text
    assert re.search(r"\$1 = 3\n\$2 = [12]\n(.|\n)*\$3 = 100", text)
    assert [name for name, _ in backtrace(text)] == ["geometry::clamp<int>", "work", "main"]


def test_perf_names_moved_functions_and_their_lines(ledger, tmp_path):
    data, environment = tmp_path / "perf.data", {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    run("perf", "record", "-e", "cpu-clock:u", "-c", 100000, "-o", data, ledger.optimized, 3000000, env=environment)
    text = run("perf", "report", "-i", data, "--stdio", "--dsos", "new", "--sort", "sym,srcline", env=environment)
    rows = re.findall(r"^ +([\d.]+)% +\[\.\] (\S+) +(\S+)", text, re.MULTILINE)
    known = [float(share) for share, _, place in rows if re.fullmatch(r"(ledger|leaves)\.c:\d+", place)]
    assert sum(known) > 0.9 * sum(float(share) for share, _, _ in rows) > 50
    assert {"work", "classify"} <= {name for _, name, _ in rows}


def test_address_maps_a_crash_in_a_stripped_output_back(ledger, tmp_path, cli):
    run("strip", ledger.optimized, "-o", tmp_path / "stripped")
    text = gdb(tmp_path / "stripped", [9, -20], "run", "print/x $pc", "info proc mappings")
    crash = int(re.search(r"\$1 = (\w+)", text)[1], 16) - int(
        re.search(r"(0x\w+) .*/stripped", text.partition("objfile")[2])[1], 16
    )
    original = cli("address", tmp_path / "stripped", hex(crash)).stdout.split()[0]
    assert f"ledger.c:{line_of('ledger.c', '/* crash */')}" in run("addr2line", "-e", ledger.original, original)
    moved, old = json.loads(cli("address", ledger.optimized, f"{crash:x}", original, "--json").stdout)["addresses"]
    assert (moved["moved"], moved["function"], moved["original"]) == (True, "rare", int(original, 16))
    assert (old["moved"], old["original"]) == (False, int(original, 16))
    assert "subtract" in cli("address", ledger.optimized, "0x555555555000", status=1).stderr
    assert "not written by hotfold" in cli("address", ledger.original, original, status=1).stderr
    cli("address", ledger.optimized, "main", status=2)


def test_a_breakpoint_on_a_template_that_the_compiler_inlined_is_hit(tmp_path):
    build = builds.optimized(builds.compiled(tmp_path, "clang++-22 -O2 -g"))
    for name in ("std::max_element<int*>", "geometry::Tally::add"):
        assert stops(build.optimized, name) >= stops(build.original, name) >= 40
    assert "int sum;" in gdb(build.optimized, [1], "break work", "run", "ptype geometry::Tally")
