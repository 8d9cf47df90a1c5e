"""`hotfold-bolt` and `hotfold-merge-fdata`: the command lines that builds give `llvm-bolt` and `merge-fdata`."""

import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn, get_args

import hotfold
from hotfold.binary.settings import Settings, TailDuplication
from hotfold.cli.bolt_flags import BOLT, MERGE, Flags, UsageError
from hotfold.cli.output import entry_point, exit_on_error, warn
from hotfold.cli.progress import terminal_progress
from hotfold.jobs import stand_in
from hotfold.profile.merge import merged_file
from hotfold.report import summary
from hotfold.report.text import printable

_STRATEGIES = {"profile2": "cold", "cdsplit": "warm", "random2": "random2", "randomN": "randomN", "all": "all"}


def _wrong_usage(message: object) -> NoReturn:
    warn(str(message))
    sys.exit(2)


def _parse(flags: Flags, usage: str) -> tuple[dict[str, str], list[str]]:
    try:
        given, paths = flags.parse(sys.argv[1:])
    except UsageError as error:
        _wrong_usage(error)
    if given.keys() & {"version", "help", "h"}:
        print(f"hotfold {version('hotfold')}, standing in for BOLT\nusage: {usage}")
        sys.exit(0)
    if not paths:
        _wrong_usage(f"No input was given; usage: {usage}")
    return given, paths


def _is_on(given: dict[str, str], flag: str, default: bool = False) -> bool:
    return given[flag].lower() not in ("0", "false", "none") if flag in given else default


def _settings(given: dict[str, str]) -> Settings:
    """What a build leaves unsaid keeps our default: it asks for a fast program, not for BOLT's defaults."""
    changes: dict[str, Any] = {
        name: _is_on(given, flag, default=True)
        for flag, name in (
            ("reorder-blocks", "reorder_blocks"),
            ("reorder-functions", "reorder_functions"),
            ("split-eh", "split_eh"),
        )
    }
    changes["huge_pages"] = _is_on(given, "hugify")
    changes["seed"] = _number(given, "bolt-seed")
    changes["min_executions"] = _number(given, "execution-count-threshold")
    strategy = _STRATEGIES[_choice(given, "split-strategy", list(_STRATEGIES), "profile2")]
    changes["split"] = strategy if _is_on(given, "split-functions", default=True) else "none"
    default = Settings().tail_duplication
    changes["tail_duplication"] = _choice(given, "tail-duplication", get_args(TailDuplication), default)
    return Settings(**changes, tune="skylake" if _is_on(given, "x86-branches-within-32B-boundaries") else "auto")


def _number(given: dict[str, str], flag: str) -> int:
    if not (value := given.get(flag, "0")).isdecimal():
        _wrong_usage(f"The flag -{flag} takes a number, not {value!r}.")
    return int(value)


def _choice(given: dict[str, str], flag: str, choices: Sequence[str], default: str) -> str:
    if (value := given.get(flag, default)) not in choices:
        _wrong_usage(f"The flag -{flag} takes one of {', '.join(choices)}, not {value!r}.")
    return value


def _functions(binary: Path, given: dict[str, str], flag: str) -> list[int]:
    found, unmatched, is_fully_named = stand_in.functions_matching(binary, given.get(flag), given.get(f"{flag}-file"))
    if unmatched and flag == "skip-funcs" and not is_fully_named:
        raise hotfold.HotfoldError(
            f"{binary} is stripped of some function names, so {printable(', '.join(unmatched))} of -skip-funcs cannot "
            "be found and left alone; run this before stripping, or give an address such as 0x1a40."
        )
    if unmatched:
        warn(f"Note: no function of {binary} matches {printable(', '.join(unmatched))} of -{flag}.")
    return found


@entry_point()
def bolt() -> None:
    given, paths = _parse(BOLT, "hotfold-bolt BINARY -o OUT [-instrument | -data PROFILE] [llvm-bolt's flags]")
    if len(paths) > 1 or "o" not in given:
        _wrong_usage("Give one input file, and the output after -o.")
    binary, output, settings = Path(paths[0]), Path(given["o"]), _settings(given)
    if unused := [f"-{flag}" for flag in given if flag in BOLT.without_pass and _is_on(given, flag)]:
        warn(f"Note: hotfold has no pass for {', '.join(unused)}.")
    with exit_on_error(), terminal_progress() as progress:
        skip, only = (_functions(binary, given, flag) for flag in ("skip-funcs", "funcs"))
        if not only and given.keys() & {"funcs", "funcs-file"}:
            raise hotfold.HotfoldError(f"No function of {binary} matches -funcs.")
        if _is_on(given, "instrument"):
            wanted = given.get("instrumentation-file", "/tmp/prof.fdata")
            profile = stand_in.counts_path(binary, wanted, _is_on(given, "instrumentation-file-append-pid"))
            lines = summary.instrumented(
                hotfold.instrument(binary, output, profile, skip=skip, only=only, progress=progress), binary, output
            )[:-2]
        elif data := given.get("data") or given.get("b") or given.get("perfdata") or given.get("p"):
            result = hotfold.optimize(
                binary, output, profiles=[data], settings=settings, skip=skip, only=only, progress=progress
            )
            lines = summary.optimized(result, binary, output, [])
        else:
            notes = stand_in.copy_unchanged(binary, output)
            lines = [f"No profile was given with -data, so {output} is an unchanged copy.", *notes]
    print("\n".join(map(printable, lines)))


@entry_point()
def merge_fdata() -> None:
    given, paths = _parse(MERGE, "hotfold-merge-fdata PROFILE... [-o OUT]")
    files = [each for path in map(Path, paths) for each in (sorted(path.rglob("*.fdata")) if path.is_dir() else [path])]
    with exit_on_error():
        if given.get("o", "-") == "-":
            data, problems, _ = merged_file(files, _is_on(given, "ignore-bad"))
            stand_in.write_to_stdout(data)
        else:
            problems = hotfold.merge_profiles(files, given["o"], ignore_bad=_is_on(given, "ignore-bad"))
    for problem in problems:
        warn(f"Left out: {problem}")
