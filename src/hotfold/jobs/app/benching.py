"""`app bench`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from hotfold.application.record import saved_original
from hotfold.application.status import find_covers, left_out
from hotfold.measure.compare import BenchOptions, Comparison, compare
from hotfold.measure.sides import CoveredFiles
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath


def bench_app(folder: StrPath, command: Sequence[StrPath], **options: Unpack[BenchOptions]) -> Comparison:
    """Time `command` with the optimized files of `folder` against their originals. The options are those of `bench`."""
    covers = find_covers(folder)
    notes = [left_out(file) for file in covers.stale]
    pairs: dict[str, tuple[StrPath, StrPath]] = {
        path: (saved_original(path) or path, output) for path, output in covers.usable.items()
    }
    for path in covers.installed:
        if original := saved_original(path):
            pairs[path] = original, path
        else:
            notes.append(f"{path} was left out: it is optimized already, and its original is not here.")
    if not pairs:
        cause = notes[0] if notes else "No file in it was optimized."
        raise HotfoldError(f"{folder} has no file to compare. {cause} Run `hotfold app optimize` again.")
    result = compare(lambda words, stack: CoveredFiles(folder, pairs, words, stack), command, options)
    return replace(result, notes=[*notes, *result.notes])
