"""`bench`: whether one build of a program is faster than another."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal, TypedDict, Unpack, get_args

from hotfold.measure.check_files import check_files_at
from hotfold.measure.digest import NOTHING
from hotfold.measure.launch import Launch
from hotfold.measure.patience import Patience, Warn
from hotfold.measure.placeholder import PLACEHOLDER, command_words
from hotfold.measure.rounds import Mode, Rounds, Timings
from hotfold.measure.server import READY_SECONDS, Service, shell_words
from hotfold.measure.shared_input import shared_input
from hotfold.measure.sides import Sides, two_programs
from hotfold.measure.trials import OUTPUT, STATUS, file_label
from hotfold.measure.verdict import Match, Speedup, compare_outputs, match_of, speedup_of
from hotfold.support.errors import HotfoldError
from hotfold.support.files import Paths, StrPath, path_list
from hotfold.support.progress import Progress, silent

ROUNDS = 10


class BenchOptions(TypedDict, total=False):
    rounds: int
    mode: Mode
    check_files: Paths
    """Files that the command writes. They are compared, as standard output is."""
    min_speedup: float | None
    stdin: StrPath | None
    """What each run reads. By default that is our own standard input."""
    server: str | None
    """A shell command line. The command is then the load on it."""
    ready: str | None
    """A shell command line that succeeds once the server answers."""
    ready_timeout: float
    timeout: float | None
    progress: Progress
    warn: Warn | None


@dataclass(frozen=True)
class Comparison(Speedup):
    """With a server, the speed-up is that of its CPU time."""

    outputs: Match | Literal["none"]
    """Whether standard output matched. It is `vary` if the first program does not even match itself, and `none` if
    nothing was printed and there is no check file."""
    mode: Mode
    rounds: int
    files: dict[str, Match]
    """The same for each check file."""
    compared: list[str]
    shared_files: list[str]
    """Files that the runs were seen to write, and would have written over each other."""
    min_speedup: float | None
    reached: bool | None
    """Whether there is a measurable gain whose interval starts at `min_speedup` or above."""
    server_cpu: Speedup | None
    load_elapsed: Speedup | None
    notes: list[str]


def bench(first: StrPath, second: StrPath, command: Sequence[StrPath], **options: Unpack[BenchOptions]) -> Comparison:
    """Time `command` with each program in the place of `{}`, or else bound over the path of `first`."""
    for program in (first, second):
        if not os.path.isfile(program):
            raise HotfoldError(f"Cannot read {program}: no such file.")
    return compare(lambda words, stack: two_programs(first, second, words, stack), command, options)


def compare(
    sides_for: Callable[[Sequence[StrPath], ExitStack], Sides], command: Sequence[StrPath], options: BenchOptions
) -> Comparison:
    _check_options(options)
    command, server, source = command_words(command), options.get("server"), options.get("stdin")
    if server and PLACEHOLDER in (command[0], *(options.get("ready") or "").split()[:1]):
        raise HotfoldError("Only --server takes {}; in --ready and the load, name the one client for all sides.")
    rounds, mode = options.get("rounds", ROUNDS), options.get("mode", "auto")
    patience = Patience(options.get("timeout"), options.get("warn"))
    with ExitStack() as stack:
        stdin = stack.enter_context(shared_input(source))
        sides = sides_for(shell_words(server) if server else command, stack)
        inputs = [*sides.paths, *([source] if source else [])]
        files = stack.enter_context(check_files_at(path_list(options.get("check_files", ())), inputs))
        runs = Rounds(sides, files if files.names else None, patience, options.get("progress", silent))
        if server:
            ready = Launch(shell_words(options.get("ready") or ""))
            load = Launch([os.fspath(word) for word in command], stdin=stdin)
            service = Service(ready, load, options.get("ready_timeout", READY_SECONDS), patience)
            timings = runs.of_server(rounds, mode, service, may_give_up=source is None)
        else:
            timings = runs.of_command(rounds, mode, stdin, may_give_up=source is None)
    return comparison_of(timings, files.names, options.get("min_speedup"))


def _check_options(options: BenchOptions) -> None:
    if unknown := options.keys() - BenchOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if options.get("rounds", ROUNDS) < 2:
        raise HotfoldError("An interval needs at least two rounds.")
    if options.get("mode", "auto") not in get_args(Mode):
        raise HotfoldError(f"The mode must be one of {', '.join(get_args(Mode))}.")
    if problem := usage_problem(options):
        raise HotfoldError(problem)


def usage_problem(options: BenchOptions) -> str | None:
    lines = options.get("server"), options.get("ready")
    if lines != (None, None) and not all(line and line.strip() for line in lines):
        return "--server and --ready go together, and each needs a command line."
    numbers = {
        "--min-speedup": options.get("min_speedup"),
        "--timeout": options.get("timeout"),
        "--ready-timeout": options.get("ready_timeout"),
    }
    wrong = [name for name, number in numbers.items() if number is not None and not 0 < number < math.inf]
    return f"{wrong[0]} must be a number above 0." if wrong else None


def comparison_of(timings: Timings, check_files: Sequence[str], min_speedup: float | None) -> Comparison:
    gain, outputs = speedup_of(timings.rounds), compare_outputs(timings.rounds)
    is_silent = all(run.output_digest == NOTHING for runs in timings.rounds for run in runs)
    first, second, again = timings.digests
    files = {
        name: match_of([each[name] for each in (*first, *again)], [each[name] for each in second])
        for name in check_files
    }
    compared = [STATUS, *([] if is_silent or outputs == "vary" else [OUTPUT])]
    return Comparison(
        **vars(gain),
        outputs="none" if is_silent and not files else outputs,
        mode=timings.mode,
        rounds=len(timings.rounds),
        files=files,
        compared=compared + [file_label(name) for name, match in files.items() if match != "vary"],
        shared_files=timings.shared_files,
        min_speedup=min_speedup,
        reached=None if min_speedup is None else gain.measurable and gain.low >= max(min_speedup, 1),
        server_cpu=gain if timings.loads else None,
        load_elapsed=speedup_of(timings.loads) if timings.loads else None,
        notes=timings.notes,
    )
