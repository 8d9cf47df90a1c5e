"""`app optimize`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hotfold
from hotfold.binary.settings import Settings
from hotfold.cli import app_summary
from hotfold.cli.binary import (
    CheckFile,
    Exact,
    HugePages,
    IgnoreFailure,
    PromoteExports,
    RedirectPointers,
    Traceable,
    show,
)
from hotfold.cli.output import JsonFlag, warn
from hotfold.cli.progress import terminal_progress

_RUNS = "This runs the command at most 6 times, and more often only if it has to find the cause of a difference."


def optimize(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write or to refresh.")],
    command: Annotated[list[str], Argument(help="After --. Typical work, which can be run several times.")],
    include: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Also rewrite these files, however little time they take.")
    ] = None,
    exclude: Annotated[list[str] | None, Option(metavar="GLOB", help="Never rewrite these files.")] = None,
    check_file: CheckFile = None,
    exact: Exact = False,
    ignore_failure: IgnoreFailure = False,
    redirect_pointers: RedirectPointers = False,
    huge_pages: HugePages = False,
    promote_exports: PromoteExports = False,
    traceable: Traceable = False,
    json: JsonFlag = False,
) -> None:
    """Find the files in which a command spends its time, and write faster copies of them to a folder."""
    warn(_RUNS)
    with terminal_progress() as progress:
        result = hotfold.optimize_app(
            output,
            command,
            include=include or (),
            exclude=exclude or (),
            settings=Settings(
                redirect_pointers=redirect_pointers,
                huge_pages=huge_pages,
                promote_exports=promote_exports,
                traceable=traceable,
            ),
            exact=exact,
            ignore_failure=ignore_failure,
            check_files=check_file or (),
            stdout=sys.stderr if json else None,
            progress=progress,
        )
    show(result, json, app_summary.optimized(result, output))
