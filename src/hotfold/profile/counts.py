"""What a profile holds, in the addresses of the file that it describes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hotfold.profile.shapes import Shapes

EDGE = np.dtype([("source", "<u4"), ("target", "<u4"), ("count", "<i8")])
Edges = NDArray[Any]
"""Rows of `EDGE`, sorted by source and target, each pair once and with a count above zero."""

# Sources that are no instruction.
CALLED = 0  # The function at the target was entered.
RESUMED = 1  # The unwinder or the old code came to the target.
UNKNOWN_TARGET = 0  # In another file.

MAX_TOTAL = 1 << 60
"""The largest sum of a profile's counts. One core needs decades to get there, and a few such sums still fit 64 bits."""


def check_counts(*tables: NDArray[np.int64]) -> None:
    """Refuses negative and impossibly large counts. Call before adding them up, which could overflow."""
    if any((table < 0).any() for table in tables) or sum(table.sum(dtype=float) for table in tables) > MAX_TOTAL:
        raise ValueError("no run could reach its counts")


def edges_from(sources: ArrayLike, targets: ArrayLike, counts: ArrayLike) -> Edges:
    """Adds up the counts of equal pairs."""
    amounts = np.asarray(counts, np.int64)
    keys = (np.asarray(sources, np.uint64) << np.uint64(32) | np.asarray(targets, np.uint64))[amounts != 0]
    distinct, position = np.unique(keys, return_inverse=True)
    edges = np.zeros(len(distinct), EDGE)
    edges["source"], edges["target"] = distinct >> np.uint64(32), distinct & np.uint64(0xFFFFFFFF)
    totals = np.zeros(len(distinct), np.int64)
    np.add.at(totals, position, amounts[amounts != 0])
    edges["count"] = totals
    return edges[totals > 0]


def edges_of(rows: Iterable[tuple[int, int, int]]) -> Edges:
    return summed([np.array(list(rows), EDGE)])


def summed(tables: Sequence[Edges]) -> Edges:
    rows = np.concatenate([np.zeros(0, EDGE), *tables])
    return edges_from(rows["source"], rows["target"], rows["count"])


def _no_edges() -> Edges:
    return np.zeros(0, EDGE)


@dataclass(frozen=True)
class Profile:
    code_id: bytes
    edges: Edges = field(default_factory=_no_edges)
    """From the last instruction of a block, to where control went next."""
    targets: Edges = field(default_factory=_no_edges)
    """From an indirect call or tail call, to the function that it reached."""
    shapes: Shapes | None = None
    has_jump_erratum: bool = False
    """Whether a CPU that the counts come from is slow at branches that touch a 32-byte boundary."""
    calls_by_caller: Mapping[tuple[int, int], float] = field(default_factory=dict)
    """For a caller and its callee: the calls that the callee makes there, over its mean. It is never stored."""

    @property
    def total(self) -> int:
        return int(self.edges["count"].sum())

    def entries(self) -> dict[int, int]:
        return self.arrivals(CALLED)

    def arrivals(self, source: int) -> dict[int, int]:
        """The count for each target of one source."""
        edges = self.edges[self.edges["source"] == source]
        return dict(zip(edges["target"].tolist(), edges["count"].tolist(), strict=True))

    def addresses(self) -> NDArray[np.int64]:
        """Sorted addresses that ran."""
        return np.unique(self.edges["target"]).astype(np.int64)


def merged(profiles: Sequence[Profile]) -> Profile:
    """The sum of profiles of the same code."""
    shapes = [profile.shapes for profile in profiles if profile.shapes]
    if len(shapes) > 1:  # Each may have counted other functions.
        shapes = [
            Shapes.of(
                sorted({each.address: each for one in shapes for each in one}.values(), key=attrgetter("address"))
            )
        ]
    return Profile(
        profiles[0].code_id,
        summed([profile.edges for profile in profiles]),
        summed([profile.targets for profile in profiles]),
        shapes[0] if shapes else None,
        any(profile.has_jump_erratum for profile in profiles),
    )
