"""Warm up, choose a fair method by what that showed, and run the rounds."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from hotfold.measure.check_files import CheckFiles, not_written
from hotfold.measure.demand import CpuDemand, Idleness
from hotfold.measure.launch import Launch
from hotfold.measure.patience import Patience
from hotfold.measure.processes import Processes
from hotfold.measure.server import Served, Service
from hotfold.measure.shared_input import SharedInput
from hotfold.measure.sides import Sides, listed
from hotfold.measure.timing import Captured, Run, in_order_of_round, interleaved, one_by_one
from hotfold.measure.verdict import batches_of
from hotfold.measure.written_files import WrittenFiles, is_temporary, watching_writes
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath
from hotfold.support.progress import Progress

Mode = Literal["auto", "interleaved", "elapsed"]
_INPUT_SECONDS = 3
_SHORT_SERVER_SECONDS, _SHORT_TICKED_SECONDS = 0.05, 1.0
_STALE_CHECK = (
    "the --ready check still passes after the server has ended, as for a file that it left behind, "
    "so the load may start too soon"
)


@dataclass
class Timings:
    mode: Mode = "auto"
    rounds: list[list[Run]] = field(default_factory=list)
    """For each round, the run of each side."""
    loads: list[list[Run]] = field(default_factory=list)
    """With a server, `rounds` has its CPU times, and this the elapsed times."""
    digests: list[list[dict[str, bytes | None]]] = field(default_factory=list)
    """For each side, the check files after each of its runs."""
    shared_files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _WarmUp(NamedTuple):
    run: Run
    demand: CpuDemand
    written: set[str]


class Rounds:
    def __init__(self, sides: Sides, files: CheckFiles | None, patience: Patience, progress: Progress) -> None:
        self._sides, self._files, self._patience, self._progress = sides, files, patience, progress
        self._launches = sides.launches
        self._timings = Timings(digests=[[] for _ in sides.launches])
        self._status = 0
        if sides.are_traced:
            self._timings.notes.append(
                "This system denies mount namespaces, so every side ran under ptrace. "
                "That slows the start of each process alike, and can understate a gain."
            )

    def of_command(
        self, rounds: int, mode: Mode, stdin: SharedInput | None, may_give_up: bool, ignore_failure: bool = False
    ) -> Timings:
        """With `may_give_up`, a silent pipe counts as ended. With `ignore_failure`, runs may fail as the first does."""
        self._set_input(stdin)
        self._progress("Warming up", 0, 1)
        words = [*self._launches[0].command, *self._sides.paths, *([stdin.path] if stdin else [])]
        with self._sides.fresh_copies(), watching_writes(words) as writes:
            warm_ups = self._warm_up_all(writes, stdin if may_give_up else None, ignore_failure)
            self._timings.shared_files = self._shared_files(warm_ups, writes)
        self._timings.mode = self._choose(mode, warm_ups)
        method = self._together if self._timings.mode == "interleaved" else self._in_turn

        def run_round(number: int) -> None:
            self._timings.rounds.append(in_order_of_round(number, self._launches, method))

        self._run_rounds(rounds, stdin, run_round)
        return self._finished()

    def of_server(self, rounds: int, mode: Mode, service: Service, may_give_up: bool) -> Timings:
        stdin, advice = service.load.stdin, "check the load"

        def on_idle(seconds: float) -> None:
            self._give_up_after(seconds, stdin if may_give_up else None)

        def serve(batch: Sequence[Launch], is_pinned: bool, is_warm_up: bool = False) -> list[Served]:
            results = []
            for launch in batch:
                self._before_run()
                results.append(service.run(launch, self._name(launch), is_pinned, on_idle if is_warm_up else None))
                self._after_run(launch)
                self._require_status(launch, results[-1].load, advice, "load on")
                self._require_check_files(launch)
            return results

        self._progress("Warming up", 0, 1)
        service.require_no_other_server()
        with self._sides.fresh_copies():
            warm_ups = serve(self._launches[:1], False, is_warm_up=True)
            if service.seems_ready():
                advice = _STALE_CHECK
                self._timings.notes.append(f"Let --ready ask the server itself: {_STALE_CHECK}.")
            warm_ups += serve(self._launches[1:-1], False, is_warm_up=True)
        if mode == "auto":
            mode = "elapsed" if any(each.uses_several_cores for each in warm_ups) else "interleaved"
        self._timings.mode = mode

        def run_round(number: int) -> None:
            served = in_order_of_round(number, self._launches, lambda batch: serve(batch, mode == "interleaved"))
            self._timings.rounds.append([each.server for each in served])
            self._timings.loads.append([each.load for each in served])

        self._run_rounds(rounds, stdin, run_round)
        if any(each.is_incomplete for each in warm_ups):
            self._timings.notes.append("The server ignores SIGCHLD, so the time of its children that ended is missing.")
        seconds = warm_ups[0].server.seconds
        if seconds < _SHORT_TICKED_SECONDS and any(each.has_ticks for each in warm_ups):
            self._timings.notes.append(
                "The time of the server's children that ended is known only in steps of 10 ms, which is rough "
                f"beside its {seconds:.3f} s; give it a second of work or more."
            )
        elif seconds < _SHORT_SERVER_SECONDS:
            self._timings.notes.append(f"The load kept the server busy for only {seconds:.3f} s; give it more work.")
        return self._finished()

    def _finished(self) -> Timings:
        self._timings.notes += self._sides.notes()
        return self._timings

    def _run_rounds(self, rounds: int, stdin: SharedInput | None, run: Callable[[int], None]) -> None:
        for batch in batches_of(rounds):
            with self._sides.fresh_copies():
                for number in batch:
                    self._progress("Timing", number, rounds)
                    run(number)
                    if stdin and stdin.went_on():
                        raise HotfoldError(
                            f"Standard input went on after a pause of {_INPUT_SECONDS} s, so the runs got only a part "
                            "of it; pass --stdin - to wait for all of it."
                        )

    def _set_input(self, stdin: SharedInput | None) -> None:
        self._launches = [replace(launch, stdin=stdin) for launch in self._launches]

    def _warm_up_all(self, writes: WrittenFiles, stdin: SharedInput | None, ignore_failure: bool) -> list[_WarmUp]:
        warm_ups = [self._warm_up(self._launches[0], writes, stdin)]
        if stdin and stdin.gave_nothing:  # Some programs, such as rg, read an empty pipe in place of their files.
            self._set_input(None)
            self._timings.digests[0].clear()
            warm_ups = [self._warm_up(self._launches[0], writes, None)]
        self._status = warm_ups[0].run.status if ignore_failure else 0
        self._require_status(self._launches[0], warm_ups[0].run, "check the command")
        self._require_check_files(self._launches[0])
        for launch in self._launches[1:-1]:
            warm_ups.append(self._warm_up(launch, writes, stdin))
            self._require_status(launch, warm_ups[-1].run, "check the command")
        return warm_ups

    def _warm_up(self, launch: Launch, writes: WrittenFiles, stdin: SharedInput | None) -> _WarmUp:
        self._before_run()
        writes.start()
        with ExitStack() as stack:
            process = Captured(launch, stack)
            processes, demand = Processes(process.child.keeper), CpuDemand()
            started, idleness = time.monotonic(), Idleness(processes.cpu_seconds)
            while not process.child.ends_within(demand.pause):
                demand.add(runnable := processes.runnable())
                writes.look(processes.files_open_for_writing())
                idle_seconds = idleness.seconds(bool(runnable))
                self._give_up_after(idle_seconds, stdin)
                self._patience.idle(f"The run with {self._name(launch)}", idle_seconds, processes.only_listens)
                self._waiting(launch, time.monotonic() - started)
            run = process.result()
        self._after_run(launch)
        return _WarmUp(run, demand, writes.written())

    def _give_up_after(self, idle_seconds: float, stdin: SharedInput | None) -> None:
        if idle_seconds > _INPUT_SECONDS and stdin and stdin.give_up():
            self._timings.notes.append(
                f"Standard input is a pipe that was silent for {_INPUT_SECONDS} s while the command waited, "
                "so it was taken to have ended. --stdin - waits for it."
            )

    def _shared_files(self, warm_ups: list[_WarmUp], writes: WrittenFiles) -> list[str]:
        """The files that every run writes. One more run rules out files named by chance, and other programs' writes."""
        first, second = warm_ups[0].written, warm_ups[1].written
        if not (first & second or any(map(os.path.exists, first))):
            return []
        twice = first & self._warm_up(self._launches[-1], writes, None).written
        return sorted(path for path in twice if path in second or not is_temporary(path))

    def _choose(self, mode: Mode, warm_ups: list[_WarmUp]) -> Mode:
        checked = self._files.names if self._files else []
        unchecked = sorted(set(self._timings.shared_files) - set(map(os.path.realpath, checked)))
        if unchecked or (checked and mode == "interleaved"):
            overlaps = mode == "interleaved" and not checked
            effect = "and with --mode interleaved they do so at once" if overlaps else "so they ran one after another"
            advice = " Only what --check-file names is compared." * any(map(os.path.exists, unchecked))
            self._timings.notes.append(f"The runs all write {listed(unchecked or checked)}, {effect}.{advice}")
        if checked or (unchecked and mode == "auto"):
            return "elapsed"
        if mode != "auto":
            return mode
        waits = all(demand.waits(run.cpu_seconds) for run, demand, _ in warm_ups)  # The first may wait for the disk.
        is_parallel = any(demand.uses_several_cores(run.cpu_seconds, run.seconds) for run, demand, _ in warm_ups)
        return "elapsed" if waits or is_parallel else "interleaved"

    def _together(self, batch: Sequence[Launch]) -> list[Run]:
        runs = interleaved(batch, self._waiting)
        self._sides.settle()
        for launch, run in zip(batch, runs, strict=True):
            self._require_status(launch, run, "if runs cannot overlap, use --mode elapsed")
        return runs

    def _in_turn(self, batch: Sequence[Launch]) -> list[Run]:
        runs = []
        for launch in batch:
            self._before_run()
            runs += one_by_one([launch], self._waiting)
            self._after_run(launch)
            self._require_status(launch, runs[-1], "check that the command can be repeated")
            self._require_check_files(launch)
        return runs

    def _before_run(self) -> None:
        if self._files:
            self._files.reset()
            self._sides.settle()

    def _after_run(self, launch: Launch) -> None:
        self._sides.settle()
        if self._files:
            self._timings.digests[self._side(launch)].append(self._files.digests(launch.own_path))

    def _require_check_files(self, launch: Launch) -> None:
        """For the other sides, a missing file is a difference."""
        if self._files and (side := self._side(launch)) in (0, len(self._launches) - 1):
            for name, digest in self._timings.digests[side][-1].items():
                if digest is None:
                    raise not_written(name, self._name(launch))

    def _require_status(self, launch: Launch, run: Run, advice: str, what: str = "run with") -> None:
        if run.status != self._status:
            said = f" ({run.last_error_line!r})" if run.last_error_line else ""
            raise HotfoldError(f"The {what} {self._name(launch)} failed with status {run.status}{said}; {advice}.")

    def _waiting(self, launch: Launch, seconds: float) -> None:
        self._patience.running(f"The run with {self._name(launch)}", seconds)

    def _side(self, launch: Launch) -> int:
        return self._launches.index(launch)

    def _name(self, launch: Launch) -> StrPath:
        return self._sides.names[self._side(launch)]
