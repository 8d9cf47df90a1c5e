"""Damage outputs at random and run each. If it behaves otherwise, the verifier must reject it, and for that damage."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from bisect import bisect_right
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import hotfold
from hotfold.binary.formats.address_map import read_map
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.unwind.eh_frame import read_frames
from hotfold.binary.verify import Verifier
from hotfold.support.parallel import map_in_parallel
from hotfold.support.progress import silent

PROJECT = Path(__file__).resolve().parents[2]
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
TEXT = Path("/usr/include/stdlib.h")
NOBODY = 65534
LIMITED = ["prlimit", "--cpu=1", "--fsize=10000000", "--as=2000000000", "--core=0", "timeout", "-s", "KILL", "5"]
AWK = '{ for (i = 1; i <= NF; i++) n[length($i) % 7] += $i ~ /^_/ } END { for (k = 0; k < 7; k++) printf "%d ", n[k] }'
WRONG = ("accepted", "rejected for another function")
OUTCOMES = ("harmless", "rejected", "unreadable", *WRONG)


class Subject(NamedTuple):
    file: Path
    command: list
    """It reads TEXT as its input. `{}` is the file."""
    unwinds: bool = False


def subjects(folder):
    tour, source = folder / "tour", PROJECT / "tests/binary/programs/tour.cpp"
    subprocess.run(["g++", "-O2", source, "-o", tour], check=True)
    return [
        Subject(Path("/usr/bin/sed"), ["{}", "-E", r"s/([a-z]+) \(/<\1>/g; y/abc/xyz/"]),
        Subject(Path("/usr/bin/gzip"), ["{}", "-9cn"]),
        Subject(Path("/usr/bin/mawk"), ["{}", AWK]),
        Subject(LIBRARIES / "liblzma.so.5", ["env", "LD_PRELOAD={}", "xz", "-1c"]),
        Subject(LIBRARIES / "libgcc_s.so.1", ["env", "LD_PRELOAD={}", tour], unwinds=True),
        Subject(tour, ["{}"], unwinds=True),
    ]


def behaviour(subject, data, folder):
    """A damaged program may do anything, so it gets limits, an empty folder and no rights."""
    with tempfile.TemporaryDirectory(dir=folder) as own, tempfile.TemporaryFile() as output, TEXT.open() as text:
        os.chmod(own, 0o755)
        copy = Path(own, subject.file.name)
        copy.write_bytes(data)
        copy.chmod(0o755)
        words = [*LIMITED, *(str(word).replace("{}", str(copy)) for word in subject.command)]
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        status = subprocess.run(words, stdin=text, stdout=output, stderr=subprocess.DEVNULL, cwd=own, **user).returncode
        output.seek(0)
        return status, output.read()


def regions(old, new):
    """For each kind of damage, the ranges of addresses that it may hit."""

    def sections(*names):
        return [range(each.address, each.end) for each in new.sections if each.name in names and each.size]

    frames = read_frames(new)
    first_moved = frames.address + min(frame.offset for frame in frames.frames if frame.start >= old.image_end)
    entries = [entry for _, entry, _ in read_map(new).entries.tolist()]
    patches = [range(each, each + 5) for each in entries if old.read(each, 5) != new.read(each, 5)]
    return {
        "code": sections(".hotfold.hot"),
        "patches": patches,
        "tables": sections(".hotfold.tables"),
        "unwind data": [
            range(first_moved, new.section(".eh_frame").end),
            *sections(".eh_frame_hdr", ".hotfold.except"),
        ],
        "relocations": sections(".rela.dyn", ".rela.plt"),
        "symbols": sections(".dynsym", ".gnu.hash"),
    }


class Mutants:
    def __init__(self, subject, folder):
        output, settings = folder / f"{subject.file.name}.fast", hotfold.Settings(redirect_pointers=True)
        training = ["sh", "-c", f'"$@" < {TEXT} > /dev/null', "sh", *subject.command]
        counting, profile = folder / "counting", folder / f"{subject.file.name}.prof"
        hotfold.instrument(subject.file, counting, profile)
        subprocess.run([str(word).replace("{}", str(counting)) for word in training], check=True)
        hotfold.optimize(subject.file, output, profiles=[profile], settings=settings)
        self.old, self.new, self.name = ElfFile.open(subject.file), ElfFile.open(output), subject.file.name
        self._behaviour = partial(behaviour, subject, folder=folder)
        self._expected = self._behaviour(self.old.data)
        assert self._expected[0] == 0 and self._expected[1] and self._behaviour(self.new.data) == self._expected
        self._regions = {kind: ranges for kind, ranges in regions(self.old, self.new).items() if ranges}
        self._kinds = [kind for kind in self._regions if kind != "unwind data"] + ["code"] * 2
        self._kinds += ["unwind data"] * 4 * subject.unwinds
        self._functions = sorted({(new, function) for new, _, function in read_map(self.new).entries.tolist()})

    def outcome(self, seed):
        """The kind of damage, what came of it, and how to repeat it."""
        generator = random.Random(f"{self.name} {seed}")
        kind = generator.choice(self._kinds)
        address = generator.choice(generator.choice(self._regions[kind]))
        mask = generator.choice([1 << generator.randrange(8), generator.randrange(1, 256)])
        data = bytearray(self.new.data)
        data[self.new.file_offset(address)] ^= mask
        result = "harmless" if self._behaviour(data) == self._expected else self._verdict(bytes(data), kind, address)
        return kind, result, f"{self.name}, seed {seed}: {address:#x} ^= {mask:#x}"

    def _around(self, address):
        """Its function and the next, whose code may start a little before its first entry."""
        position = bisect_right(self._functions, (address, 1 << 32))
        return [function for _, function in self._functions[max(position - 1, 0) : position + 1]]

    def _inliners(self, functions):
        """Those that hold code of these. A callee's stubs for late calls are checked with its callers."""
        starts = [0, *sorted({function for _, function in self._functions})]
        rows = read_map(self.new).rows.tolist()
        return {self._around(new)[0] for new, old, _ in rows if starts[bisect_right(starts, old) - 1] in functions}

    def _verdict(self, data, kind, address):
        try:
            failures = Verifier(self.old, ElfFile("mutant", data)).failures()
        except hotfold.HotfoldError:
            return "unreadable"
        if not failures:
            return "accepted"
        blamed, suspects = {each.function for each in failures}, set(self._around(address))
        is_blamed = kind != "code" or blamed & suspects or blamed & self._inliners(suspects)
        return "rejected" if is_blamed else "rejected for another function"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="for each program")
    seeds, results = range(parser.parse_args().seeds), []
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for subject in subjects(Path(folder)):
            results += map_in_parallel(Mutants(subject, Path(folder)).outcome, seeds, "", silent, batch=5)
    counts = Counter(row[:2] for row in results)
    print("| damage to |", " | ".join(OUTCOMES), "|")
    for kind in sorted({kind for kind, _ in counts}):
        print(f"| {kind} |", " | ".join(str(counts[kind, outcome]) for outcome in OUTCOMES), "|")
    wrong = [f"{result}: {kind} of {recipe}" for kind, result, recipe in results if result in WRONG]
    print(*wrong, sep="\n")
    return not wrong


if __name__ == "__main__":
    sys.exit(not main())
