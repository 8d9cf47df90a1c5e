"""What `app optimize` prints."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from hotfold.report import summary

if TYPE_CHECKING:
    from hotfold.jobs.app.results import AppFile, AppOptimized

_LEAST_SHOWN = 0.005
_ORIGINS = {"stored profile": " from its stored profile", "stored output": " before, and kept"}


def optimized(result: "AppOptimized", folder: Path) -> list[str]:
    count, name = sum(file.source is not None for file in result.files), shlex.quote(str(folder))
    advice = [
        "Time it, best on input that it was not trained on, and use it:",
        f"  hotfold app bench {name} -- COMMAND",
        f"  hotfold app run {name} -- COMMAND",
    ]
    return [
        f"Wrote {folder}, with {count or 'no'} optimized file{'s' * (count != 1)}. Shares of the CPU time:",
        *_rows(result),
        *(summary.checked(result.check) if count else ()),
        *(f"  Note:     {note}" for note in result.notes),
        *result.conclusions,
        f"The report is {result.report}.",
        *(advice if count else ()),
    ]


def _rows(result: "AppOptimized") -> list[str]:
    unchosen = [file for file in result.files if file.state == "skipped" and not file.refused]
    minor = [file for file in unchosen if file.share < _LEAST_SHOWN]
    rows = [(file.share, f"{file.path}: {_outcome(file)}") for file in result.files if file not in minor]
    if minor:
        rows.append((sum(file.share for file in minor), f"{len(minor)} more, which were not chosen; see the report"))
    rows += [row for row in ((result.kernel_share, "the kernel"), (result.generated_share, "generated code")) if row[0]]
    return [f"  {share:6.1%}  {text}" for share, text in rows]


def _outcome(file: "AppFile") -> str:
    if file.source is None:
        return f"{file.state}, as {file.reason}"
    origin = _ORIGINS.get(file.source, "")
    moved = f"{file.functions_rewritten:,} moved, {file.executed_covered:.1%} of its instructions"
    return f"{file.state}{origin} ({moved})"
