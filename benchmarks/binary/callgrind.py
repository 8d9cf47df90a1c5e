"""How often each instruction runs, in one pass of a workload."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from cache import digest, made
from elftools.elf.elffile import ELFFile


class Counts(NamedTuple):
    total: int
    """With the libraries' instructions."""
    by_address: list[tuple[int, int]]
    """The program's own, by the addresses of its file."""
    output_digest: str


def executable_segments(program):
    """The bytes at each address."""
    with program.open("rb") as stream:
        segments = ELFFile(stream).iter_segments("PT_LOAD")
        return {each["p_vaddr"]: each.data() for each in segments if each["p_flags"] & 1}


def _costs(report):
    """The object, address and count of each line, less those that repeat the cost of a call."""
    owner, is_call = None, False
    for line in report.read_text().splitlines():
        if line.startswith("ob="):
            owner = line[3:]
        elif line.startswith("0x") and not is_call:
            address, count = line.split()
            yield owner, int(address, 16), int(count)
        is_call = line.startswith("calls=")


def _load_bias(program, output):
    """From what the dynamic loader printed for LD_SHOW_AUXV: last of all for the program itself."""
    entry = [line for line in output.splitlines() if line.startswith(b"AT_ENTRY:")][-1].split()[1]
    with program.open("rb") as stream:
        return int(entry, 16) - ELFFile(stream)["e_entry"]


def _measure(original, arguments):
    with tempfile.TemporaryDirectory() as scratch:
        # One name and no environment, since their lengths move the stack, and with it the work of string functions.
        program, report = Path(shutil.copy(original, f"{scratch}/program")).resolve(), Path(scratch, "report")
        options = "--dump-instr=yes --dump-line=no --skip-plt=no --compress-pos=no --compress-strings=no"
        valgrind = [shutil.which("valgrind") or "valgrind", "-q", "--tool=callgrind", "--callgrind-out-file=report"]
        command = [*valgrind, *options.split(), "./program", *arguments]
        run = subprocess.run(command, cwd=scratch, env={"LD_SHOW_AUXV": "1"}, stdout=subprocess.PIPE)
        if run.returncode:
            sys.exit(f"{original} failed under callgrind on {arguments[0]}, with status {run.returncode}")
        spans = [range(start, start + len(data)) for start, data in executable_segments(program).items()]
        bias, total, by_address = _load_bias(program, run.stdout), 0, Counter()
        for owner, address, count in _costs(report):
            total += count
            # Callgrind knows a file only by its .text. Other code, such as a rewriter's, has its address in memory.
            if owner == str(program):
                by_address[address] += count
            elif owner == "???" and any(address - bias in span for span in spans):
                by_address[address - bias] += count
        if f"totals: {total}" not in report.read_text().splitlines():
            sys.exit(f"callgrind's counts for {original} do not add up to its total")
    printed = [line for line in run.stdout.splitlines() if not line.startswith(b"AT_")]
    return Counts(total, sorted(by_address.items()), digest(printed))


def counts(subject, program, workload):
    _, *arguments = subject.invocation(program, workload)
    stored = program.with_name("counts") / f"{program.name}.{workload}.json"
    ingredients = [Path(__file__), program, *arguments]
    made(stored, ingredients, lambda: stored.write_text(json.dumps(_measure(program, arguments))))
    return Counts(*json.loads(stored.read_text()))
