"""`bench` and `app bench`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import hotfold
from hotfold.cli.binary import CheckFile, Command, show
from hotfold.cli.output import JsonFlag
from hotfold.cli.progress import terminal_progress
from hotfold.errors import HotfoldError
from hotfold.report import summary


def bench(
    first: Annotated[Path, Argument(metavar="A", help="The program as it was.", readable=False)],
    second: Annotated[Path, Argument(metavar="B", help="The program to compare with it.", readable=False)],
    command: Command,
    rounds: Annotated[int, Option(min=2, help="How often to run each.")] = 10,
    mode: Annotated[
        Literal["auto", "interleaved", "elapsed"],
        Option(help="interleaved: CPU time, in turns on one core. elapsed: whole runs, for threads and waiting."),
    ] = "auto",
    check_file: CheckFile = None,
    json: JsonFlag = False,
) -> None:
    """Time two builds of a program side by side."""
    with terminal_progress() as progress:
        result = hotfold.bench(
            first, second, command, rounds=rounds, mode=mode, check_files=check_file or (), progress=progress
        )
    show(result, json, summary.compared(result, first, second))
    if "differ" in (result.outputs, *result.files.values()):
        raise HotfoldError(f"The outputs of {first} and {second} differ, so the times compare different work.")
