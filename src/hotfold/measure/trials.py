"""Run a command on copies of a program, and tell whether each behaves as the program does."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any, Generic, TypeVar

from hotfold.measure.check_files import CheckFiles, check_files_at, not_written
from hotfold.measure.digest import NOTHING
from hotfold.measure.launch import Launch, Stream
from hotfold.measure.shared_input import shared_input
from hotfold.measure.staging import Copy, Staging
from hotfold.measure.timing import Captured
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath
from hotfold.support.progress import Progress

Other = TypeVar("Other")
MAX_RUNS = 200
STATUS, OUTPUT = "exit status", "standard output"
_SLACK_SECONDS = 5
_SLACK_BYTES = 64 << 20
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Outcome:
    status: int
    parts: dict[str, object]
    """The status, and a digest of standard output and of each file, by the names that the report gives them."""
    seconds: float
    printed_bytes: int
    was_cut_off: bool = False


class OutOfRunsError(Exception):
    pass


def fatal_signal(status: int) -> str | None:
    """Its name, whether the command died of it or a shell reports that as 128 + N."""
    with suppress(ValueError):
        return signal.Signals(-status if status < 0 else status - 128).name
    return None


def ending(status: int) -> str:
    name = fatal_signal(status)
    return f"died of {name}" if name and status < 0 else f"failed with status {status}{f' ({name})' if name else ''}"


class Trials(Generic[Copy]):
    """The original runs from the same path as its copies, with the same input, so neither can make a difference."""

    def __init__(self, stage: Staging[Copy], launch: Launch, files: CheckFiles, progress: Progress) -> None:
        self.stage, self.launch, self.files, self._progress = stage, launch, files, progress
        self.runs = 0
        self.varying: list[str] = []
        self._originals: list[Outcome] = []

    @property
    def expected(self) -> Outcome:
        return self._originals[0]

    @property
    def compared(self) -> list[str]:
        return [name for name in self.expected.parts if name not in self.varying]

    @property
    def compares_only_status(self) -> bool:
        return all(name == STATUS or self.expected.parts[name] == NOTHING for name in self.compared)

    def run_original(self, shown_on: Sequence[Stream] = ()) -> Outcome:
        """Results that differ from those of its first run are no longer compared."""
        outcome = self._run(self.stage.original, None, None, shown_on)
        if not self.stage.was_opened:
            when = "again" if self._originals else f"(status {outcome.status})"
            advice = "make it do its work on every run" if self._originals else "put {} where it names the program"
            raise HotfoldError(f"The command never ran {self.stage.program} {when}, so nothing is checked; {advice}.")
        self._originals.append(outcome)
        self.varying += [name for name in self.compared if outcome.parts[name] != self.expected.parts[name]]
        return outcome

    def original_varies_more(self) -> bool:
        """Runs the original once more, and tells whether a further result turned out to vary."""
        known = len(self.varying)
        self.run_original()
        self.require_something_to_compare()
        return len(self.varying) > known

    def forget_first_run(self) -> None:
        """Call after the original's second run, which becomes the one to compare with."""
        del self._originals[0], self.varying[:]

    def restaged(self, stage: Staging[Other], launch: Launch, progress: Progress) -> "Trials[Other]":
        """Further trials, with runs of their own. Both share what is known of the original's results."""
        trials = Trials(stage, launch, self.files, progress)
        trials.varying, trials._originals = self.varying, self._originals
        return trials

    def require_something_to_compare(self) -> None:
        for name in self.files.names:
            if any(outcome.parts[file_label(name)] is None for outcome in self._originals):
                raise not_written(name, self.stage.program)
        if STATUS in self.varying and self.compares_only_status:
            raise HotfoldError(
                f"The command's {' and '.join(self.varying)} varied even with {self.stage.program} itself, so nothing "
                "is left to compare; use a command that repeats itself, or name a file with --check-file."
            )

    def run_copy(self, data: Copy, slowdown: float, mark: bytes | None = None) -> Outcome:
        """It is cut off once it takes `slowdown` times as long as the original, or prints without end."""
        seconds = slowdown * max(outcome.seconds for outcome in self._originals) + _SLACK_SECONDS
        return self._run(data, mark, seconds)

    def difference(self, outcome: Outcome) -> str | None:
        """As a clause about the command. None if there is none."""
        if outcome.was_cut_off:
            return "did not end"
        is_new = all(outcome.status != original.status for original in self._originals)
        if is_new and (STATUS in self.compared or fatal_signal(outcome.status)):
            return ending(outcome.status) if outcome.status else "ended with another status"
        changed = [name for name in self.compared if outcome.parts[name] != self.expected.parts[name]]
        return f"wrote another {changed[0]}" if changed else None

    def _run(self, data: Copy, mark: bytes | None, seconds: float | None, shown_on: Sequence[Stream] = ()) -> Outcome:
        if self.runs == MAX_RUNS:
            raise OutOfRunsError
        self.runs += 1
        self._progress(f"Checking, run {self.runs}", 0, 1)
        self.files.reset()
        with self.stage.holding(data, mark), ExitStack() as stack:
            process = Captured(self.launch, stack)
            if was_cut_off := seconds is not None and not self._ends_in_time(process, seconds):
                process.child.signal(signal.SIGKILL)
                process.child.close()
                status, digest, elapsed, size = -signal.SIGKILL.value, b"", 0.0, 0
            else:
                run = process.result()
                status, digest, elapsed, size = run.status, run.output_digest, run.seconds, _printed_bytes(process)
            for captured, stream in zip((process.output, process.errors), shown_on, strict=False):
                _show(captured, stream)
        files = {file_label(name): found for name, found in self.files.digests(self.launch.own_path).items()}
        return Outcome(status, {STATUS: status, OUTPUT: digest, **files}, elapsed, size, was_cut_off)

    def _ends_in_time(self, process: Captured, seconds: float) -> bool:
        deadline, most_bytes = time.monotonic() + seconds, 2 * self.expected.printed_bytes + _SLACK_BYTES
        while not process.child.ends_within(_POLL_SECONDS):
            if time.monotonic() > deadline or _printed_bytes(process) > most_bytes:
                return False
        return True


def file_label(name: str) -> str:
    return f"file {name}"


def _printed_bytes(process: Captured) -> int:
    return sum(os.fstat(stream.fileno()).st_size for stream in (process.output, process.errors))


def _show(captured: IO[Any], stream: Stream) -> None:
    if stream not in (None, subprocess.DEVNULL):
        assert stream is not None
        descriptor = stream if isinstance(stream, int) else stream.fileno()
        captured.seek(0)
        with suppress(OSError), open(descriptor, "wb", closefd=False) as target:
            shutil.copyfileobj(captured, target)


@contextmanager
def trials_of(
    stage: Staging[Copy], launch: Launch, check_files: Sequence[StrPath], others: Sequence[StrPath], progress: Progress
) -> Iterator[Trials[Copy]]:
    """`others` are the job's own files, which cannot be check files."""
    with shared_input() as stdin, check_files_at(check_files, others) as files:
        yield Trials(stage, replace(launch, stdin=stdin), files, progress)
