"""`hotfold cc`, `hotfold c++` and `hotfold context`."""

import os
import re
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

import hotfold
from hotfold.calltree.layout import DEFAULT_PATH
from hotfold.cli.binary import Command, Only, Output, Skip
from hotfold.cli.dashes import DashedCommand
from hotfold.cli.output import JsonFlag, print_json, warn
from hotfold.cli.progress import terminal_progress
from hotfold.report.text import printable
from hotfold.support.errors import HotfoldError

if TYPE_CHECKING:
    from hotfold.call_paths import CallPaths

app = typer.Typer(no_args_is_help=True, help="Record and look at call paths.")
COMPILER_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}
_MOST_LINES = 50

Profile = Annotated[
    Path | None,
    Argument(
        metavar="[P]",
        help=f"A context profile, a recording, or LLVM's YAML. Default: $HOTFOLD_PROFILE, or {DEFAULT_PATH}.",
    ),
]
WeightOption = Annotated[
    Literal["calls", "instructions"] | None,
    Option(help="Default: instructions where there are any; calls for --folded."),
]
FullNames = Annotated[
    bool | None, Option("--full-names/--short-names", help="With or without parameters and template arguments.")
]
System = Annotated[
    bool | None,
    Option("--system/--no-system", help="Show the functions of system headers, or fold them into their callers."),
]


def compiler(
    context: typer.Context,
    contexts: Annotated[
        bool, Option("--contexts", help="Count calls by path. Each run adds to $HOTFOLD_PROFILE.")
    ] = False,
    use: Annotated[Path | None, Option(metavar="P", help="Optimize by the counts in this profile.")] = None,
) -> None:
    """Run clang, to count calling contexts or to use their counts. Other arguments go to clang."""
    if contexts == (use is not None):
        raise typer.BadParameter("give either --contexts or --use P")
    from hotfold.compiler import compile_with_contexts, compile_with_profile

    cxx = context.info_name == "c++"
    if use is None:
        raise typer.Exit(compile_with_contexts(context.args, cxx=cxx))
    raise typer.Exit(compile_with_profile(use, context.args, cxx=cxx))


def _chosen(profile: Path | None) -> Path:
    return profile or Path(os.environ.get("HOTFOLD_PROFILE") or DEFAULT_PATH)


def _warn_of_gaps(paths: "CallPaths", profile: Path) -> None:
    from hotfold.report.call_tree import gap_notes

    for note in gap_notes(paths, profile):
        warn(note)


def _size(text: str) -> int:
    if not (found := re.fullmatch(r"(\d+)([KMG]?)", text.upper())):
        raise typer.BadParameter("give a size such as 512K, 64M or 2G")
    return int(found[1]) << {"": 0, "K": 10, "M": 20, "G": 30}[found[2]]


@app.command(cls=DashedCommand)
def record(
    binary: Annotated[
        Path, Argument(help="An x86-64 Linux program or shared library, or a folder of `app optimize`.", readable=False)
    ],
    output: Output,
    command: Command,
    include: Annotated[
        list[str] | None,
        Option(metavar="GLOB", help="Count this file too. A pattern costs one more run of COMMAND. May be repeated."),
    ] = None,
    limit: Annotated[int, Option(metavar="SIZE", parser=_size, help="How large the trees may grow.")] = "1G",  # type: ignore[assignment]
    skip: Skip = None,
    only: Only = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a command, and count the calls and instructions of each call path in a program as shipped."""
    with terminal_progress() as progress:
        result = hotfold.record_call_paths(
            binary,
            output,
            command,
            include=include or (),
            limit_bytes=limit,
            skip=skip or (),
            only=only or (),
            stdout=sys.stderr if as_json else None,
            progress=progress,
        )
    for note in result.notes:
        warn(printable(note))
    if as_json:
        print_json(asdict(result))
    else:
        print(f"Wrote {output}: {result.instructions:,} instructions, {result.calls:,} calls, {result.paths:,} paths.")
        if result.declined:
            print(f"Functions that are not counted: {len(result.declined):,}. --json says which, and why.")
        if result.approximate:
            print(f"Functions of which a few instructions may be missed: {len(result.approximate):,}.")


@app.command()
def show(
    profile: Profile = None,
    folded: Annotated[bool, Option("--folded", help="Print one line a path, for flame-graph tools.")] = False,
    weight: WeightOption = None,
    depth: Annotated[int | None, Option(metavar="N", min=1, help="Show paths of at most N functions.")] = None,
    min_share: Annotated[
        float | None,
        Option(metavar="X", min=0, max=1, help=f"Show the paths with this share, not the {_MOST_LINES} heaviest."),
    ] = None,
    full_names: FullNames = None,
    system: System = None,
    everything: Annotated[bool, Option("--all", help="Every path, with full names and system headers.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print the call paths. --folded and --json print all of them, unless told otherwise."""
    from hotfold.call_paths import read_call_paths
    from hotfold.report.call_tree import folded_lines, json_report, tree_lines

    is_whole = everything or folded or as_json
    paths = read_call_paths(
        _chosen(profile),
        weight=weight or ("calls" if folded else None),
        most=None if is_whole or min_share is not None or depth else _MOST_LINES,
        min_share=min_share or 0,
        depth=depth,
        short_names=not (is_whole if full_names is None else full_names),
        fold_system=not (is_whole if system is None else system),
    )
    _warn_of_gaps(paths, _chosen(profile))
    if as_json:
        print_json(json_report(paths))
    else:
        sys.stdout.writelines(folded_lines(paths) if folded else tree_lines(paths))


@app.command()
def flame(
    profile: Profile = None,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.html")] = Path("flame.html"),
    weight: WeightOption = None,
    full_names: FullNames = None,
    system: System = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a flame graph, as one self-contained page."""
    from hotfold.call_paths import write_flame_graph

    paths = write_flame_graph(
        _chosen(profile), output, weight=weight, short_names=not full_names, fold_system=not system
    )
    _warn_of_gaps(paths, _chosen(profile))
    if as_json:
        print_json(
            {"output": str(output), "calls": paths.calls, "instructions": paths.instructions, "lost": paths.lost}
        )
    else:
        instructions = "" if paths.instructions is None else f"{paths.instructions:,} instructions, "
        print(f"Wrote {output}: {instructions}{paths.calls:,} calls.")


@app.command()
def diff(
    old: Annotated[Path, Argument(metavar="OLD")],
    new: Annotated[Path, Argument(metavar="NEW")],
    max_growth: Annotated[
        float | None,
        Option(metavar="RATIO", min=0, help="Give status 1 if the whole grew by more. 1.02 and 0.02 both allow 2 %."),
    ] = None,
    weight: WeightOption = None,
    full_names: FullNames = None,
    system: System = None,
    as_json: JsonFlag = False,
) -> None:
    """Name the call paths that grew or shrank, even across a rebuild."""
    from hotfold.call_paths import compare_call_paths
    from hotfold.report.call_tree import growth_lines

    growth = compare_call_paths(old, new, weight=weight, short_names=not full_names, fold_system=not system)
    if as_json:
        print_json(asdict(growth))
    else:
        sys.stdout.writelines(growth_lines(growth))
    if max_growth is not None and not growth.ratio <= (allowed := max_growth + (max_growth < 1)):
        raise HotfoldError(
            f"The {growth.weight} grew by {growth.ratio - 1:.2%} from {old} to {new}; {allowed - 1:.2%} is allowed."
        )


@app.command()
def convert(
    profile: Annotated[Path, Argument(metavar="P", help="A context profile, a recording, or LLVM's YAML.")],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="callgrind.out.*, *.pb.gz for pprof, *.speedscope.json, or *.yaml for LLVM; any other name for ours.",
        ),
    ],
    as_json: JsonFlag = False,
) -> None:
    """Convert call paths for another tool, or from LLVM's YAML."""
    from hotfold.call_paths import convert_contexts

    for note in (notes := convert_contexts(profile, output)):
        warn(note)
    if as_json:
        print_json({"output": str(output), "notes": notes})
