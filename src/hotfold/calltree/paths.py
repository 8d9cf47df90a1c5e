"""A profile as people read it: one tree of call paths, with threads, runs and call sites merged."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from hotfold.calltree.tree import NO_PARENT, OVER_LIMIT, Mask, Tree, Weight


@dataclass(slots=True, eq=False)
class CallPath:
    """A function, as reached by one chain of calls; or a mark in brackets."""

    name: str
    """Demangled. A profile that came from LLVM has only the function's number."""
    file: str = ""
    line: int = 0
    """Where the function is defined; 0 if that is unknown. For a recording, the file is the program or library."""
    entries: int = 0
    recursive_entries: int = 0
    """The part of `entries` that was made while the function was already on the path."""
    total: int = 0
    """`entries`, plus those of every path below, shown or not."""
    children: list["CallPath"] = field(default_factory=list, repr=False)
    """The heaviest first."""
    instructions: int = 0
    """Those run in this function on this path, and in what was folded into it. Only a recording has any."""
    total_instructions: int = 0
    folded_calls: int = 0
    """Those of the functions that were folded into this one."""

    def own_of(self, weight: Weight) -> int:
        return self.entries + self.folded_calls if weight == "calls" else self.instructions

    def total_of(self, weight: Weight) -> int:
        return self.total if weight == "calls" else self.total_instructions


@dataclass(frozen=True)
class CallPaths:
    """The call paths of a profile. The sums cover those that were left out too."""

    roots: list[CallPath]
    """The first counted function of each thread."""
    lost: int
    """Calls that went uncounted because the file could not grow."""
    calls: int
    instructions: int | None
    """None unless the profile is a recording."""
    weight: Weight
    """What the paths were chosen and ordered by."""
    left_out: int
    """How many paths."""
    over_limit: float
    """The share of the weight that lies under `[over memory limit]`."""
    lost_threads: int

    def walk(self) -> Iterator[tuple[int, CallPath]]:
        """Each path with its depth, from 0, before the paths below it."""
        pending = [(0, root) for root in reversed(self.roots)]
        while pending:
            depth, path = pending.pop()
            yield depth, path
            pending += [(depth + 1, child) for child in reversed(path.children)]


def paths_of(tree: Tree, weight: Weight, shown: Mask) -> CallPaths:
    top, rows = CallPath(""), np.flatnonzero(shown)
    paths = {NO_PARENT: top}
    columns = (tree.parent, tree.function, *tree.own, tree.total_calls, tree.total_instructions)
    for row, parent, function, entries, recursive, calls, instructions, *totals in zip(
        rows.tolist(), *(each[rows].tolist() for each in columns), strict=True
    ):
        name, file, line = tree.functions[function][:3]
        path = paths[row] = CallPath(name, file, line, entries, recursive, totals[0])
        path.instructions, path.total_instructions, path.folded_calls = instructions, totals[1], calls - entries
        paths.get(parent, top).children.append(path)
    for path in paths.values():
        path.children.sort(key=lambda child: (-child.total_of(weight), child.name, child.file))
    roots = np.flatnonzero(tree.parent == NO_PARENT).tolist()
    over = sum(
        int(tree.total_of(weight)[row]) for row in roots if tree.functions[tree.function[row]].name == OVER_LIMIT
    )
    return CallPaths(
        top.children,
        tree.lost,
        int(tree.own.calls.sum()),
        int(tree.own.instructions.sum()) if tree.has_instructions else None,
        weight,
        int(tree.heaviest(weight).sum()) - len(rows),
        over / max(int(tree.own_of(weight).sum()), 1),
        tree.lost_threads,
    )
