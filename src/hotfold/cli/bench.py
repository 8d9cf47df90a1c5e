"""`bench` and `app bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Option

import hotfold
from hotfold.cli.binary import CheckFile, Command, show
from hotfold.cli.output import JsonFlag, warn
from hotfold.cli.progress import terminal_progress
from hotfold.report.text import printable
from hotfold.support.errors import HotfoldError
from hotfold.support.progress import Progress

if TYPE_CHECKING:
    from hotfold.measure.compare import BenchOptions, Comparison

Rounds = Annotated[int, Option(min=2, help="How often to run each.")]
Mode = Annotated[
    Literal["auto", "interleaved", "elapsed"],
    Option(help="interleaved: CPU time, in turns on one core. elapsed: whole runs, for threads and waiting."),
]
MinSpeedup = Annotated[
    float | None,
    Option(metavar="RATIO", help="Fail unless the gain is measurable, and the low end of its interval reaches this."),
]
Stdin = Annotated[
    str | None, Option(metavar="FILE", help="What each run reads. Default: what is piped or redirected to hotfold.")
]
Server = Annotated[
    str | None,
    Option(metavar="'COMMAND LINE'", help="Start this for each run, and time its CPU. COMMAND is then the load."),
]
Ready = Annotated[str | None, Option(metavar="'COMMAND LINE'", help="Succeeds once the server answers.")]
ReadyTimeout = Annotated[float, Option(metavar="SECONDS", help="How long the server may take to be ready.")]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="Fail if a run of COMMAND takes longer.")]


def bench(
    context: Context,
    first: Annotated[Path, Argument(metavar="A", help="The program as it was.", readable=False)],
    second: Annotated[Path, Argument(metavar="B", help="The program to compare with it.", readable=False)],
    command: Command,
    rounds: Rounds = 10,
    mode: Mode = "auto",
    check_file: CheckFile = None,
    min_speedup: MinSpeedup = None,
    stdin: Stdin = None,
    server: Server = None,
    ready: Ready = None,
    ready_timeout: ReadyTimeout = 30,
    timeout: Timeout = None,
    json: JsonFlag = False,
) -> None:
    """Time two builds of a program side by side."""
    with terminal_progress() as progress:
        result = hotfold.bench(first, second, command, **_options(context, progress))
    _conclude(result, json, str(first), str(second))


def bench_app(
    context: Context,
    folder: Annotated[Path, Argument(metavar="DIR", help="What `app optimize` wrote.", readable=False)],
    command: Annotated[list[str], Argument(help="After --. The work to time.")],
    rounds: Rounds = 10,
    mode: Mode = "auto",
    check_file: CheckFile = None,
    min_speedup: MinSpeedup = None,
    stdin: Stdin = None,
    server: Server = None,
    ready: Ready = None,
    ready_timeout: ReadyTimeout = 30,
    timeout: Timeout = None,
    json: JsonFlag = False,
) -> None:
    """Time a command with the optimized files against without."""
    with terminal_progress() as progress:
        result = hotfold.bench_app(folder, command, **_options(context, progress))
    _conclude(result, json, "the original", str(folder))


def _options(context: Context, progress: Progress) -> "BenchOptions":
    from hotfold.measure.compare import BenchOptions, usage_problem

    given = context.params
    options = BenchOptions(
        rounds=given["rounds"],
        mode=given["mode"],
        check_files=[Path(each) for each in given["check_file"] or ()],
        min_speedup=given["min_speedup"],
        stdin=given["stdin"],
        server=given["server"],
        ready=given["ready"],
        ready_timeout=given["ready_timeout"],
        timeout=given["timeout"],
        progress=progress,
        warn=warn,
    )
    if problem := usage_problem(options):
        context.fail(problem)
    return options


def _conclude(result: "Comparison", as_json: bool, first: str, second: str) -> None:
    from hotfold.report.comparison import compared

    show(result, as_json, compared(result, first, second))
    for note in result.notes if as_json else ():
        warn(printable(note))
    if "differ" in (result.outputs, *result.files.values()):
        raise HotfoldError(f"The outputs of {first} and {second} differ, so the times compare different work.")
    if result.reached is False:
        found = f"its interval starts at {result.low:.3f}" if result.measurable else "no difference is measurable"
        raise HotfoldError(f"{second} does not reach a speed-up of {result.min_speedup:g}: {found}.")
