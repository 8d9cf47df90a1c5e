"""`app survey`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

from hotfold.measure.foreground import run_in_foreground
from hotfold.measure.launch import Launch
from hotfold.measure.placeholder import command_words
from hotfold.measure.sampling import Sampler, TimeShares
from hotfold.measure.trials import ending
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath
from hotfold.support.progress import SURVEYING, Progress, silent

_FEW_SAMPLES = 100


@dataclass(frozen=True)
class FileShare:
    path: str
    share: float
    deleted: bool


@dataclass(frozen=True)
class Survey:
    """Shares are of the CPU time of all the command's processes, and sum to 1."""

    files: list[FileShare]
    """Every file that was mapped as code, the busiest first."""
    kernel_share: float
    generated_share: float
    """Code of no file, such as a JIT compiler's."""
    cpu_seconds: float
    samples: int
    method: str
    status: int
    notes: list[str]


class SurveyInterrupted(KeyboardInterrupt):
    """Ctrl-C, with what was found until then."""

    def __init__(self, survey: Survey) -> None:
        super().__init__()
        self.survey = survey


def survey_app(
    command: Sequence[StrPath],
    *,
    ignore_failure: bool = False,
    stdout: IO[Any] | None = None,
    progress: Progress = silent,
) -> Survey:
    """Run `command` once, and find the files in which it and its children spend their CPU time."""
    words, sampler = [os.fspath(word) for word in command_words(command)], Sampler()
    progress(SURVEYING, 0, 1)
    status, was_interrupted = run_in_foreground(Launch(words, watcher=sampler), stdout)
    if was_interrupted and not sampler.has_result:
        raise KeyboardInterrupt
    if status and not ignore_failure and not was_interrupted:
        traced = " It ran under ptrace, where debuggers and leak checkers fail." * (sampler.method == "ptrace")
        raise HotfoldError(f"The command {ending(status)}; mend it, or pass --ignore-failure to see its time.{traced}")
    survey = _summarize(sampler.result(), status)
    if was_interrupted:
        raise SurveyInterrupted(survey)
    return survey


def _summarize(shares: TimeShares, status: int) -> Survey:
    notes = [f"The command {ending(status)}."] if status else []
    if shares.samples < _FEW_SAMPLES:
        notes.append("There are too few samples for the shares to mean much; give the command more work.")
    return Survey(
        [FileShare(each.path, each.share, each.deleted) for each in shares.files],
        shares.kernel_share,
        shares.generated_share,
        shares.cpu_seconds,
        shares.samples,
        shares.method,
        status,
        notes,
    )
