"""The runs of the user's command. All get the same input and check files, and are held to the original's results."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from hotfold.binary.summary.results import Check
from hotfold.jobs.app.subjects import Subject
from hotfold.jobs.blame import culprits
from hotfold.measure.launch import Launch
from hotfold.measure.sampling import Sampler, TimeShares
from hotfold.measure.staging import write_stand_in
from hotfold.measure.stand_ins import Chosen, OneAmong, StandIn, StandIns
from hotfold.measure.tracing.traps import EntryTraps
from hotfold.measure.trials import STATUS, Outcome, Trials, ending, trials_of
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath
from hotfold.support.progress import Progress, silent

_TRAPPED_SLOWDOWN = 200
_STDOUT, _STDERR = 1, 2


class Runs:
    """Call `survey`, then `repeat_original`, and then the rest."""

    def __init__(self, trials: Trials[Chosen], ignore_failure: bool, progress: Progress) -> None:
        self._trials, self._ignore_failure, self._progress = trials, ignore_failure, progress
        self._all: list[Trials[Any]] = [trials]
        self.stand_ins = StandIns([], trials.stage.folder, False)

    @property
    def seconds(self) -> float:
        return self._trials.expected.seconds

    def survey(self, stdout: IO[Any] | None) -> TimeShares:
        """Only this run's output is shown."""
        self._progress("Finding where the time goes", 0, 1)
        sampler = Sampler()
        trials = self._variant(replace(self._trials.launch, watcher=sampler))
        outcome = trials.run_original((_STDOUT if stdout is None else stdout, _STDERR))
        self._require_success(outcome, " while it was traced" if sampler.method == "ptrace" else "")
        return sampler.result()

    def repeat_original(self, subjects: Sequence[Subject], are_scratch: bool) -> set[str]:
        """The files that the command ran again."""
        self._progress("Running it again", 0, 1)
        self.stand_ins = StandIns([each.place for each in subjects], self.stand_ins.folder, are_scratch)
        trials = self._trials = self._variant(replace(self._trials.launch, covers=self.stand_ins.covers))
        self._require_success(trials.run_original(), " when it was run a second time, on copies of its files")
        if trials.varying:  # The sampling or the copies may be the cause, rather than the command.
            trials.forget_first_run()
            self._require_success(trials.run_original(), " when it was run a third time")
        trials.require_something_to_compare()
        return self.stand_ins.opened

    def entered(self, offsets: Sequence[tuple[Subject, Sequence[int]]]) -> Mapping[str, set[int]] | None:
        """Which of these places the command reaches. None if it does not run as usual with breakpoints."""
        self._progress("Finding the functions that run", 0, 1)
        traps = EntryTraps()
        for subject, places in offsets:
            data = traps.arm(subject.path, self.stand_ins.slots[subject.path], subject.original.read_bytes(), places)
            write_stand_in(subject.copy, data, subject.original)
        trials = self._variant(replace(self._trials.launch, watcher=traps))
        outcome = trials.run_copy({subject.path: StandIn(subject.copy) for subject, _ in offsets}, _TRAPPED_SLOWDOWN)
        try:
            return traps.result() if not outcome.was_cut_off and outcome.status == trials.expected.status else None
        except HotfoldError:
            return None

    def offenders(self, chosen: Chosen, slowdown: float, step: str, reset: Callable[[], None]) -> list[str]:
        """The files whose stand-ins make the command behave differently. The last run is of all others, and passes."""

        def fails_with(paths: Sequence[str]) -> bool:
            self._progress(step, 0, 1)
            reset()
            return bool(
                self._trials.difference(self._trials.run_copy({each: chosen[each] for each in paths}, slowdown))
            )

        found: list[str] = []
        while (rest := [path for path in chosen if path not in found]) and fails_with(rest):
            if not self._trials.original_varies_more():
                culprit = next(culprits(rest, lambda held: fails_with([path for path in rest if path not in held])))
                # A clock that ticked during the search would have put the blame on any file.
                found += [] if self._trials.original_varies_more() else [culprit]
        return found

    def trials_of_one(self, path: str, others: Chosen) -> Trials[bytes]:
        trials = self._trials.restaged(OneAmong(self.stand_ins, path, others), self._trials.launch, self._progress)
        self._all.append(trials)
        return trials

    def report(self, blamed: list[str]) -> Check:
        trials = self._trials
        only_status = STATUS in trials.compared and trials.compares_only_status
        return Check(trials.compared, trials.varying, only_status, sum(each.runs for each in self._all), blamed)

    def _variant(self, launch: Launch) -> Trials[Chosen]:
        self._all.append(trials := self._trials.restaged(self.stand_ins, launch, silent))
        return trials

    def _require_success(self, outcome: Outcome, when: str) -> None:
        if outcome.status and not self._ignore_failure:
            raise HotfoldError(
                f"The command {ending(outcome.status)}{when}, so nothing was written; "
                "mend it, or pass --ignore-failure."
            )


@contextmanager
def runs_of(
    command: Sequence[StrPath], check_files: Sequence[StrPath], folder: Path, ignore_failure: bool, progress: Progress
) -> Iterator[Runs]:
    environment = {name: value for name, value in os.environ.items() if name != "HOTFOLD_PROFILE"}
    launch = Launch([os.fspath(word) for word in command], environment)
    with trials_of(StandIns([], folder, False), launch, check_files, [], silent) as trials:
        yield Runs(trials, ignore_failure, progress)
