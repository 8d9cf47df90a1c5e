"""`hotfold profile`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import hotfold
from hotfold.cli.binary import DebugFile, Output, show
from hotfold.cli.output import JsonFlag, print_json, warn
from hotfold.cli.progress import terminal_progress
from hotfold.report import summary

app = typer.Typer(no_args_is_help=True, help="Look at, add up, reset and convert profiles.", rich_markup_mode=None)

ProfilePath = Annotated[Path, Argument(readable=False)]
Binary = Annotated[Path, Option(help="The program that was profiled.", readable=False)]


@app.command("show")
def show_functions(
    profile: ProfilePath,
    binary: Binary,
    top: Annotated[int, Option(min=0, help="How many functions the table lists; 0 for all.")] = 30,
    debug_file: DebugFile = None,
    json: JsonFlag = False,
) -> None:
    """List the functions that ran. The program may still be running."""
    with terminal_progress() as progress:
        result = hotfold.show_profile(profile, binary, debug_file=debug_file, progress=progress)
    for note in result.notes:
        warn(note)
    show(result, json, summary.profile_table(result, top))


@app.command()
def merge(
    profiles: Annotated[list[Path], Argument(readable=False)],
    output: Output,
    ignore_bad: Annotated[bool, Option("--ignore-bad", help="Name the files that do not fit, and go on.")] = False,
    json: JsonFlag = False,
) -> None:
    """Add up profiles of one build."""
    from hotfold.profile.merge import unnamed_siblings

    problems = hotfold.merge_profiles(profiles, output, ignore_bad=ignore_bad)
    for problem in problems:
        warn(f"Left out: {problem}")
    for sibling in unnamed_siblings(profiles):
        warn(f"Note: another program or build counted into {sibling}, which was not merged.")
    if json:
        print_json({"merged": len(profiles) - len(problems), "left_out": problems})


@app.command()
def reset(profile: ProfilePath, json: JsonFlag = False) -> None:
    """Forget the counts so far, such as those of a server's warm-up."""
    hotfold.reset_profile(profile)
    if json:
        print_json({"reset": str(profile)})


@app.command()
def convert(
    profile: ProfilePath, binary: Binary, output: Output, debug_file: DebugFile = None, json: JsonFlag = False
) -> None:
    """Write a profile of any kind as BOLT's if the output ends in .fdata, or else as ours."""
    from hotfold.jobs import profiles as jobs

    with terminal_progress() as progress:
        matching = jobs.convert(profile, binary, output, debug_file, progress)
    for note in matching.notes:
        warn(note)
    if json:
        print_json({"profile_matched": matching.matched, "profile_is_stale": matching.is_stale})
    elif matching.matched < 1:
        warn(f"{matching.matched:.1%} of the counts fit {binary}.")
