"""What `optimize` prints for a wheel."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hotfold.report import summary

if TYPE_CHECKING:
    from hotfold.jobs.app.results import AppFile
    from hotfold.jobs.wheels import WheelOptimized


def optimized(result: "WheelOptimized", wheel: Path, command: Sequence[str]) -> list[str]:
    heading, *rest = summary.optimized(result, wheel, Path(result.output), command)
    loaded = [file for file in result.files if file.state == "optimized" or file.refused]
    rows = [f"  {file.share:6.1%} of the time  {file.path}: {_outcome(file)}" for file in loaded]
    if others := len(result.files) - len(loaded):
        rows.append(f"  Left:     {others:,} native file{'s' * (others != 1)} that the command did not load")
    return [heading, *rows, *rest]


def _outcome(file: "AppFile") -> str:
    return f"skipped, as {file.reason}" if file.reason else f"optimized ({file.functions_rewritten:,} moved)"
