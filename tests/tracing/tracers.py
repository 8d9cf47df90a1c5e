"""Run a program under a tracer, and count the calls that it reports."""

import re
from collections import Counter
from pathlib import Path

from rewriting import build, build_text, tool

HERE = Path(__file__).parent
CALLS = HERE / "calls.c"
SECOND_SEGMENT = "SECTIONS { .second ALIGN(4096) : { *(.second) } } INSERT AFTER .bss;"


def with_second_segment(output, source, command):
    (script := output.with_suffix(".ld")).write_text(SECOND_SEGMENT)
    build_text(output, source, f"{command} -Wl,-T,{script}")
    assert tool("readelf", "-lW", output).count(" R E ") == 2
    return output


def ltrace_calls(program, *arguments, options=()):
    log = program.with_name("ltrace.log")
    tool("ltrace", "-o", log, *options, program, *arguments)
    return Counter(re.findall(r"^(?:\S+->)?(\w+)\(", log.read_text(), re.MULTILINE))


def uftrace_calls(program, *arguments, options=()):
    """The program must also print what it prints alone."""
    data = program.with_name("uftrace.data")
    output = tool("uftrace", "record", "--no-sched", "-d", data, *options, program, *arguments, cwd=program.parent)
    assert output == tool(program, *arguments, cwd=program.parent)
    rows = re.findall(r"^ *(\d+) +(\S+)$", tool("uftrace", "report", "-d", data, "-f", "call"), re.MULTILINE)
    return Counter({name: int(count) for count, name in rows})


def uprobe_hits(program, offsets, *arguments):
    """For each file offset."""
    if not (counter := program.with_name("uprobes")).exists():
        build(counter, HERE / "uprobes.c")
    return list(map(int, tool(counter, program, *offsets, "--", program, *arguments).split()))
