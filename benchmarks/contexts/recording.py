"""What `hotfold context record` costs beside callgrind, and how close its instructions are to callgrind's.

Every timed run starts with an empty recording, and so pays for building its tree.
"""

import argparse
import pickle
import re
import subprocess
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "binary"))

from harness import heading, row
from sources import SOURCE_SUBJECTS
from subjects import BUILD, ENVIRONMENT, SUBJECTS

from hotfold.binary.program import Program
from hotfold.binary.program.selection import Selection
from hotfold.binary.recording.recording_copy import Destination, recording_copy
from hotfold.call_paths import read_call_paths
from hotfold.calltree.recording_layout import DEFAULT_LIMIT_BYTES, empty_recording
from hotfold.measure.launch import Launch
from hotfold.measure.ratio import ratio
from hotfold.measure.timing import cpu_name, interleaved, one_by_one
from hotfold.support.progress import silent

NAMES = ("duktape", "lua-source", "sqlite-source", "cc1plus")
PASSES, RUN = 5, b"hotfold!"


class Bench:
    def __init__(self, name):
        self.subject = next(each for each in (*SOURCE_SUBJECTS, *SUBJECTS) if each.name == name)
        self.folder = BUILD / name / "paths"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.original, self.copy, self.recording = self.subject.build()[1], self.folder / "copy", self.folder / "run"

    def command(self, program, passes=1):
        words = list(map(str, self.subject.command("judge", program)))
        return [*words[:-1], str(passes)] if self.subject in SOURCE_SUBJECTS else words

    def build(self):
        started, program = time.monotonic(), Program.open(self.original)
        copy = recording_copy(program, Destination(str(self.recording), RUN, 0), Selection(), silent)
        self.copy.write_bytes(copy.data)
        self.copy.chmod(0o755)
        (self.folder / "names").write_bytes(pickle.dumps(copy.file))
        print(f"{self.subject.name}: the copy took {time.monotonic() - started:.0f} s, {len(copy.declined)} declined")

    def empty(self):
        start, size = empty_recording([pickle.loads((self.folder / "names").read_bytes())], RUN, DEFAULT_LIMIT_BYTES)
        self.recording.unlink(missing_ok=True)
        with self.recording.open("wb") as stream:
            stream.write(start)
            stream.truncate(size)

    def count(self):
        """One pass under each tool."""
        self.empty()
        report = self.folder / "callgrind.out"
        options = ["-q", "--tool=callgrind", "--compress-strings=no", f"--callgrind-out-file={report}"]
        commands = [self.command(self.original), ["valgrind", *options, *self.command(self.original)]]
        plain, under, _ = one_by_one([Launch(each, ENVIRONMENT) for each in (*commands, self.command(self.copy))])
        theirs, ours = own_instructions(report, self.original), read_call_paths(self.recording, most=1)
        self.empty()
        subprocess.run(self.command(self.copy), env=ENVIRONMENT, stdout=subprocess.DEVNULL, check=True)
        again = read_call_paths(self.recording, most=1).instructions
        counts = (f"{ours.instructions:,}", f"{again - ours.instructions:+,}", f"{ours.instructions / theirs:.4f}")
        size = f"{ours.left_out + 1:,}; {self.recording.stat().st_blocks / 2048:.0f} MiB"
        row(
            [self.subject.name, *counts, size, f"{ours.over_limit:.2%}", f"{under.cpu_seconds / plain.cpu_seconds:.0f}"]
        )

    def time(self, rounds):
        launches = [
            Launch(self.command(each, PASSES), ENVIRONMENT) for each in (self.original, self.original, self.copy)
        ]
        results = []
        for _ in range(rounds):
            self.empty()
            runs = interleaved(launches)
            if {(each.status, each.output_digest) for each in runs} != {(0, runs[0].output_digest)}:
                sys.exit(f"{self.copy} failed, or printed something else than the original")
            results.append([each.seconds for each in runs])
        plain, again, recorded = zip(*results, strict=True)
        row([self.subject.name, ratio(recorded, plain), ratio(again, plain)])


def own_instructions(report, program):
    """Those of the file itself. The line after `calls=` repeats the cost of a call."""
    total, is_own, is_call = 0, False, False
    for line in report.read_text().splitlines():
        if line.startswith("ob="):
            is_own = line[3:] == str(program)
        elif is_own and not is_call and re.match(r"[\d+*-]", line):
            total += int(line.split()[1])
        is_call = line.startswith("calls=")
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subject", action="append", choices=NAMES)
    parser.add_argument("--step", action="append", choices=("build", "count", "time"), help="default: all")
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()
    steps, benches = options.step or ("build", "count", "time"), list(map(Bench, options.subject or NAMES))
    print(cpu_name())
    for bench in benches if "build" in steps else ():
        bench.build()
    if "count" in steps:
        heading("", "instructions", "again", "over callgrind's", "paths", "over the limit", "callgrind's slowdown")
        for bench in benches:
            bench.count()
    if "time" in steps:
        heading("", "slowdown", "the input against itself")
        for bench in benches:
            bench.time(options.rounds)


if __name__ == "__main__":
    main()
