"""`bench`: whether one build of a program is faster than another."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hotfold.errors import HotfoldError
from hotfold.files import StrPath, read_input, scratch_folder
from hotfold.measure.launch import must_be_used, standing_in, write_stand_in
from hotfold.measure.ratio import ratio
from hotfold.measure.timing import Run, interleaved, one_by_one, rounds_of
from hotfold.progress import Progress, silent

Mode = Literal["auto", "interleaved", "elapsed"]
# CPU time over elapsed time of a program that keeps just one core busy.
_ONE_BUSY_CORE = (0.6, 1.2)
_MAX_PROGRAM_BYTES = 8 << 30


@dataclass(frozen=True)
class Comparison:
    speedup: float
    """The first program's time over the second's. `low` and `high` bound it with 95 % confidence."""
    low: float
    high: float
    noise: float
    """The same ratio for the first program against itself."""
    measurable: bool
    outputs: Literal["same", "differ", "vary"]
    """Whether standard output matched. It is `vary` if the first program does not even match itself."""
    mode: Mode
    rounds: int


def bench(
    first: StrPath,
    second: StrPath,
    command: Sequence[StrPath],
    *,
    rounds: int = 10,
    mode: Mode = "auto",
    progress: Progress = silent,
) -> Comparison:
    """Time `command` with each program in the place of `{}`, or else bound over the path of `first`."""
    if rounds < 2:
        raise HotfoldError("An interval needs at least two rounds.")
    for program in (first, second):
        if not os.path.isfile(program):
            raise HotfoldError(f"Cannot read {program}: no such file.")
    with scratch_folder() as scratch:
        # A copy, since two runs of one file would warm the caches for each other.
        again = write_stand_in(read_input(first, _MAX_PROGRAM_BYTES), first, scratch / "again")
        with must_be_used(again, f"The command never ran {first}; put {{}} where it names the program."):
            results, mode = time_programs([first, second, again], first, command, rounds, mode, progress)
    times = [[run.seconds for run in column] for column in zip(*results, strict=True)]
    speedup, noise = ratio(times[0], times[1]), ratio(times[0], times[2]).value
    # A difference that the program also shows against itself is no difference.
    measurable = not speedup.low <= 1 <= speedup.high and abs(speedup.value - 1) > 2 * abs(noise - 1)
    return Comparison(*speedup, noise, measurable, compare_outputs(results), mode, rounds)


def time_programs(
    programs: Sequence[StrPath],
    original: StrPath,
    command: Sequence[StrPath],
    rounds: int,
    mode: Mode,
    progress: Progress,
) -> tuple[list[list[Run]], Mode]:
    """Each round's runs, with each program standing in for `original`; and the mode that was used.

    The last program is the first again, to show the noise.
    """
    launches = [standing_in(program, original, command) for program in programs]
    progress("Warming up", 0, 1)
    warm_up = one_by_one(launches[:-1])
    _check_statuses(programs, warm_up, "check the command")
    if mode == "auto":
        busy_cores = max(run.cpu_seconds / run.seconds for run in warm_up)
        mode = "interleaved" if _ONE_BUSY_CORE[0] <= busy_cores <= _ONE_BUSY_CORE[1] else "elapsed"
    results = []
    for runs in rounds_of(launches, rounds, interleaved if mode == "interleaved" else one_by_one):
        _check_statuses(programs, runs, "if runs cannot overlap, use --mode elapsed")
        results.append(runs)
        progress("Timing", len(results), rounds)
    return results, mode


def _check_statuses(programs: Sequence[StrPath], runs: Sequence[Run], advice: str) -> None:
    for program, run in zip(programs, runs, strict=False):
        if run.status:
            said = f" ({run.last_error_line!r})" if run.last_error_line else ""
            raise HotfoldError(f"The run with {program} failed with status {run.status}{said}; {advice}.")


def compare_outputs(results: list[list[Run]]) -> Literal["same", "differ", "vary"]:
    expected = {run.output_digest for first, _, again in results for run in (first, again)}
    if len(expected) > 1:
        return "vary"
    return "same" if {second.output_digest for _, second, _ in results} == expected else "differ"
