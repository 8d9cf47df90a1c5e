"""`optimize --check`: hold the counting copy and the result to what the original does on the user's command."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

from hotfold.binary.program import Program
from hotfold.binary.program.selection import Selection
from hotfold.binary.rewrite import Rewritten
from hotfold.binary.summary.results import Check
from hotfold.jobs.blame import culprits
from hotfold.jobs.counting_runs import CountingRun, training_launch
from hotfold.measure.launch import Stream
from hotfold.measure.stage import stage_for
from hotfold.measure.trials import MAX_RUNS, STATUS, OutOfRunsError, Trials, ending, trials_of
from hotfold.profile.counts import Profile
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath
from hotfold.support.progress import Progress

# How many times the original's time a copy may take before it counts as hanging.
RESULT_SLOWDOWN, COUNTING_SLOWDOWN, EXACT_SLOWDOWN = 5, 20, 200
_STDOUT, _STDERR = 1, 2
_NAMED = 5
_UNREACHED = "hotfold's counting copy may be the cause; train with `hotfold record --skip`, and pass --profile."
Built = TypeVar("Built")


class _Attempt(NamedTuple, Generic[Built]):
    built: Built
    moved: list[int]
    """Of those that fail only together, the last is blamed."""
    difference: str | None


class _Counted(NamedTuple):
    run: CountingRun
    profile: Profile | None
    status: int
    difference: str | None
    has_ended_alike: bool


class Checker:
    def __init__(self, program: Program, selection: Selection, trials: Trials[bytes], progress: Progress) -> None:
        self._program, self.trials, self._progress = program, trials, progress
        self.selection = selection
        """The user's, less the functions that were blamed."""
        self.notes: list[str] = []
        self._suspected: list[int] = []

    def learn_original(self, ignore_failure: bool, stdout: Stream) -> None:
        """Only the first run's output is shown."""
        for shown_on in ((_STDOUT if stdout is None else stdout, _STDERR), ()):
            status = self.trials.run_original(shown_on).status
            if status and not ignore_failure:
                when = "" if shown_on else " when it was run a second time"
                raise HotfoldError(
                    f"The command {ending(status)} with {self._program.file.path} itself{when}, so nothing was "
                    "written; mend it, or pass --ignore-failure."
                )
        self.trials.require_something_to_compare()

    def train(self, exact: bool) -> Profile:
        """A copy that behaves differently may have skipped the real work, so functions are blamed until it does not.

        Other output is only noted if every counting copy causes it, as when the command shows the file's size.
        """
        is_output_excused: bool | None = None

        def attempt(selection: Selection) -> _Attempt[_Counted]:
            nonlocal is_output_excused
            tried = self._count(selection, exact)
            if tried.difference and tried.built.has_ended_alike:
                if is_output_excused is None:
                    alone = (Selection(only=frozenset([each])) for each in {tried.moved[0], tried.moved[-1]})
                    is_output_excused = all(self._count(each, exact).difference for each in alone)
                if is_output_excused:
                    return tried._replace(difference=None)
            return tried

        run, profile, status, difference, _ = self._mended(attempt, "counted")
        if not profile:
            run.explain_missing_counts(status, _UNREACHED)
        self.notes += run.notes
        if difference:
            self.notes.append(f"With any counting copy the command {difference}; its counts were used all the same.")
        return profile

    def _count(self, selection: Selection, exact: bool) -> _Attempt[_Counted]:
        run = CountingRun(self._program, self.trials.stage, selection, exact, self._progress)
        outcome = self.trials.run_copy(run.copy.data, EXACT_SLOWDOWN if exact else COUNTING_SLOWDOWN, run.mark)
        profile, difference = run.collect(), self.trials.difference(outcome)
        has_ended_alike = not outcome.was_cut_off and outcome.status == self.trials.expected.status
        starts = (part.start for part in self._program.functions())
        counted = [each for each in starts if each not in run.copy.declined and not selection.reason_against(each)]
        return _Attempt(_Counted(run, profile, outcome.status, difference, has_ended_alike), counted, difference)

    def require_use(self, rewritten: Rewritten) -> None:
        """Counts from elsewhere do not show that this command reaches the moved code."""
        only = Selection(only=frozenset(_moved(rewritten)))
        try:
            run = CountingRun(self._program, self.trials.stage, only, False, self._progress)
        except HotfoldError:
            self.notes.append("No moved function can be counted, so it is not known that the command runs any.")
            return
        outcome = self.trials.run_copy(run.copy.data, COUNTING_SLOWDOWN, run.mark)
        if not run.collect() and not outcome.was_cut_off and outcome.status == self.trials.expected.status:
            raise HotfoldError(
                f"The command never ran any of the functions of {self._program.file.path} that the profile moves, "
                "or could not record that, so nothing is checked; give one that does the profile's work."
            )

    def result(self, first: Rewritten, build: Callable[[Selection], Rewritten]) -> Rewritten:
        """`first` is what `build` makes of the present selection. What is returned has passed a run, byte for byte."""
        start = self.selection

        def attempt(selection: Selection) -> _Attempt[Rewritten]:
            rewritten = first if selection is start else build(selection)
            return _Attempt(rewritten, _moved(rewritten), self.difference(rewritten))

        return self._mended(attempt, "moved")

    def difference(self, rewritten: Rewritten) -> str | None:
        outcome = self.trials.run_copy(rewritten.data, RESULT_SLOWDOWN)
        if not self.trials.stage.was_opened:
            raise HotfoldError(
                f"The command never ran the result for {self._program.file.path}, so nothing is checked; "
                "make it do its work on every run."
            )
        return self.trials.difference(outcome)

    def report(self) -> Check:
        trials = self.trials
        blamed = [self._program.name_of(address) for address in self.selection.blamed]
        only_status = STATUS in trials.compared and trials.compares_only_status
        return Check(trials.compared, trials.varying, only_status, trials.runs, blamed)

    @contextmanager
    def within_its_runs(self) -> Iterator[None]:
        try:
            yield
        except OutOfRunsError as error:
            raise self._out_of_runs() from error

    def _out_of_runs(self) -> HotfoldError:
        names = [self._program.name_of(address) for address in {*self.selection.blamed, *self._suspected}]
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        return HotfoldError(
            f"After {MAX_RUNS} runs the command still behaves differently with a copy of {self._program.file.path}, so "
            f"nothing was written; blamed so far: {', '.join(sorted(names)[:_NAMED]) or 'none'}{more}. "
            "Narrow the job with --skip or --only."
        )

    def _mended(self, attempt: Callable[[Selection], _Attempt[Built]], verb: str) -> Built:
        """Blames functions until an attempt shows no difference, and returns that one's product."""
        latest = attempt(self.selection)
        while latest.difference:
            if self.trials.original_varies_more():
                latest = attempt(self.selection)
                continue
            selection, last_tried = self._search(latest, attempt, verb)
            # A clock that ticked during the search would have put the blame on any function.
            if self.trials.original_varies_more():
                selection, last_tried = self.selection, None
            self.selection = selection
            latest = last_tried or attempt(selection)
        return latest.built

    def _search(
        self, failed: _Attempt[Built], attempt: Callable[[Selection], _Attempt[Built]], verb: str
    ) -> tuple[Selection, _Attempt[Built] | None]:
        """The selection without the culprits, and its attempt if that was the last one made."""
        selection, difference = self.selection, failed.difference
        last: tuple[set[int], _Attempt[Built]] | None = None

        def fails_without(held_back: set[int]) -> bool:
            nonlocal difference, last
            if held_back.issuperset(failed.moved):
                return False
            last = None  # A large program's copies do not all fit in memory.
            last = held_back, attempt(selection.blaming(held_back, "it was held back for one run"))
            difference = last[1].difference or difference
            return bool(last[1].difference)

        self._suspected = []
        for address in culprits(failed.moved, fails_without):
            self._suspected.append(address)
            selection = selection.blaming([address], f"--check found that with it {verb} the command {difference}")
            difference = failed.difference
        if len(self._suspected) == len(failed.moved) and not self.trials.original_varies_more():
            raise HotfoldError(
                f"Whichever function of {self._program.file.path} is {verb}, the command {failed.difference}, so "
                "nothing was written; if the output shows times or the file's own bytes, leave those out of it."
            )
        return selection, last[1] if last and last[0] == set(self._suspected) else None


@contextmanager
def checker_for(
    program: Program,
    selection: Selection,
    command: Sequence[StrPath],
    check_files: Sequence[StrPath],
    own_files: Sequence[StrPath],
    progress: Progress,
) -> Iterator[Checker]:
    with (
        stage_for(program.file.path, program.file.data) as stage,
        trials_of(stage, training_launch(stage, command), check_files, own_files, progress) as trials,
    ):
        checker = Checker(program, selection, trials, progress)
        with checker.within_its_runs():
            yield checker


def _moved(rewritten: Rewritten) -> list[int]:
    """The busiest first."""
    return [each.address for each in sorted(rewritten.functions, key=lambda each: -each.executed) if each.unit]
