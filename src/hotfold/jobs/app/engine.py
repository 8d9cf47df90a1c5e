"""Survey a command, then train, rewrite and check the chosen files together. A file that fails a step is left out."""

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol, TypeVar

from hotfold.application.manifest import contents_of
from hotfold.binary.formats.elf.reader import MAX_FILE_BYTES
from hotfold.binary.rewrite import rewrite
from hotfold.binary.summary.results import Check
from hotfold.binary.weights import match_profiles
from hotfold.jobs.app import steps
from hotfold.jobs.app.choice import TOO_LITTLE
from hotfold.jobs.app.runs import Runs, runs_of
from hotfold.jobs.app.steps import Built, Functions, Scope
from hotfold.jobs.app.subjects import Options, Stored, Subject
from hotfold.jobs.checked import COUNTING_SLOWDOWN, EXACT_SLOWDOWN, RESULT_SLOWDOWN, Checker
from hotfold.measure.sampling import FileTime, TimeShares
from hotfold.measure.staging import secret_file, write_stand_in
from hotfold.measure.stand_ins import StandIn, file_clock_ns
from hotfold.measure.tracing.supervisor import can_trace
from hotfold.measure.trials import MAX_RUNS, OutOfRunsError
from hotfold.profile.storage import encode_profile
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input
from hotfold.support.memory import available_bytes
from hotfold.support.parallel import collector_paused
from hotfold.support.progress import Progress
from hotfold.support.scheduler import Job, run_jobs

Result = TypeVar("Result")

_COUNTING_SECONDS_PER_BYTE = 4e-6
# A step's memory: a fixed part, and multiples of the file's size for the step itself and for each of its workers.
_BASE_BYTES, _OWN_FACTOR, _WORKER_FACTOR = 100 << 20, 12, 3
_NOT_RUN_AGAIN = "the command did not run it again"


class Choice(Protocol):
    are_scratch: bool
    """Whether the chosen files are our own, inside the scratch folder."""

    def reason_against(self, file: FileTime) -> str | None: ...

    def stored(self, file: FileTime) -> Stored | None: ...


@dataclass
class Improved:
    shares: TimeShares
    check: Check
    subjects: dict[str, Subject]
    """By each of their names. Their outputs and profiles last as long as the scratch folder."""
    built: dict[str, Built]
    reasons: dict[str, str]
    """For each other file that the command ran."""
    notes: list[str] = field(default_factory=list)


def improve(
    command: Sequence[StrPath],
    choice: Choice,
    options: Options,
    check_files: Sequence[StrPath],
    scratch: Path,
    stdout: IO[Any] | None,
    progress: Progress,
) -> Improved:
    """`scratch` comes from `staging_folder`."""
    with runs_of(command, check_files, scratch, options.ignore_failure, progress) as runs:
        started = file_clock_ns()
        shares = runs.survey(stdout)
        job = _Job(runs, options, progress)
        job.choose(shares.files, choice, started, scratch)
        try:
            if job.subjects:
                job.require_repeatable(choice.are_scratch)
                job.train(job.prepare())
                job.check()
        except OutOfRunsError as error:
            raise HotfoldError(
                f"After {MAX_RUNS} runs the command still behaves differently with rewritten files, so nothing was "
                "written; narrow the job with --exclude."
            ) from error
        subjects = {name: subject for subject in job.subjects.values() for name in subject.names}
        built = {name: job.built[subject.path] for name, subject in subjects.items()}
        return Improved(shares, runs.report(job.blamed), subjects, built, job.reasons, job.notes)


class _Job:
    def __init__(self, runs: Runs, options: Options, progress: Progress) -> None:
        self._runs, self._options, self._progress = runs, options, progress
        self.subjects: dict[str, Subject] = {}
        """Those that are still in the running, the busiest first."""
        self.built: dict[str, Built] = {}
        self.reasons: dict[str, str] = {}
        self.blamed: list[str] = []
        self.notes: list[str] = []
        self._scopes: dict[str, Scope] = {}

    def choose(self, files: Sequence[FileTime], choice: Choice, started: int, scratch: Path) -> None:
        for number, links in enumerate(_hard_links(files)):
            # Deploying replaces a file under all of its names, so they share their time and their fate.
            share = sum(link.share for link in links)
            wholes = [replace(link, share=share) for link in links]
            reasons = [choice.reason_against(each) or _why_unfit(each, started) for each in wholes]
            weighty = [reason for reason in reasons if reason and reason != TOO_LITTLE]
            if weighty or all(reasons):
                self.reasons |= {link.path: weighty[0] if weighty else TOO_LITTLE for link in links}
                continue
            try:
                subject = _subject(links, next(filter(None, map(choice.stored, wholes)), None), scratch / str(number))
                self.subjects[subject.path] = subject
            except HotfoldError as error:
                self.reasons |= {link.path: _as_reason(error, links[0].path) for link in links}

    def require_repeatable(self, are_scratch: bool) -> None:
        opened = self._runs.repeat_original(list(self.subjects.values()), are_scratch)
        missed = [subject for path, subject in self.subjects.items() if path not in opened]
        if 2 * sum(each.share for each in missed) > sum(each.share for each in self.subjects.values()):
            raise HotfoldError(
                f"The command never ran {missed[0].path} again, so nothing was written; make it do its work on every "
                "run, as `make -B` does."
            )
        for subject in missed:
            self._leave_out(subject.path, _NOT_RUN_AGAIN)

    def prepare(self) -> dict[str, Functions]:
        """Returns the files that a stored profile does not serve."""
        work = {path: partial(steps.prepare, each, self._options) for path, each in self.subjects.items()}
        results = self._for_each("Reading", work)
        self.built |= {path: result for path, result in results.items() if isinstance(result, Built)}
        return {path: result for path, result in results.items() if isinstance(result, Functions)}

    def train(self, functions: Mapping[str, Functions]) -> None:
        reached = self._reached(functions)
        self._scopes = {path: Scope(reached.get(path), {}) for path in functions}
        counting = self._for_each("Adding counters to", self._work(steps.add_counters))
        stand_ins = {path: StandIn(each.copy, bytes(each.counts)) for path, each in self._among(counting).items()}
        slowdown = EXACT_SLOWDOWN if self._options.exact else COUNTING_SLOWDOWN

        def empty_counts() -> None:
            for subject in self._among(counting).values():
                os.truncate(subject.counts, 0)

        for path in self._offenders(stand_ins, slowdown, "Counting", empty_counts):
            with self._leaving_out_on_error(path):
                self._mend_counting(self.subjects[path])
        self.built |= self._for_each("Optimizing", self._work(steps.build))

    def check(self) -> None:
        """The last run that passes is of exactly the outputs that are kept."""
        stand_ins = {path: StandIn(subject.output) for path, subject in self.subjects.items()}
        offenders = self._offenders(stand_ins, RESULT_SLOWDOWN, "Checking", lambda: None)
        passed = {path: stand_ins[path] for path in self.subjects if path not in offenders}
        for path in offenders:
            with self._leaving_out_on_error(path):
                self._mend_output(self.subjects[path], passed)
                passed[path] = stand_ins[path]

    def _offenders(
        self, stand_ins: Mapping[str, StandIn], slowdown: float, step: str, reset: Callable[[], None]
    ) -> list[str]:
        """Also leaves out those that the passing run did not use, since it shows nothing about them."""
        offenders = self._runs.offenders(stand_ins, slowdown, step, reset)
        for path in stand_ins.keys() - offenders - self._runs.stand_ins.opened:
            self._leave_out(path, _NOT_RUN_AGAIN)
        return offenders

    def _reached(self, functions: Mapping[str, Functions]) -> dict[str, frozenset[int]]:
        """Nothing, where that cannot be found, or where counting all code is quicker than one more run."""
        if _COUNTING_SECONDS_PER_BYTE * sum(each.code_bytes for each in functions.values()) <= self._runs.seconds:
            return {}
        offsets = [(self.subjects[path], list(each.starts)) for path, each in functions.items()]
        entered = self._runs.entered(offsets) if can_trace() else None
        if entered is None:
            self.notes.append("The command could not be traced, so all functions got counters, which took longer.")
            return {}
        return {
            path: each.presumed.union(each.starts[offset] for offset in entered[path])
            for path, each in functions.items()
        }

    def _mend_counting(self, subject: Subject) -> None:
        program, scope = subject.open(), self._scopes[subject.path]
        trials = self._runs.trials_of_one(subject.path, {})
        checker = Checker(program, scope.selection(program), trials, self._progress)
        with checker.within_its_runs():
            subject.counts.write_bytes(encode_profile(checker.train(self._options.exact)))
        self._scopes[subject.path] = scope._replace(blamed=checker.selection.blamed)
        self.blamed += checker.report().blamed

    def _mend_output(self, subject: Subject, others: Mapping[str, StandIn]) -> None:
        program, source = subject.open(), self.built[subject.path].source
        matching = match_profiles([subject.profile], program, self._progress)
        scope = steps.widened(self._scopes.get(subject.path, Scope(frozenset(), {})), program, matching.profile)
        trials = self._runs.trials_of_one(subject.path, others)
        checker = Checker(program, scope.selection(program), trials, self._progress)
        settings, link = self._options.settings, self._options.debug_link(subject.path)
        build = partial(rewrite, program, matching.profile, settings, progress=self._progress, debug_link=link)
        with checker.within_its_runs():
            made = checker.result(build(checker.selection), build)
        source = "stored profile" if source == "stored output" else source
        self.built[subject.path] = steps.keep(subject, program, matching, made, self._options, source)
        self.blamed += [name for name in checker.report().blamed if name not in self.blamed]

    def _among(self, paths: Mapping[str, object]) -> dict[str, Subject]:
        return {path: subject for path, subject in self.subjects.items() if path in paths}

    def _work(self, step: Callable[[Subject, Scope, Options], Result]) -> dict[str, Callable[[], Result]]:
        subjects = self._among(self._scopes)
        return {path: partial(step, subject, self._scopes[path], self._options) for path, subject in subjects.items()}

    def _for_each(self, verb: str, work: Mapping[str, Callable[[], Result]]) -> dict[str, Result]:
        paths, results, done = list(work), dict[str, Result](), 0
        sizes = [self.subjects[path].contents.size for path in paths]
        jobs = [
            Job(partial(_or_reason, work[path], path), _BASE_BYTES + _OWN_FACTOR * size, _WORKER_FACTOR * size)
            for path, size in zip(paths, sizes, strict=True)
        ]

        def report(running: list[int]) -> None:
            self._progress(f"{verb} {', '.join(Path(paths[each]).name for each in running[:3])}", done, sum(sizes))

        for number, result in run_jobs(jobs, available_bytes(), report):
            done += sizes[number]
            if result is None or isinstance(result, str):
                self._leave_out(paths[number], result or "the work on it was killed, most likely for lack of memory")
            else:
                results[paths[number]] = result
        return results

    def _leave_out(self, path: str, reason: str) -> None:
        self.reasons |= dict.fromkeys(self.subjects.pop(path).names, reason)

    @contextmanager
    def _leaving_out_on_error(self, path: str) -> Iterator[None]:
        try:
            yield
        except HotfoldError as error:
            self._leave_out(path, f"the check found a difference that could not be mended: {_as_reason(error, path)}")


def _hard_links(files: Sequence[FileTime]) -> list[list[FileTime]]:
    """Those that are one file, together."""
    groups: dict[object, list[FileTime]] = {}
    for file in files:
        status = None if file.deleted or not os.path.isfile(file.path) else os.stat(file.path)
        groups.setdefault((status.st_dev, status.st_ino) if status else file.path, []).append(file)
    return list(groups.values())


def _why_unfit(file: FileTime, started: int) -> str | None:
    if file.deleted or not os.path.isfile(file.path):
        return "it is gone: the command ran a temporary file"
    status = os.stat(file.path)
    if status.st_ctime_ns > started:
        return "the command writes it; build it first, and then train with a command that only runs it"
    if status.st_mode & (stat.S_ISUID | stat.S_ISGID):
        return "it runs with its owner's rights (set-ID), which a copy may not get"
    return None


def _subject(links: Sequence[FileTime], stored: Stored | None, folder: Path) -> Subject:
    folder.mkdir()
    write_stand_in(folder / "original", read_input(links[0].path, MAX_FILE_BYTES), links[0].path)
    samples = sum((link.samples for link in links), Counter[int]())
    names, share = [link.path for link in links], sum(link.share for link in links)
    return Subject(names, share, samples, contents_of(folder / "original"), folder, secret_file(folder.parent), stored)


def _or_reason(work: Callable[[], Result], path: str) -> Result | str:
    """A full disk ends the job. Anything else concerns one file."""
    try:
        with collector_paused():
            return work()
    except HotfoldError as error:
        return _as_reason(error, path)
    except OSError:
        raise
    except Exception as error:
        return f"hotfold failed on it ({error!r}), which is a fault of hotfold's"


def _as_reason(error: HotfoldError, path: str) -> str:
    sentence = str(error).replace(path, "it").replace(", so nothing was written", "").removesuffix(".")
    return sentence[0].lower() + sentence[1:]
