"""Put a profile's counts on a function's blocks and edges."""

import numpy as np

from hotfold.binary.mir.cfg import Block, Function
from hotfold.profile.counts import CALLED, RESUMED, Profile

# Only hot code is made larger: the edges that together make up the first share of all counts, or alone the second.
_HOT_SHARE, _OWN_SHARE = 0.99, 1e-4
# Regions are slow to compile, and gain least in large programs, which wait for the instruction cache.
_HOTTEST_SHARE, _MAX_HOTTEST_EDGES = 0.95, 20_000
_LEAST_HOT_COUNT = 64


class Weights:
    def __init__(self, profile: Profile) -> None:
        edges = profile.edges
        self._keys = edges["source"].astype(np.int64) << 32 | edges["target"]
        self._counts = np.append(edges["count"], 0)
        self.entries = profile.entries()
        self.calls_by_caller = profile.calls_by_caller
        self.resumed = profile.arrivals(RESUMED)
        self.targets: dict[int, list[tuple[int, int]]] = {}
        """For each indirect call: its count for each target, and that target."""
        for site, target, count in profile.targets.tolist():
            self.targets.setdefault(site, []).append((count, target))
        self.hot, self.hottest = _least_counts(profile)

    def attach(self, function: Function) -> list[int]:
        """Returns the rows of the profile's edges that found their place."""
        blocks = function.nodes
        other_entries = list(dict.fromkeys((*function.exceptions.pads.values(), *function.entries.patches.values())))
        keys = [block.site << 32 | successor.origin for block in blocks for successor in block.successors]
        keys += [CALLED << 32 | function.address, *(RESUMED << 32 | block.origin for block in other_entries)]
        rows = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        rows = np.where(self._keys[rows] == keys, rows, -1)
        counts = iter(self._counts[rows].tolist())
        for block in blocks:
            for position, successor in enumerate(block.successors):
                block.counts[position] = count = next(counts)
                successor.count += count
        for block in (function.entry, *other_entries):
            block.count += next(counts)
        for block in blocks:
            if isinstance(block, Block) and block.access:
                block.counts = [block.count]
            elif block.counts:
                # Lost increments and samples can leave less going in than coming out.
                block.count = max(block.count, sum(block.counts))
        return list(rows[rows >= 0].tolist())


def _least_counts(profile: Profile) -> tuple[int, int]:
    """Of a hot edge, and of one of the hottest."""
    falling = np.append(np.sort(profile.edges["count"])[::-1], 0)
    shares = falling.cumsum(dtype=float)
    hot, hottest = shares.searchsorted([_HOT_SHARE * shares[-1], _HOTTEST_SHARE * shares[-1]])
    counts = np.minimum(falling[[hot, min(hottest, _MAX_HOTTEST_EDGES)]], _OWN_SHARE * shares[-1])
    return max(int(counts[0]), _LEAST_HOT_COUNT), max(int(counts[1]), _LEAST_HOT_COUNT)
