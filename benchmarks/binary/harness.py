"""Time programs side by side, and print tables in Markdown."""

import shutil
import sys

from subjects import ENVIRONMENT

from hotfold.measure.launch import Launch
from hotfold.measure.timing import rounds_of


def time_programs(folder, originals, command, rounds):
    """Each program's seconds in each round. All must succeed, and print the same."""
    # Names of one length give all the same stack, and copies keep two from warming the caches for each other.
    programs = [folder / f"run{number:02}" for number in range(len(originals))]
    for program, original in zip(programs, originals, strict=True):
        program.unlink(missing_ok=True)
        shutil.copy(original, program)
    results = list(rounds_of([Launch(command(program), ENVIRONMENT) for program in programs], rounds))
    for runs in results:
        for original, run in zip(originals, runs, strict=True):
            if run.status or run.output_digest != results[0][0].output_digest:
                sys.exit(f"{original} failed, or printed something else than {originals[0]}: {run}")
    return [[run.seconds for run in column] for column in zip(*results, strict=True)]


def row(cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    row(cells)
    row(["---"] * len(cells))
