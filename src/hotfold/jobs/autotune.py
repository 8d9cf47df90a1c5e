"""Time a few settings on the user's command, and keep the fastest."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from hotfold.binary.program import Program
from hotfold.binary.rewrite import Rewritten
from hotfold.binary.settings import Settings
from hotfold.jobs.checked import Checker
from hotfold.measure.patience import Patience
from hotfold.measure.ratio import ratio
from hotfold.measure.rounds import Rounds
from hotfold.measure.sides import Build, Programs
from hotfold.measure.trials import OUTPUT
from hotfold.measure.verdict import compare_outputs
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath
from hotfold.support.progress import Progress

_ROUNDS = 8
_CANDIDATES: dict[str, dict[str, Any]] = {
    "--no-reorder-blocks": {"reorder_blocks": False},
    "--no-copy-dispatch --no-promote-cases": {"copy_dispatch": False, "promote_cases": False},
    "--no-inline --no-promote-calls": {"inline": False, "promote_calls": False},
    "--no-align": {"align": False},
}


def fastest(
    program: Program,
    given: Rewritten,
    build: Callable[[Settings], Rewritten],
    command: Sequence[StrPath],
    checker: Checker | None,
    ignore_failure: bool,
    progress: Progress,
) -> tuple[Rewritten, str]:
    """Also returns a sentence on the choice. Another setting wins only if it is measurably faster than `given`.

    With a checker, only those that pass it are timed.
    """
    binary, original_data = program.file.path, program.file.data
    others = {name: build(replace(given.compiler.settings, **change)) for name, change in _CANDIDATES.items()}
    failed = [name for name, copy in others.items() if checker and checker.difference(copy)]
    copies = {"the given settings": given} | {name: copy for name, copy in others.items() if name not in failed}
    builds = [Build(binary, binary, original_data, original_data)]
    builds += [Build(f"the copy with {name}", binary, original_data, copy.data) for name, copy in copies.items()]
    files = checker.trials.files if checker and checker.trials.files.names else None
    stdin = checker.trials.launch.stdin if checker else None
    with ExitStack() as stack:
        rounds = Rounds(Programs(builds, command, stack), files, Patience(), progress)
        results = rounds.of_command(_ROUNDS, "auto", stdin, may_give_up=False, ignore_failure=ignore_failure).rounds
    original, *times, _ = ([run.seconds for run in column] for column in zip(*results, strict=True))
    if (not checker or OUTPUT in checker.trials.compared) and any(
        compare_outputs(results, number) == "differ" for number in range(1, len(copies) + 1)
    ):
        advice = "" if checker else "; pass --check to find the functions to blame"
        raise HotfoldError(
            f"The command prints something else with a copy of {binary}, so nothing was written{advice}."
        )
    gains = [ratio(times[0], each) for each in times]
    best = max(range(len(copies)), key=lambda number: gains[number].value if gains[number].low > 1 else 1.0)
    name = list(copies)[best]
    left_out = f" It left out what failed the check: {', '.join(failed)}." if failed else ""
    return copies[name], f"Autotuning kept {name}: {ratio(original, times[best])} times the original's speed.{left_out}"
