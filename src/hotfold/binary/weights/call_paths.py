"""What a recording of call paths adds to a profile: under which callers a function makes calls of its own."""

from collections.abc import Collection

import numpy as np

from hotfold.binary.program import Program
from hotfold.calltree import recording_layout
from hotfold.calltree.recording import functions_by_file, read_recording
from hotfold.calltree.store import map_file
from hotfold.calltree.tree import NO_PARENT
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_start

_LEAST_ENTRIES = 64


def has_call_paths(path: StrPath) -> bool:
    return read_start(path, len(recording_layout.MAGIC)) == recording_layout.MAGIC


def calls_by_caller(path: StrPath, program: Program) -> dict[tuple[int, int], float]:
    """As for a `Profile`. A recording lacks the calls into other files, so only ratios are of use."""
    contents = map_file(path)
    tree = read_recording(path, contents)
    fitting = (each for each in functions_by_file(contents) if _fits(each.values(), program))
    if not (addresses := next(fitting, None)):
        raise HotfoldError(f"The call paths in {path} are not of {program.file.path}; record them again.")
    rows, size = np.flatnonzero(tree.parent != NO_PARENT), len(tree.functions)
    entries = tree.own.entries.astype(float)
    made = np.bincount(tree.parent[rows], entries[rows], len(entries)) + tree.own.recursive_entries
    means = np.bincount(tree.function, made, size) / np.maximum(np.bincount(tree.function, entries, size), 1)
    pairs, pair_of = np.unique(tree.function[tree.parent[rows]] * size + tree.function[rows], return_inverse=True)
    columns = *np.divmod(pairs, size), np.bincount(pair_of, entries[rows]), np.bincount(pair_of, made[rows])
    return {
        (addresses[caller], addresses[callee]): calls / count / float(means[callee])
        for caller, callee, count, calls in zip(*(column.tolist() for column in columns), strict=True)
        if count >= _LEAST_ENTRIES and means[callee] and caller in addresses and callee in addresses
    }


def _fits(addresses: Collection[int], program: Program) -> bool:
    return bool(addresses) and all(map(program.part_starting_at, addresses))
