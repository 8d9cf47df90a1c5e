"""`bench`: whether one build of a program is faster than another."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from hotfold.errors import HotfoldError
from hotfold.files import Paths, StrPath, path_list, read_input
from hotfold.measure.check_files import CheckFiles, check_files_at, not_written
from hotfold.measure.launch import Launch, standing_in
from hotfold.measure.placeholder import command_words
from hotfold.measure.ratio import ratio
from hotfold.measure.stage import Stage, stage_for, synchronize
from hotfold.measure.timing import Method, Run, interleaved, one_by_one, rounds_of
from hotfold.progress import Progress, silent

Mode = Literal["auto", "interleaved", "elapsed"]
Match = Literal["same", "differ", "vary"]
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
    outputs: Match
    """Whether standard output matched. It is `vary` if the first program does not even match itself."""
    mode: Mode
    rounds: int
    files: dict[str, Match] = field(default_factory=dict)
    """The same for each check file."""


def bench(
    first: StrPath,
    second: StrPath,
    command: Sequence[StrPath],
    *,
    rounds: int = 10,
    mode: Mode = "auto",
    check_files: Paths = (),
    progress: Progress = silent,
) -> Comparison:
    """Time `command` with each program in the place of `{}`, or else bound over the path of `first`.

    `check_files` are files that it writes. They are compared, as standard output is.
    """
    if rounds < 2:
        raise HotfoldError("An interval needs at least two rounds.")
    for program in (first, second):
        if not os.path.isfile(program):
            raise HotfoldError(f"Cannot read {program}: no such file.")
    command, names, data = command_words(command), [first, second, first], read_input(first, _MAX_PROGRAM_BYTES)
    with ExitStack() as stack:
        files = stack.enter_context(check_files_at(path_list(check_files), names))
        stages: list[Stage] = []

        def staged(contents: bytes) -> Stage:
            stage = stack.enter_context(stage_for(first, data))
            stack.enter_context(stage.holding(contents))
            stages.append(stage)
            return stage

        launches = [standing_in(program, first, command) for program in (first, second)]
        if launches[0].overlay:  # The command may write to that path, or compare its time with other files'.
            launches = [staged(each).launch(command) for each in (data, read_input(second, _MAX_PROGRAM_BYTES))]
        matches = _compare_files(launches, names, files) if files.names else {}
        again = staged(data)  # A copy, since two runs of one file would warm the caches for each other.
        launches.append(again.launch(command))
        results, mode = time_programs(launches, names, stages, rounds, mode, files, False, progress)
    if not again.was_opened:
        raise HotfoldError(f"The command never ran {first}; put {{}} where it names the program.")
    times = [[run.seconds for run in column] for column in zip(*results, strict=True)]
    speedup, noise = ratio(times[0], times[1]), ratio(times[0], times[2]).value
    # A difference that the program also shows against itself is no difference.
    measurable = not speedup.low <= 1 <= speedup.high and abs(speedup.value - 1) > 2 * abs(noise - 1)
    return Comparison(*speedup, noise, measurable, compare_outputs(results), mode, rounds, matches)


def _compare_files(launches: Sequence[Launch], names: Sequence[StrPath], files: CheckFiles) -> dict[str, Match]:
    """In runs of their own: the first program, the second, and the first again."""
    found = []
    for launch, name in zip([*launches, launches[0]], names, strict=True):
        files.reset()
        runs = one_by_one([launch])
        found.append(files.digests(launch.own_path))
        _check_statuses([name], runs, 0, "check the command")
    first, second, again = found
    for name in files.names:
        if first[name] is None or again[name] is None:
            raise not_written(name, names[0])
    return {
        name: "vary"
        if second[name] and first[name] != again[name]
        else "same"
        if first[name] == second[name]
        else "differ"
        for name in files.names
    }


def time_programs(
    launches: Sequence[Launch],
    names: Sequence[StrPath],
    stages: Sequence[Stage],
    rounds: int,
    mode: Mode,
    files: CheckFiles | None,
    ignore_failure: bool,
    progress: Progress,
) -> tuple[list[list[Run]], Mode]:
    """Each round's runs, and the mode that was used. The last launch is of the first program again, to show the noise.

    With `ignore_failure`, runs may fail as the first one does.
    """

    def run(method: Method, batch: Sequence[Launch]) -> list[Run]:
        if files:
            files.reset()
        runs = method(batch)
        synchronize(stages)
        return runs

    def in_turn(batch: Sequence[Launch]) -> list[Run]:
        return [run(one_by_one, [launch])[0] for launch in batch]

    progress("Warming up", 0, 1)
    warm_up = in_turn(launches[:-1])
    status = warm_up[0].status if ignore_failure else 0
    _check_statuses(names, warm_up, status, "check the command")
    if mode == "auto":
        busy_cores = max(each.cpu_seconds / each.seconds for each in warm_up)
        may_overlap = not (files and files.names)  # They would write the same files.
        mode = "interleaved" if may_overlap and _ONE_BUSY_CORE[0] <= busy_cores <= _ONE_BUSY_CORE[1] else "elapsed"
    results = []
    for runs in rounds_of(launches, rounds, partial(run, interleaved) if mode == "interleaved" else in_turn):
        _check_statuses(names, runs, status, "if runs cannot overlap, use --mode elapsed")
        results.append(runs)
        progress("Timing", len(results), rounds)
    return results, mode


def _check_statuses(programs: Sequence[StrPath], runs: Sequence[Run], expected: int, advice: str) -> None:
    for program, run in zip(programs, runs, strict=False):
        if run.status != expected:
            said = f" ({run.last_error_line!r})" if run.last_error_line else ""
            raise HotfoldError(f"The run with {program} failed with status {run.status}{said}; {advice}.")


def compare_outputs(results: list[list[Run]]) -> Match:
    expected = {run.output_digest for first, _, again in results for run in (first, again)}
    if len(expected) > 1:
        return "vary"
    return "same" if {second.output_digest for _, second, _ in results} == expected else "differ"
