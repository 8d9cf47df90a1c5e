"""The commands of the binary optimizer."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import hotfold
from hotfold.binary.settings import Settings, Split, TailDuplication, Tune
from hotfold.cli import wheel_summary
from hotfold.cli.output import JsonFlag, print_json, warn
from hotfold.cli.progress import terminal_progress
from hotfold.report import summary
from hotfold.report.text import printable

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_DEFAULT = Settings()
_COMMAND_HELP = "After --. {} stands for the program; without it, the command alone sees ours at the program's path."
_INPUT_HELP = "An x86-64 Linux program or shared library; or a wheel, whose unpacked folder {} then stands for."

Binary = Annotated[Path, Argument(help="An x86-64 Linux program or shared library.", readable=False)]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.", readable=False)]
Command = Annotated[list[str], Argument(help=_COMMAND_HELP)]
Skip = Annotated[list[str] | None, Option(metavar="FUNCTION", help="Leave this function alone: a name or an address.")]
Only = Annotated[list[str] | None, Option(metavar="FUNCTION", help="Touch only this function. May be repeated.")]
Exact = Annotated[bool, Option("--exact", help="Count atomically, so that threads lose nothing. Slower.")]
CheckFile = Annotated[
    list[Path] | None,
    Option(metavar="PATH", help="Also compare this file, which COMMAND writes. May be repeated.", readable=False),
]
IgnoreFailure = Annotated[bool, Option("--ignore-failure", help="Go on if the training command fails.")]
RedirectPointers = Annotated[
    bool, Option(help="Point relocations at moved code. Changes the order of function addresses.")
]
PromoteExports = Annotated[
    bool, Option(help="Let a library call its own exports directly. Another file's patch on one then misses calls.")
]
HugePages = Annotated[bool, Option(help="Ask for huge pages for large hot code. Adds two madvise calls at start-up.")]
Traceable = Annotated[bool, Option(help="Let tracers see every call: none is inlined or sent past the PLT. Slower.")]
DebugFile = Annotated[Path | None, Option(help="The program's separate debug file.", readable=False)]


def _switch(text: str) -> Any:
    return Option(help=text)


def optimize(
    context: typer.Context,
    binary: Annotated[Path, Argument(help=_INPUT_HELP, readable=False)],
    output: Output,
    command: Annotated[list[str] | None, Argument(help=_COMMAND_HELP)] = None,
    profile: Annotated[
        list[Path] | None, Option(help="Counts to use instead of training: ours, .fdata or perf.data.", readable=False)
    ] = None,
    check: Annotated[
        bool,
        Option("--check", help="Compare the result with the original on COMMAND; leave in place what makes it differ."),
    ] = False,
    check_file: CheckFile = None,
    skip: Skip = None,
    only: Only = None,
    debug_file: DebugFile = None,
    exact: Exact = False,
    ignore_failure: IgnoreFailure = False,
    autotune: Annotated[bool, Option("--autotune", help="Time a few settings on COMMAND; keep the best.")] = False,
    split: Annotated[Split, Option(help="How to cut functions into fragments.")] = _DEFAULT.split,
    seed: Annotated[int, Option(help="For the random splits.")] = _DEFAULT.seed,
    split_eh: Annotated[bool, _switch("Let landing pads and their calls leave the hot part.")] = _DEFAULT.split_eh,
    eh_trampolines: Annotated[
        bool, _switch("Keep every landing pad in its caller's fragment.")
    ] = _DEFAULT.eh_trampolines,
    min_executions: Annotated[
        int, Option(min=0, help="Split no function that was entered less often.")
    ] = _DEFAULT.min_executions,
    tail_duplication: Annotated[TailDuplication, Option(help="Which tails to copy.")] = _DEFAULT.tail_duplication,
    tune: Annotated[Tune, Option(help="The CPU to pad for. auto is the one that counted.")] = _DEFAULT.tune,
    reorder_blocks: Annotated[bool, _switch("Order blocks by their counts.")] = _DEFAULT.reorder_blocks,
    reorder_functions: Annotated[bool, _switch("Order functions by their calls.")] = _DEFAULT.reorder_functions,
    inline: Annotated[bool, _switch("Inline the paths of callees that make no call.")] = _DEFAULT.inline,
    promote_calls: Annotated[bool, _switch("Call usual indirect targets directly.")] = _DEFAULT.promote_calls,
    promote_cases: Annotated[bool, _switch("Test for a switch's dominant case.")] = _DEFAULT.promote_cases,
    redirect_pointers: RedirectPointers = _DEFAULT.redirect_pointers,
    copy_dispatch: Annotated[
        bool, _switch("Copy an interpreter's dispatch into its handlers.")
    ] = _DEFAULT.copy_dispatch,
    propagate: Annotated[bool, _switch("Drop moves and settle tests on hot paths.")] = _DEFAULT.propagate,
    superblocks: Annotated[bool, _switch("Copy joins whose branch the copy settles.")] = _DEFAULT.superblocks,
    sink_prologues: Annotated[bool, _switch("Build no frame on the paths to a quick exit.")] = _DEFAULT.sink_prologues,
    thread_jumps: Annotated[bool, _switch("Skip jumps to jumps.")] = _DEFAULT.thread_jumps,
    bypass_plt: Annotated[bool, _switch("Call libraries through the GOT.")] = _DEFAULT.bypass_plt,
    align: Annotated[bool, _switch("Align hot functions and loops.")] = _DEFAULT.align,
    huge_pages: HugePages = _DEFAULT.huge_pages,
    promote_exports: PromoteExports = _DEFAULT.promote_exports,
    traceable: Traceable = _DEFAULT.traceable,
    json: JsonFlag = False,
) -> None:
    """Train a program, and write a faster copy that has passed the verifier."""
    if not (command if autotune or check or check_file else bool(command) != bool(profile)):
        context.fail("Give a command after --, or --profile. --check and --autotune need a command, and may have both.")
    settings = Settings(**{name: context.params[name] for name in asdict(_DEFAULT)})
    with terminal_progress() as progress:
        result = hotfold.optimize(
            binary,
            output,
            command or (),
            profiles=profile or (),
            settings=settings,
            skip=skip or (),
            only=only or (),
            debug_file=debug_file,
            exact=exact,
            ignore_failure=ignore_failure,
            autotune=autotune,
            check=check,
            check_files=check_file or (),
            stdout=sys.stderr if json else None,
            progress=progress,
        )
    if isinstance(result, hotfold.WheelOptimized):
        show(result, json, wheel_summary.optimized(result, binary, command or []))
    else:
        show(result, json, summary.optimized(result, binary, output, command or []))


def record(
    binary: Binary,
    output: Output,
    command: Command,
    exact: Exact = False,
    skip: Skip = None,
    only: Only = None,
    json: JsonFlag = False,
) -> None:
    """Run a command on a counting copy of a program, and write the profile."""
    with terminal_progress() as progress:
        stdout = sys.stderr if json else None
        result = hotfold.record(
            binary, output, command, exact=exact, skip=skip or (), only=only or (), stdout=stdout, progress=progress
        )
    for note in result.notes:
        warn(f"Warning: {note}")
    show(result, json, summary.recorded(result, binary))


def instrument(
    binary: Binary,
    output: Output,
    profile: Annotated[
        Path, Option(help="Where its runs add their counts, unless $HOTFOLD_PROFILE is set.", readable=False)
    ],
    exact: Exact = False,
    skip: Skip = None,
    only: Only = None,
    json: JsonFlag = False,
) -> None:
    """Write a counting copy of a program, to train by hand."""
    with terminal_progress() as progress:
        result = hotfold.instrument(
            binary, output, profile, exact=exact, skip=skip or (), only=only or (), progress=progress
        )
    if not profile.absolute().parent.is_dir():
        warn(f"Warning: the folder of {profile} is missing; nothing is counted until it exists.")
    show(result, json, summary.instrumented(result, binary, output))


def verify(original: Binary, optimized: Binary, json: JsonFlag = False) -> None:
    """Check, from the two files alone, that an output does what its original does."""
    with terminal_progress() as progress:
        result = hotfold.verify(original, optimized, progress=progress)
    verdict = f"{optimized} matches {original}: all {result.functions_verified:,} moved functions were checked."
    show(result, json, [verdict, *(f"  Note: {note}" for note in result.notes)])


def _hexadecimal(text: str) -> int:
    return int(text, 16)


def address(
    optimized: Binary,
    addresses: Annotated[
        list[int], Argument(parser=_hexadecimal, metavar="ADDRESS...", help="Hexadecimal, less the load address.")
    ],
    json: JsonFlag = False,
) -> None:
    """Map addresses in an output, such as those of a crash, back to the original."""
    found = hotfold.original_addresses(optimized, addresses)
    if json:
        print_json({"addresses": [asdict(each) for each in found]})
    else:
        print("\n".join(map(summary.original_address, found)))


def report(
    binary: Binary,
    profile: Annotated[list[Path], Option(help="Counts: ours, .fdata or perf.data.", readable=False)],
    output: Output,
    debug_file: DebugFile = None,
    json: JsonFlag = False,
) -> None:
    """Write one HTML page on where execution goes, and what optimize would do about it."""
    with terminal_progress() as progress:
        result = hotfold.write_report(binary, profile, output, debug_file=debug_file, progress=progress)
    show(result, json, [f"Wrote {output}."])


def dump(
    binary: Binary,
    profile: Annotated[list[Path], Option(help="Counts: ours, .fdata or perf.data.", readable=False)],
    function: Annotated[str, Option(metavar="NAME", help="A symbol or an address.")],
    after: Annotated[
        str | None, Option(metavar="PASS", help="A pass, or `recover` for the original. By default, the last.")
    ] = None,
    encodings: Annotated[bool, Option("--encodings", help="Show the bytes of each instruction.")] = False,
    debug_file: DebugFile = None,
    json: JsonFlag = False,
) -> None:
    """Show a function with its counts, as it is after any pass."""
    with terminal_progress() as progress:
        found = hotfold.dump(
            binary, profile, function, after=after, encodings=encodings, debug_file=debug_file, progress=progress
        )
    if json:
        print_json({"functions": [asdict(each) for each in found]})
    else:
        print("\n".join(printable(line) for each in found for line in each.text.split("\n")), end="")


def show(result: "DataclassInstance", as_json: bool, lines: list[str]) -> None:
    if as_json:
        print_json(asdict(result))
    else:
        print("\n".join(map(printable, lines)))


COMMANDS = (optimize, record, instrument, verify, address, report, dump)
