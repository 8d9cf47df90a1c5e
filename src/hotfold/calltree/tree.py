"""Call paths as columns, one row a path. A compiler's run has millions, too many for an object each."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Counts = NDArray[np.uint64]
Mask = NDArray[np.bool_]
Weight = Literal["calls", "instructions"]
NO_PARENT = -1
OVER_LIMIT, SMALLER_PATHS = "[over memory limit]", "[smaller paths]"


class Function(NamedTuple):
    """Or a mark, whose name is in brackets."""

    name: str
    file: str = ""
    """The source file; for a recording, the program or library."""
    line: int = 0
    folder: str = ""
    """What `file` is relative to."""
    fingerprint: int | None = None
    """For a function without a name."""


class Columns(NamedTuple):
    """What is counted on a path itself, without the paths below it."""

    entries: Counts
    recursive_entries: Counts
    calls: Counts
    """`entries`, plus the calls that were folded into the path."""
    instructions: Counts


@dataclass(frozen=True)
class Tree:
    """Rows are ordered by depth, and no two have the same parent and function. Only `merged` takes any other."""

    functions: Sequence[Function]
    parent: Indices
    function: Indices
    own: Columns
    has_instructions: bool = False
    lost: int = 0
    """Calls for which the file had no room."""
    lost_threads: int = 0

    @property
    def usual_weight(self) -> Weight:
        return "instructions" if self.has_instructions else "calls"

    @cached_property
    def depth(self) -> Indices:
        return _depths(self.parent)

    @cached_property
    def total_calls(self) -> Counts:
        return self._totals(self.own.calls)

    @cached_property
    def total_instructions(self) -> Counts:
        return self._totals(self.own.instructions)

    def own_of(self, weight: Weight) -> Counts:
        return self.own.calls if weight == "calls" else self.own.instructions

    def total_of(self, weight: Weight) -> Counts:
        return self.total_calls if weight == "calls" else self.total_instructions

    def _totals(self, own: Counts) -> Counts:
        totals = own.copy()
        for level in reversed(_levels(self.depth)[1:]):
            np.add.at(totals, self.parent[level], totals[level].copy())
        return totals

    def heaviest(self, weight: Weight, most: int | None = None, min_share: float = 0, depth: int | None = None) -> Mask:
        """Which paths to show. The callers of each are among them."""
        totals = self.total_of(weight)
        chosen = (totals >= min_share * float(self.own_of(weight).sum())) & (
            (self.total_calls > 0) | (self.total_instructions > 0)
        )
        if depth is not None:
            chosen &= self.depth < depth
        if most is not None and len(rows := np.flatnonzero(chosen)) > most:
            least = np.partition(totals[rows], -most)[-most]
            ties = rows[totals[rows] == least]  # Callers come first.
            chosen &= totals > least
            chosen[ties[: most - int(chosen.sum())]] = True
        return chosen

    def renamed(self, rename: Callable[[Function], Function], key: Callable[[Function], Hashable]) -> "Tree":
        """Functions with equal keys become one."""
        numbers: dict[Hashable, int] = {}
        functions: list[Function] = []
        new_numbers = np.zeros(len(self.functions), np.int64)
        for number in np.flatnonzero(np.bincount(self.function)).tolist():
            function = rename(self.functions[number])
            new_numbers[number] = numbers.setdefault(key(function), len(numbers))
            functions += [function] * (len(numbers) - len(functions))
        return replace(self, functions=functions, function=new_numbers[self.function]).merged()

    def folded(self, is_hidden: Mask) -> "Tree":
        """The counts and callees of these paths go to their callers. A root has none, and stays."""
        if not (is_hidden := is_hidden & (self.parent != NO_PARENT)).any():
            return self
        heir = np.where(is_hidden, self.parent, np.arange(len(is_hidden)))
        while len(open_rows := np.flatnonzero(is_hidden[heir])):
            heir[open_rows] = heir[heir[open_rows]]
        number, kept = np.cumsum(~is_hidden) - 1, np.flatnonzero(~is_hidden)
        calls, instructions = (sums(number[heir], each, len(kept)) for each in (self.own.calls, self.own.instructions))
        own = Columns(self.own.entries[kept], self.own.recursive_entries[kept], calls, instructions)
        parent = np.where(self.parent[kept] == NO_PARENT, NO_PARENT, number[heir[self.parent[kept]]])
        return replace(self, parent=parent, function=self.function[kept], own=own).merged()

    def thinned(self, shown: Mask) -> "Tree":
        """Under each path, one mark stands for all that are not shown."""
        is_first = ~shown & (shown[self.parent] | (self.parent == NO_PARENT))
        entries, recursive = (np.where(shown, each, np.uint64(0)) for each in self.own[:2])
        marked = replace(
            self,
            functions=[*self.functions, Function(SMALLER_PATHS)],
            function=np.where(is_first, len(self.functions), self.function),
            own=self.own._replace(entries=entries, recursive_entries=recursive),
        )
        return marked.folded(~shown & ~is_first).merged()

    def under_marks(self, marks: Indices) -> "Tree":
        """Put the function `marks[row]` between each row and its parent, unless that is negative. Merge afterwards."""
        rows, parent = np.flatnonzero(marks >= 0), self.parent.copy()
        parent[rows] = len(parent) + np.arange(len(rows))
        return replace(
            self,
            parent=np.append(parent, self.parent[rows]),
            function=np.append(self.function, marks[rows]),
            own=Columns(*(np.append(each, np.zeros(len(rows), np.uint64)) for each in self.own)),
        )

    def merged(self) -> "Tree":
        """From rows in any order, of which several may have the same path."""
        depth, width = _depths(self.parent), max(len(self.functions), 1)
        order = np.argsort(depth.astype(np.min_scalar_type(depth.max(initial=0))), kind="stable")
        new_row = np.full(len(order) + 1, NO_PARENT)  # The last is what `NO_PARENT` indexes.
        keys, count = [np.zeros(0, np.int64)], 0
        for level in _levels(depth[order]):
            rows = order[level]
            found, which = np.unique(new_row[self.parent[rows]] * width + self.function[rows], return_inverse=True)
            new_row[rows] = count + which
            keys.append(found)
            count += len(found)
        parent, function = np.divmod(np.concatenate(keys), width)
        own = Columns(*(sums(new_row[:-1], each, count) for each in self.own))
        return replace(self, parent=parent, function=function, own=own)


def sums(groups: Indices, counts: Counts, size: int) -> Counts:
    result = np.zeros(size, np.uint64)
    np.add.at(result, groups, counts)
    return result


def _depths(parent: Indices) -> Indices:
    """Each step doubles the distance that every row has looked up."""
    above = np.append(parent, NO_PARENT).astype(np.int32)
    depth = (above != NO_PARENT).astype(np.int32)
    while (above != NO_PARENT).any():
        depth += depth[above]
        above = above[above]
    return np.array(depth[:-1], np.int64)


def _levels(rising_depths: Indices) -> list[slice]:
    starts = np.searchsorted(rising_depths, np.arange(rising_depths.max(initial=-1) + 2))
    return [slice(*bounds) for bounds in pairwise(starts.tolist())]
