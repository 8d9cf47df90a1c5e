"""`app survey`."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import hotfold
from hotfold.cli.binary import show
from hotfold.cli.output import JsonFlag
from hotfold.cli.progress import terminal_progress

if TYPE_CHECKING:
    from hotfold.jobs.surveying import Survey

_LEAST_SHARE = 0.001


def survey(
    command: Annotated[list[str], Argument(help="After --. It runs once.")],
    ignore_failure: Annotated[bool, Option("--ignore-failure", help="Show the time even if COMMAND fails.")] = False,
    json: JsonFlag = False,
) -> None:
    """Show where a command's CPU time goes, file by file."""
    from hotfold.jobs.surveying import SurveyInterrupted

    try:
        with terminal_progress() as progress:
            stdout = sys.stderr if json else None
            result = hotfold.survey_app(command, ignore_failure=ignore_failure, stdout=stdout, progress=progress)
    except SurveyInterrupted as interrupt:
        show(interrupt.survey, json, _lines(interrupt.survey, command))
        raise
    show(result, json, _lines(result, command))


def _lines(result: "Survey", command: list[str]) -> list[str]:
    rows = [(each.share, each.path + " (deleted)" * each.deleted) for each in result.files]
    small = [share for share, _ in rows if share < _LEAST_SHARE]
    rows += [(result.kernel_share, "the kernel"), (result.generated_share, "generated code")]
    rows = sorted((row for row in rows if row[0] >= _LEAST_SHARE), key=lambda row: -row[0])
    if small:
        rows.append((sum(small), f"{len(small):,} other file{'s' * (len(small) != 1)}"))
    fixed = result.kernel_share + result.generated_share
    notes = [*result.notes]
    if fixed > 0.5 and result.samples:
        notes.append(f"{fixed:.0%} of the time is in the kernel or in generated code, which no rewrite speeds up.")
    return [
        f"{result.cpu_seconds:.2f} s of CPU time, by {result.samples:,} sample{'s' * (result.samples != 1)}:",
        *(f"  {share:6.1%}  {name}" for share, name in rows),
        *(f"  Note: {note}" for note in notes),
        "To speed up the files that matter:",
        f"  hotfold app optimize -o DIR -- {shlex.join(command)}",
    ]
