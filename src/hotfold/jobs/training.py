"""`instrument` and `record`."""

import os
import signal
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from hotfold.binary.instrument import counting_copy
from hotfold.binary.program import Program
from hotfold.binary.results import Instrumented, Recorded, declined_functions
from hotfold.binary.selection import Selection
from hotfold.errors import HotfoldError
from hotfold.files import StrPath, check_output, scratch_folder, write_output
from hotfold.jobs.outputs import write_program
from hotfold.measure.launch import Launch, check_command, standing_in, write_stand_in
from hotfold.profile.counts import Profile
from hotfold.profile.storage import encode_profile, read_profile, stored_code_id
from hotfold.progress import TRAINING, Progress, silent

Functions = Iterable[str | int]
_MAX_PATH_BYTES = 4095
_GRACE_SECONDS = 5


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
    write_program(output, copy.data, binary)
    return Instrumented(copy.functions, copy.counters, declined_functions(program, copy.declined), str(counts))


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
    """
    check_output(output, [binary])
    program = Program.open(binary)
    training = train(program, command, Selection.named(program, skip, only), exact, stdout, progress)
    write_output(output, encode_profile(training.profile))
    if training.was_interrupted:
        raise KeyboardInterrupt
    return Recorded(len(training.profile.entries()), declined_functions(program, training.declined), training.status)


class Training(NamedTuple):
    profile: Profile
    declined: dict[int, str]
    status: int
    was_interrupted: bool


def train(
    program: Program,
    command: Sequence[StrPath],
    selection: Selection,
    exact: bool,
    stdout: IO[Any] | None,
    progress: Progress,
) -> Training:
    binary = program.file.path
    check_command(command)
    with scratch_folder() as scratch:
        counts = scratch / "counts"
        copy = counting_copy(program, counts, selection, exact, progress)
        stand_in, declined = write_stand_in(copy.data, binary, scratch / "root"), copy.declined
        del copy
        environment = {name: value for name, value in os.environ.items() if name != "HOTFOLD_PROFILE"}
        progress(TRAINING, 0, 1)
        status, was_interrupted = _run(replace(standing_in(stand_in, binary, command), environment=environment), stdout)
        profile = read_profile(counts) if counts.exists() else None
    if profile is None or not profile.total:
        if was_interrupted:
            raise KeyboardInterrupt
        raise HotfoldError(
            f"The training command (status {status}) never ran {binary}, or none of the functions that are counted; "
            "put {} where it names the program."
        )
    return Training(profile, declined, status, was_interrupted)


def _run(launch: Launch, stdout: IO[Any] | None) -> tuple[int, bool]:
    child = launch.start(None, stdout, None, own_group=False)
    try:
        return child.wait(), False
    except KeyboardInterrupt:
        child.send_signal(signal.SIGINT)
        try:
            child.wait(_GRACE_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            child.kill()
        return child.wait(), True
