"""`hotfold-bolt`, `hotfold-perf2bolt` and `hotfold-merge-fdata`: the command lines that builds give BOLT's tools."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

import hotfold
from hotfold.binary.settings import Settings, TailDuplication
from hotfold.binary.weights.foreign import Reading
from hotfold.cli.bolt_flags import BOLT, MERGE
from hotfold.cli.llvm_options import HELP, Flags, Given, UsageError
from hotfold.cli.output import entry_point, warn
from hotfold.cli.progress import terminal_progress
from hotfold.jobs import stand_in
from hotfold.profile.merge import merged_file
from hotfold.report import summary
from hotfold.report.text import printable
from hotfold.support.files import check_output, scratch_folder, write_output
from hotfold.support.progress import Progress

_STRATEGIES = {"profile2": "cold", "cdsplit": "warm", "random2": "random2", "randomN": "randomN", "all": "all"}
_OPTIONAL_FILES = ("w", "log-file", "instrumentation-file")
_SWITCHES = {
    "reorder-blocks": "reorder_blocks",
    "reorder-functions": "reorder_functions",
    "split-eh": "split_eh",
    "align-blocks": "align",
    "indirect-call-promotion": "promote_calls",
    "plt": "bypass_plt",
    "inline-small-functions": "inline",
}


@contextmanager
def _command_line(flags: Flags, usage: str) -> Iterator[tuple[Given, list[str]]]:
    with entry_point():
        try:
            given, paths = flags.parse(sys.argv[1:])
            if given.keys() & HELP:
                print(f"hotfold {version('hotfold')}, standing in for BOLT\nusage: {usage}")
                sys.exit(0)
            if not paths:
                raise UsageError(f"No input was given; usage: {usage}")
            for note in flags.notes(given):
                warn(f"Note: {note}")
            yield given, paths
        except UsageError as error:
            warn(str(error))
            sys.exit(2)


def bolt() -> None:
    usage = "hotfold-bolt BINARY -o OUT [-instrument | -data PROFILE] [llvm-bolt's flags]"
    with _command_line(BOLT, usage) as (given, paths):
        _run(given, paths)


def perf2bolt() -> None:
    with _command_line(BOLT, "hotfold-perf2bolt BINARY -p perf.data -o OUT.fdata [-ba] [-pa]") as (given, paths):
        _run(Given(given | {"aggregate-only": "true"}), paths)


def _run(given: Given, paths: list[str]) -> None:
    if len(paths) > 1 or not given.get("o"):
        raise UsageError("Give one input file, and the output after -o.")
    if given.get("data") and given.get("perfdata"):
        raise UsageError("Give a profile after either -data or -p.")
    # A script whose variable is unset passes an empty name, which BOLT takes as none.
    given = Given({flag: value for flag, value in given.items() if value or flag not in _OPTIONAL_FILES})
    binary, profile = Path(paths[0]), given.get("data") or given.get("perfdata")
    if not profile and (given.is_on("aggregate-only") or "w" in given):
        raise UsageError("There is no profile to write; give one after -p.")
    outputs = [given[flag] for flag in ("o", "w", "log-file") if given.get(flag, os.devnull) != os.devnull]
    if len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise UsageError("Give -o, -w and -log-file a file each.")
    for output in outputs:
        check_output(output, filter(None, [paths[0], profile]))
    with terminal_progress() as progress, scratch_folder() as scratch:
        if profile and given.is_on("aggregate-only"):
            lines = _aggregate(binary, profile, given, [given["o"], given.get("w", os.devnull)], progress)
        else:
            lines = _rewrite(binary, profile, given, scratch, progress)
    text = "".join(f"{printable(line)}\n" for line in lines)
    if "log-file" not in given:
        print(text, end="")
    elif given["log-file"] != os.devnull:
        write_output(given["log-file"], text.encode())


def _aggregate(binary: Path, profile: str, given: Given, outputs: list[str], progress: Progress) -> list[str]:
    is_yaml = given.choice("profile-format", ["fdata", "yaml"], "fdata") == "yaml"
    fdata, notes = stand_in.aggregate(binary, profile, _reading(given), progress)
    if is_yaml or "w" in given:
        notes.append("The profile is written as .fdata, not as YAML. BOLT and hotfold tell that from its contents.")
    for note in notes:
        warn(f"Note: {note}")
    outputs, data = [output for output in outputs if output != os.devnull], fdata.encode()
    if "-" in outputs:
        outputs.remove("-")
        stand_in.write_to_stdout(data)
    for output in outputs:
        write_output(output, data)
    what = "counts of branches" if fdata.branches else "samples"
    return [f"Wrote {output}: {fdata.total:,} {what} of {binary}." for output in outputs]


def _rewrite(binary: Path, profile: str | None, given: Given, scratch: Path, progress: Progress) -> list[str]:
    settings, shown = _settings(given), Path(given["o"])
    output = scratch / "output" if given["o"] == os.devnull else shown
    skip, only = _skipped(binary, given), _chosen(binary, given)
    if given.is_on("instrument"):
        wanted = given.get("instrumentation-file", "/tmp/prof.fdata")
        counts = stand_in.counts_path(binary, wanted, given.is_on("instrumentation-file-append-pid"))
        made = hotfold.instrument(binary, output, counts, skip=skip, only=only, progress=progress)
        return summary.instrumented(made, binary, shown)[:-2]
    if not profile:
        notes = stand_in.copy_unchanged(binary, output)
        return [f"No profile was given with -data, so {shown} is an unchanged copy.", *notes]
    result = stand_in.optimize(
        binary,
        output,
        profile,
        reading=_reading(given),
        most_stale_percent=given.number("stale-threshold", 100),
        settings=settings,
        skip=skip,
        only=only,
        progress=progress,
    )
    saved = _aggregate(binary, profile, given, [given["w"]], progress) if "w" in given else []
    return saved + summary.optimized(result, binary, shown, [])


def _reading(given: Given) -> Reading:
    return Reading(given.is_on("ignore-build-id"), ignore_branches=given.is_on("basic-events"))


def _settings(given: Given) -> Settings:
    """What a build leaves unsaid keeps our default: it asks for a fast program, not for BOLT's defaults."""
    changes: dict[str, Any] = {name: given.is_on(flag, default=True) for flag, name in _SWITCHES.items()}
    changes["inline"] &= not given.is_on("no-inline") and not given.get("skip-inline")
    changes["promote_cases"] = changes["promote_calls"] and given.is_on("jump-tables", default=True)
    changes["huge_pages"] = given.is_on("hugify")
    changes["seed"] = given.number("bolt-seed")
    changes["min_executions"] = given.number("execution-count-threshold")
    strategy = _STRATEGIES[given.choice("split-strategy", list(_STRATEGIES), "profile2")]
    changes["split"] = strategy if given.is_on("split-functions", default=True) else "none"
    default = Settings().tail_duplication
    changes["tail_duplication"] = given.choice("tail-duplication", get_args(TailDuplication), default)
    return Settings(**changes, tune="skylake" if given.is_on("x86-branches-within-32B-boundaries") else "auto")


def _skipped(binary: Path, given: Given) -> list[int]:
    found, unmatched, is_fully_named = stand_in.functions_matching(
        binary, given.get("skip-funcs"), given.get("skip-funcs-file")
    )
    if unmatched and not is_fully_named:
        raise hotfold.HotfoldError(
            f"{binary} is stripped of some function names, so {printable(', '.join(unmatched))} of -skip-funcs cannot "
            "be found and left alone; run this before stripping, or give an address such as 0x1a40."
        )
    _note_unmatched(binary, unmatched, "skip-funcs")
    return found


def _chosen(binary: Path, given: Given) -> list[int]:
    found = []
    for ending in ("", "-no-regex"):
        lists = given.get(f"funcs{ending}"), given.get(f"funcs-file{ending}")
        matches = stand_in.functions_matching(binary, *lists, literally=bool(ending))
        _note_unmatched(binary, matches.unmatched, f"funcs{ending}")
        found += matches.addresses
    if not found and any(flag.startswith("funcs") for flag in given):
        raise hotfold.HotfoldError(f"No function of {binary} matches -funcs.")
    return found


def _note_unmatched(binary: Path, unmatched: list[str], flag: str) -> None:
    if unmatched:
        warn(f"Note: no function of {binary} matches {printable(', '.join(unmatched))} of -{flag}.")


def merge_fdata() -> None:
    with _command_line(MERGE, "hotfold-merge-fdata PROFILE|FOLDER... [-o OUT]") as (given, paths):
        output = None if given.get("o", "") in ("", "-") else given["o"]
        files, passed_over = stand_in.profiles_among(paths, output or "/dev/stdout")
        if output and output != os.devnull:
            check_output(output, files)
        data, problems, builds = merged_file(files, given.is_on("ignore-bad"), keep_builds=True)
        if not output:
            stand_in.write_to_stdout(data)
        elif output != os.devnull:
            write_output(output, data)
        for problem in problems + passed_over:
            warn(f"Left out: {problem}")
        if builds > 1:
            warn(f"Note: these are counts of {builds} programs or builds. They stay apart, and each gets what fits it.")
