"""Which call paths weigh more in one profile than in another, whose program may have been rebuilt."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from hotfold.calltree.tree import NO_PARENT, Columns, Function, Tree, Weight

# What compilers and linkers number anew in each build.
_NUMBERED = re.compile(
    r"(?: \()?(?:\.(?:isra|constprop|part|cold|llvm|lto_priv|__uniq)(?:\.\d+)?)+\)?$|::h[0-9a-f]{16}$"
)
_MOST_PATHS = 20


@dataclass(frozen=True)
class Change:
    path: list[str]
    old: int
    new: int
    """In the path's last function alone."""


@dataclass(frozen=True)
class Growth:
    weight: Weight
    old: int
    new: int
    ratio: float
    grown: list[Change]
    """Like the next, the largest changes first, and at most 20."""
    shrunk: list[Change]


def growth(old: Tree, new: Tree, weight: Weight) -> Growth:
    before, after = old.own_of(weight), new.own_of(weight)
    # One tree of both, with a column for each.
    own = np.append(before, np.zeros_like(after)), np.append(np.zeros_like(before), after)
    both = Tree(
        [*_with_new_names(old.functions, new.functions), *new.functions],
        np.append(old.parent, np.where(new.parent == NO_PARENT, NO_PARENT, new.parent + len(before))),
        np.append(old.function, new.function + len(old.functions)),
        Columns(*own, *own),
    ).renamed(lambda each: Function(_NUMBERED.sub("", each.name)), lambda each: each.name)
    before, after = both.own[:2]

    def change(row: int) -> Change:
        names, above = [], row
        while above != NO_PARENT:
            names.append(both.functions[both.function[above]].name)
            above = both.parent[above]
        return Change(names[::-1], int(before[row]), int(after[row]))

    gain = (after - before).astype(np.int64)
    changed = np.flatnonzero(gain)
    order = changed[np.argsort(-gain[changed], kind="stable")]
    grown = [change(row) for row in order[:_MOST_PATHS].tolist() if gain[row] > 0]
    shrunk = [change(row) for row in order[::-1][:_MOST_PATHS].tolist() if gain[row] < 0]
    totals = int(before.sum()), int(after.sum())
    return Growth(weight, *totals, totals[1] / totals[0], grown, shrunk)


def _with_new_names(old: Sequence[Function], new: Sequence[Function]) -> list[Function]:
    """A function without a symbol is named by its address, which a rebuild changes."""
    old_files, new_files = _nameless(old), _nameless(new)
    is_same_file = len(old_files) == len(new_files) == 1
    matches: dict[Function, Function] = {}
    for name, functions in old_files.items():
        matches |= _matches(functions, next(iter(new_files.values())) if is_same_file else new_files.get(name, []))
    return [
        each if each.fingerprint is None else matches.get(each, Function(f"{each.name} (old build)")) for each in old
    ]


def _nameless(functions: Sequence[Function]) -> dict[str, list[Function]]:
    files = defaultdict(list)
    for function in functions:
        if function.fingerprint is not None:
            files[os.path.basename(function.file).partition(".so")[0]].append(function)
    return files


def _matches(old: list[Function], new: list[Function]) -> dict[Function, Function]:
    """By their opcodes where those are unique; then by their order, which also pairs those that have changed."""
    marks = [[each.fingerprint for each in side] for side in (old, new)]
    if marks[0] == marks[1]:
        return dict(zip(old, new, strict=True))
    old_counts, new_counts = map(Counter, marks)
    unique = {
        each.fingerprint: each for each in new if new_counts[each.fingerprint] == old_counts[each.fingerprint] == 1
    }
    matches = {each: unique[each.fingerprint] for each in old if each.fingerprint in unique}
    for _, start, end, new_start, new_end in SequenceMatcher(None, marks[0], marks[1]).get_opcodes():
        before = [each for each in old[start:end] if each.fingerprint not in unique]
        after = [each for each in new[new_start:new_end] if each.fingerprint not in unique]
        if len(before) == len(after):
            matches |= zip(before, after, strict=True)
    return matches
