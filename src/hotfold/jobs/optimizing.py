"""`optimize`."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import IO, Any

from hotfold.application.wheel import is_wheel
from hotfold.binary.program.selection import Functions, Selection
from hotfold.binary.settings import Settings
from hotfold.binary.summary.results import Optimized
from hotfold.binary.weights import MatchedProfile, match_profiles
from hotfold.jobs.app.subjects import Options
from hotfold.jobs.autotune import fastest
from hotfold.jobs.checked import checker_for
from hotfold.jobs.elsewhere import time_elsewhere
from hotfold.jobs.rewriting import Rewriting
from hotfold.jobs.training import MAY_BE_OUR_FAULT, Training, train
from hotfold.jobs.wheels import optimize_wheel, refuse_options
from hotfold.measure.observer import Observer
from hotfold.measure.placeholder import command_words
from hotfold.measure.trials import ending, fatal_signal
from hotfold.support.errors import HotfoldError
from hotfold.support.files import Paths, StrPath, path_list
from hotfold.support.progress import Progress, silent


def optimize(
    binary: StrPath,
    output: StrPath,
    command: Sequence[StrPath] = (),
    *,
    profiles: Paths = (),
    settings: Settings | None = None,
    skip: Functions = (),
    only: Functions = (),
    debug_file: StrPath | None = None,
    exact: bool = False,
    ignore_failure: bool = False,
    autotune: bool = False,
    check: bool = False,
    check_files: Paths = (),
    stdout: IO[Any] | None = None,
    progress: Progress = silent,
) -> Optimized:
    """Write a faster copy of `binary`, after checking it with the verifier.

    The counts come from `profiles` or, without any, from running `command` as `record` does. `autotune` times a few
    settings on `command` and keeps the fastest. `check` compares the result with the original on `command`, and leaves
    in place the functions that make a difference. `check_files` are compared too, and imply `check`.

    For a wheel, `{}` is a folder that holds it unpacked. The result is always checked, and is a `WheelOptimized`.
    """
    profiles, check_files, command = path_list(profiles), path_list(check_files), path_list(command or ())
    if is_wheel(binary):
        unfit = {"--profile": profiles, "--skip": skip, "--only": only, "--debug-file": debug_file}
        refuse_options(binary, {**unfit, "--autotune": autotune})
        options = Options(settings or Settings(), exact, ignore_failure, embeds_debug_files=True)
        return optimize_wheel(binary, output, command, options, check_files, stdout, progress)
    check = check or bool(check_files)
    if autotune or check or not profiles:
        if not command:
            raise HotfoldError("A command to run is needed, unless there is a profile and no check or autotuning.")
        command = command_words(command)
    job = Rewriting(binary, output, profiles, debug_file, progress)
    program = job.program
    selection, notes = Selection.named(program, skip, only), []
    matching = match_profiles(profiles, program, progress) if profiles else None
    observer = Observer()
    checking = checker_for(program, selection, command, check_files, [*job.inputs, output], progress)
    with checking if check else nullcontext() as checker:
        if checker:
            launch = checker.trials.launch
            checker.trials.launch = replace(launch, watcher=observer)
            checker.learn_original(ignore_failure, stdout)
            checker.trials.launch = launch
            matching = matching or MatchedProfile(checker.train(exact), 1.0)
            selection = checker.selection
        elif not matching:
            training = train(program, command, selection, exact, stdout, progress, observer)
            notes += _judge(training, ignore_failure, output)
            matching = MatchedProfile(training.profile, 1.0)
        build = partial(job.build, matching)
        build_given = partial(build, settings or Settings())
        rewritten = build_given(selection)
        if checker:
            if profiles:
                checker.require_use(rewritten)
            rewritten = checker.result(rewritten, build_given)
            selection, notes = checker.selection, checker.notes
        if autotune:
            build_other = partial(build, selection=selection)
            rewritten, verdict = fastest(program, rewritten, build_other, command, checker, ignore_failure, progress)
            notes = [verdict, *notes]
    result = job.write(matching, rewritten)
    notes = [*notes, *result.notes, *(time_elsewhere(observer.shares, binary) if observer.shares else [])]
    return replace(result, notes=notes, check=checker.report() if checker else None, saw_server=observer.saw_server)


def _judge(training: Training, ignore_failure: bool, output: StrPath) -> list[str]:
    """Returns notes, unless its counts are not to be used."""
    if training.was_interrupted:
        raise KeyboardInterrupt
    failure, was_killed = f"The training command {ending(training.status)}", fatal_signal(training.status)
    if training.status and not ignore_failure:
        advice = f"; {MAY_BE_OUR_FAULT}" if was_killed else "; mend it, or pass --ignore-failure to use its counts."
        raise HotfoldError(f"{failure}, so {output} was not written{advice}")
    return [*training.notes, *([f"{failure}; {MAY_BE_OUR_FAULT}"] if was_killed else [])]
