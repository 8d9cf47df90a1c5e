"""Programs with debug data and their optimized copies, and the tools that read them."""

import json
import os
import re
import shlex
import subprocess
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

import hotfold
from hotfold.binary.arch.x86.instructions import decode
from hotfold.binary.formats.address_map import FILLER, read_map
from hotfold.binary.formats.elf.reader import ElfFile

PROGRAMS = Path(__file__).with_name("programs")
LEDGER, SHAPES = ("ledger.c", "leaves.c"), ("shapes.cpp",)

# The second row moves out of the patch, and the assembler has a shorter way than ours to pass 17 last bytes.
TIGHT_ASSEMBLY = [
    *(".globl main", ".type main, @function", "main: .cfi_startproc", "push %rbx; pop %rbx"),
    *("mov $3, %ecx", "1: dec %ecx", "jnz 1b", f"xor %eax, %eax; {'nop; ' * 14} ret"),
    *(".cfi_endproc", ".size main, .-main"),
]


class Build(NamedTuple):
    original: Path
    optimized: Path
    result: hotfold.Optimized


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def compiled(folder, compiler):
    """Its name is as long as its copy's, so that both runs have their stack at the same address."""
    sources = SHAPES if "++" in compiler else LEDGER
    run(*shlex.split(compiler), *(PROGRAMS / name for name in sources), "-o", "old", cwd=folder)
    return folder / "old"


def optimized(original, debug_file=None, **settings):
    output = original.with_name("new")
    with open(os.devnull, "w") as sink:
        settings = hotfold.Settings(**{"tune": "generic", "tail_duplication": "aggressive", **settings})
        result = hotfold.optimize(
            original, output, ["{}", "5000", "-3"], settings=settings, debug_file=debug_file, stdout=sink
        )
    return Build(original, output, result)


def find_debuginfo(root, build_folder, *flags):
    """What rpm does to the programs under `root`."""
    package = {"NAME": "ledger", "VERSION": "1.0", "RELEASE": "1"}
    settings = {f"RPM_PACKAGE_{key}": value for key, value in package.items()}
    settings |= {"RPM_BUILD_ROOT": str(root), "RPM_BUILD_DIR": str(build_folder.parent), "RPM_ARCH": "x86_64"}
    run("find-debuginfo", *flags, build_folder, env=os.environ | settings)


def gdb(program, arguments, *commands, **options):
    flags = [word for command in commands for word in ("-ex", command)]
    return run("gdb", "-batch", "-nx", "-iex", "set auto-load off", *flags, "--args", program, *arguments, **options)


def trace(program, *arguments, marks_unset=False):
    """For each instruction that `work` runs: its address, the stack pointer, and each frame's name and variables."""
    path, script = program.with_name("trace.json"), Path(__file__).with_name("gdb_trace.py")
    gdb(
        program,
        arguments,
        f"source {script}",
        env={**os.environ, "TRACE": str(path), "MARKS_UNSET": str(int(marks_unset))},
    )
    return json.loads(path.read_text())


def stacks(program):
    """Of the instructions that `work` runs: how many had `moved`, where the backtrace was `wrong`, and its `names`."""
    text = gdb(program, [5], f"source {Path(__file__).with_name('gdb_stacks.py')}")
    return json.loads(text.rpartition("\nresult ")[2])


def crash_stack(program, *flags):
    """The names that eu-stack gives the frames of the ledger's crash, up to `main`."""
    core = program.with_name("core")
    gdb(program, [9, -20], "run", f"generate-core-file {core}")
    text = run("eu-stack", *flags, "--core", core, "-e", program)
    names = [name.partition(".")[0] for name in re.findall(r"^#\d+ +0x\w+ ?(.*)", text, re.MULTILINE)]
    return names[: names.index("main") + 1]


def lines_hit(program, source, *arguments):
    lines = range(1, len((PROGRAMS / source).read_text().splitlines()) + 1)
    stops = [f'dprintf {source}:{line},"hit {line}\\n"' for line in lines]
    return set(map(int, re.findall(r"^hit (\d+)", gdb(program, arguments, *stops, "run"), re.MULTILINE)))


def line_of(source, comment):
    lines = (PROGRAMS / source).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if comment in line)


def moved_instructions(path):
    """The address of each, and that of its origin."""
    file = ElfFile.open(path)
    address_map = read_map(file)
    rows = address_map.rows.tolist()
    addresses = [
        instruction.ip
        for (start, _, kind), (end, _, _) in pairwise(rows)
        if kind != FILLER
        for instruction in decode(file.read(start, end - start), start)
    ]
    return dict(zip(addresses, address_map.original(np.array(addresses)).tolist(), strict=True))


def inline_stacks(tool, program, addresses):
    """For each address, its functions and places, the innermost first."""
    text = run(tool, "-a", "-f", "-i", "-e", program, input="".join(f"{address:#x}\n" for address in addresses))
    stacks = []
    for line in text.splitlines():
        if line.startswith("0x"):
            stacks.append([])
        elif line:
            stacks[-1].append(re.sub(r" \(discriminator .*|\.(cold|warm)(\.\d+)?$", "", line).replace(":?", ":0"))
    return stacks
