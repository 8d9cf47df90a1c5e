"""`instrument` and `record`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from hotfold.binary.instrument.counting_copy import counting_copy
from hotfold.binary.program import Program
from hotfold.binary.program.selection import Functions, Selection
from hotfold.binary.summary.results import Instrumented, Recorded, declined_functions
from hotfold.jobs.counting_runs import CountingRun, training_launch
from hotfold.jobs.outputs import write_program
from hotfold.measure.foreground import run_in_foreground
from hotfold.measure.observer import Observer
from hotfold.measure.placeholder import command_words
from hotfold.measure.stage import stage_for
from hotfold.measure.trials import ending, fatal_signal
from hotfold.profile.counts import Profile
from hotfold.profile.storage import MAX_FILE_BYTES, encode_profile, stored_code_id
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, check_output, read_input, unused_name, write_output
from hotfold.support.progress import TRAINING, Progress, silent

MAY_BE_OUR_FAULT = "hotfold's counting copy may be the cause; `hotfold optimize --check` finds the functions to blame."
_MAX_PATH_BYTES = 4095


def instrument(
    binary: StrPath,
    output: StrPath,
    profile: StrPath,
    *,
    exact: bool = False,
    skip: Functions = (),
    only: Functions = (),
    progress: Progress = silent,
) -> Instrumented:
    """Write a copy of `binary` whose runs add their counts to `profile`. With `exact`, threads lose none."""
    check_output(output, [binary, profile])
    counts = Path(os.path.abspath(profile))
    if counts == Path(os.path.abspath(output)) or len(os.fsencode(counts)) > _MAX_PATH_BYTES:
        raise HotfoldError(f"The counts cannot go to {profile}; choose another path for the profile.")
    program = Program.open(binary)
    # The copy would leave such a file alone, and count nothing.
    if os.path.exists(counts) and counts.stat().st_size and stored_code_id(profile) != program.file.code_id:
        raise HotfoldError(f"{profile} holds the counts of another build or program; remove it, or name another file.")
    copy = counting_copy(program, counts, Selection.named(program, skip, only), exact, progress)
    notes = write_program(output, copy.data, binary)
    return Instrumented(copy.functions, copy.counters, declined_functions(program, copy.declined), str(counts), notes)


def record(
    binary: StrPath,
    output: StrPath,
    command: Sequence[StrPath],
    *,
    exact: bool = False,
    skip: Functions = (),
    only: Functions = (),
    stdout: IO[Any] | None = None,
    progress: Progress = silent,
) -> Recorded:
    """Run `command` on a counting copy of `binary`, and write the counts to `output`, even if the command fails.

    `{}` in the command stands for the copy. Without it, the command alone sees the copy at the path of `binary`.
    The counts of a failed command never replace a file: they then go to `output` with `.failed` added. Ctrl-C
    ends a recording, and a file that was at `output` is then kept with `.previous` added.
    """
    check_output(output, [binary])
    program = Program.open(binary)
    training = train(program, command_words(command), Selection.named(program, skip, only), exact, stdout, progress)
    path, notes = os.fspath(output), training.notes
    if training.status and not training.was_interrupted:
        path = unused_name(f"{path}.failed") if _holds_data(path) else path
        where = "were kept" if path == os.fspath(output) else f"are in {path}, and {output} is as it was"
        blame = f" {MAY_BE_OUR_FAULT}" if fatal_signal(training.status) else ""
        notes = [f"The training command {ending(training.status)}; its counts {where}.{blame}", *notes]
    elif training.was_interrupted and _holds_data(path):
        write_output(unused_name(f"{path}.previous"), read_input(path, MAX_FILE_BYTES))
    write_output(path, encode_profile(training.profile))
    if training.was_interrupted:
        raise KeyboardInterrupt
    declined = declined_functions(program, training.declined)
    return Recorded(len(training.profile.entries()), declined, training.status, path, notes)


def _holds_data(path: str) -> bool:
    return os.path.exists(path) and os.path.getsize(path) > 0


class Training(NamedTuple):
    profile: Profile
    declined: dict[int, str]
    status: int
    was_interrupted: bool
    notes: list[str]


def train(
    program: Program,
    command: Sequence[StrPath],
    selection: Selection,
    exact: bool,
    stdout: IO[Any] | None,
    progress: Progress,
    observer: Observer | None = None,
) -> Training:
    with stage_for(program.file.path, program.file.data) as stage:
        launch = replace(training_launch(stage, command), watcher=observer)
        run = CountingRun(program, stage, selection, exact, progress)
        with stage.holding(run.copy.data, run.mark):
            progress(TRAINING, 0, 1)
            status, was_interrupted = run_in_foreground(launch, stdout)
        if not (profile := run.collect()):
            if was_interrupted:
                raise KeyboardInterrupt
            run.explain_missing_counts(status, MAY_BE_OUR_FAULT)
    return Training(profile, run.copy.declined, status, was_interrupted, run.notes)
