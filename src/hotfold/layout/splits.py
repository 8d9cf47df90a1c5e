"""Where to cut a function's blocks into fragments."""

import random
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

# BOLT's model of what a jump and a call are worth at a distance.
_JUMP_POWER, _CALL_POWER, _CALL_WEIGHT = -0.15, -0.05, 0.95
_MAX_CUTS = 64  # Tried in one function, so that a huge one takes no longer than its size warrants.


def random_cuts(block_count: int, several: bool, generator: random.Random) -> list[int]:
    """The positions at which a new fragment starts."""
    if block_count < 2:
        return []
    return sorted(generator.sample(range(1, block_count), generator.randint(1, block_count - 1) if several else 1))


class Surroundings(NamedTuple):
    """Where a function lies before any warm part is split off. Positions count from the start of the hot code."""

    start: int
    hot_end: int
    gain_per_byte: float
    """The score that calls across the function gain for each byte that moves out of it."""


def call_score(count: float, distance: int) -> float:
    return float(_CALL_WEIGHT * count * (abs(distance) + 1) ** _CALL_POWER)


def call_gain_per_byte(count: float, distance: int) -> float:
    return call_score(count, distance) * -_CALL_POWER / (abs(distance) + 1)


def warm_cut(
    sizes: Sequence[int],
    edges: Sequence[tuple[int, int, int]],
    calls: Sequence[tuple[int, int, int]],
    surroundings: Surroundings,
) -> int:
    """How many of the blocks that ran stay hot. A call is its block, its callee's position and its count."""
    offsets = list(accumulate(sizes, initial=0))
    likeliest = {source: target for source, target, _ in sorted(edges, key=lambda edge: edge[2])}

    def score(cut: int) -> float:
        moved_bytes = offsets[-1] - offsets[cut]
        to_warm = surroundings.hot_end - moved_bytes - offsets[cut]

        def position(block: int) -> int:
            return offsets[block] + (surroundings.start if block < cut else to_warm)

        def callee_position(old: int) -> int:
            return old - moved_bytes if old > surroundings.start else old

        jumps = sum(
            count * (abs(position(target) - position(source) - sizes[source]) + 1) ** _JUMP_POWER
            for source, target, count in edges
        )
        own_calls = sum(call_score(count, callee_position(callee) - position(block)) for block, callee, count in calls)
        return float(jumps + own_calls + moved_bytes * surroundings.gain_per_byte)

    cuts = [cut for cut in range(len(sizes) - 1, 0, -1) if likeliest.get(cut - 1) != cut]
    return max([len(sizes), *cuts[:: len(cuts) // _MAX_CUTS + 1]], key=score)
