"""Time a few settings on the user's command, and keep the fastest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hotfold.binary.program import Program
from hotfold.binary.rewrite import Rewritten, rewrite
from hotfold.binary.selection import Selection
from hotfold.binary.settings import Settings
from hotfold.errors import HotfoldError
from hotfold.files import StrPath, scratch_folder
from hotfold.measure.compare import compare_outputs, time_programs
from hotfold.measure.launch import write_stand_in
from hotfold.measure.ratio import ratio
from hotfold.profile.counts import Profile
from hotfold.progress import Progress

_ROUNDS = 8
_CANDIDATES: dict[str, dict[str, Any]] = {
    "the given settings": {},
    "--no-reorder-blocks": {"reorder_blocks": False},
    "--no-copy-dispatch --no-promote-cases": {"copy_dispatch": False, "promote_cases": False},
    "--no-inline --no-promote-calls": {"inline": False, "promote_calls": False},
    "--no-align": {"align": False},
}


def fastest(
    program: Program,
    profile: Profile,
    settings: Settings,
    selection: Selection,
    command: Sequence[StrPath],
    progress: Progress,
) -> tuple[Rewritten, str]:
    """Also returns a sentence on the choice. Another setting wins only if it is measurably faster."""
    binary = program.file.path
    copies = [
        rewrite(program, profile, replace(settings, **change), selection, progress) for change in _CANDIDATES.values()
    ]
    with scratch_folder() as scratch:
        contents = [program.file.data, *(copy.data for copy in copies), program.file.data]
        paths = [write_stand_in(data, binary, scratch / str(number)) for number, data in enumerate(contents)]
        results, _ = time_programs(paths, binary, command, _ROUNDS, "auto", progress)
    original, *times, _ = ([run.seconds for run in column] for column in zip(*results, strict=True))
    if any(
        compare_outputs([[runs[0], runs[number], runs[-1]] for runs in results]) == "differ"
        for number in range(1, len(copies) + 1)
    ):
        raise HotfoldError(f"The command prints something else with a copy of {binary}, so nothing was written.")
    gains = [ratio(times[0], each) for each in times]
    best = max(range(len(copies)), key=lambda number: gains[number].value if gains[number].low > 1 else 1.0)
    speedup = ratio(original, times[best])
    return copies[best], f"Autotuning kept {list(_CANDIDATES)[best]}: {speedup} times the original's speed."
