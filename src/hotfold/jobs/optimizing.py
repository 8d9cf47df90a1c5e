"""`optimize`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import IO, Any

from hotfold.binary.coverage import Coverage
from hotfold.binary.fit import Fitted, fit_profiles
from hotfold.binary.program import Program
from hotfold.binary.results import Optimized, declined_functions
from hotfold.binary.rewrite import Rewritten, rewrite
from hotfold.binary.selection import Selection
from hotfold.binary.settings import Settings
from hotfold.errors import HotfoldError
from hotfold.files import StrPath, check_output
from hotfold.jobs.autotune import fastest
from hotfold.jobs.outputs import write_program
from hotfold.jobs.training import Functions, train
from hotfold.progress import Progress, silent

_NAMED_COUNTS = (
    "functions_split",
    "splits_undone",
    "tails_duplicated",
    "trampolines",
    "taken_branches_before",
    "taken_branches_after",
)


def optimize(
    binary: StrPath,
    output: StrPath,
    command: Sequence[StrPath] = (),
    *,
    profiles: Sequence[StrPath] = (),
    settings: Settings | None = None,
    skip: Functions = (),
    only: Functions = (),
    debug_file: StrPath | None = None,
    exact: bool = False,
    ignore_failure: bool = False,
    autotune: bool = False,
    stdout: IO[Any] | None = None,
    progress: Progress = silent,
) -> Optimized:
    """Write a faster copy of `binary`, after checking it with the verifier.

    The counts come from `profiles` or, without any, from running `command` as `record` does. `autotune` times a few
    settings on `command` and keeps the fastest.
    """
    if not command and (autotune or not profiles):
        raise HotfoldError("A command to run is needed, unless there is a profile and no autotuning.")
    check_output(output, [binary, *profiles, *([debug_file] if debug_file else [])])
    program, settings = Program.open(binary, debug_file), settings or Settings()
    selection, notes = Selection.named(program, skip, only), []
    if profiles:
        fitted = fit_profiles(profiles, program, progress)
    else:
        training = train(program, command, selection, exact, stdout, progress)
        if training.was_interrupted:
            raise KeyboardInterrupt
        if training.status and not ignore_failure:
            raise HotfoldError(
                f"The training command failed with status {training.status}, so {output} was not written; "
                "mend it, or pass --ignore-failure to use its counts."
            )
        fitted = Fitted(training.profile, 1.0)
    if autotune:
        rewritten, verdict = fastest(program, fitted.profile, settings, selection, command, progress)
        notes.append(verdict)
    else:
        rewritten = rewrite(program, fitted.profile, settings, selection, progress)
    result = summarize(program, fitted, rewritten)
    return replace(result, notes=[*notes, *result.notes, *write_program(output, rewritten.data, binary)])


def summarize(program: Program, fitted: Fitted, rewritten: Rewritten) -> Optimized:
    coverage, stats = Coverage(program, fitted.profile, rewritten.functions, fitted.is_sampled), rewritten.stats
    return Optimized(
        functions_rewritten=sum(bool(function.unit) for function in rewritten.functions),
        declined=declined_functions(program, coverage.reasons),
        profile_matched=fitted.matched * coverage.matched,
        executed_covered=coverage.share,
        changes={name: count for name, count in sorted(stats.items()) if name not in _NAMED_COUNTS},
        size_before=len(program.file.data),
        size_after=len(rewritten.data),
        notes=rewritten.notes,
        **{name: stats[name] for name in _NAMED_COUNTS},
    )
