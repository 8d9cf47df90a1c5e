"""`hotfold cc`, `hotfold c++` and `hotfold context`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hotfold.calltree.layout import DEFAULT_PATH
from hotfold.cli.output import JsonFlag, print_json

if TYPE_CHECKING:
    from hotfold.call_paths import CallPaths

app = typer.Typer(no_args_is_help=True, help="Look at a profile of calling contexts.")
COMPILER_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}

Profile = Annotated[
    Path | None,
    typer.Argument(
        metavar="[P]", help=f"A context profile, or LLVM's YAML. Default: $HOTFOLD_PROFILE, or {DEFAULT_PATH}."
    ),
]


def compiler(
    context: typer.Context,
    contexts: Annotated[
        bool, typer.Option("--contexts", help="Count calls by path. Each run adds to $HOTFOLD_PROFILE.")
    ] = False,
    use: Annotated[Path | None, typer.Option(metavar="P", help="Optimize by the counts in this profile.")] = None,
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


def _warn_of_loss(paths: "CallPaths", profile: Path) -> None:
    if paths.lost:
        print(f"hotfold: {profile} could not grow, so it lacks {paths.lost:,} calls.", file=sys.stderr)


@app.command()
def show(
    profile: Profile = None,
    folded: Annotated[bool, typer.Option("--folded", help="Print one line a path, for flame-graph tools.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print how often each call path was entered."""
    from hotfold.call_paths import read_call_paths
    from hotfold.report.call_tree import folded_lines, json_report, tree_lines

    paths = read_call_paths(_chosen(profile))
    _warn_of_loss(paths, _chosen(profile))
    if as_json:
        print_json(json_report(paths))
    else:
        sys.stdout.writelines(folded_lines(paths) if folded else tree_lines(paths))


@app.command()
def flame(
    profile: Profile = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.html")] = Path("flame.html"),
    as_json: JsonFlag = False,
) -> None:
    """Write a flame graph, as one self-contained page."""
    from hotfold.call_paths import write_flame_graph

    paths = write_flame_graph(_chosen(profile), output)
    _warn_of_loss(paths, _chosen(profile))
    if as_json:
        print_json({"output": str(output), "calls": paths.calls, "lost": paths.lost})
    else:
        print(f"Wrote {output}: {paths.calls:,} calls.")


@app.command()
def convert(
    profile: Annotated[Path, typer.Argument(metavar="P", help="A context profile, or LLVM's YAML.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT", help="LLVM's YAML if it ends in .yaml or .yml; else ours.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Convert between our profile and LLVM's YAML."""
    from hotfold.call_paths import convert_contexts

    convert_contexts(profile, output)
    if as_json:
        print_json({"output": str(output)})
