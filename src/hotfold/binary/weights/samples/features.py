"""What the model is told about each block: its code, its samples, and those of the functions that it calls.

A change here needs `make sample-model`.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hotfold.binary.arch.kinds import Trait
from hotfold.binary.weights.samples.sketch import FACTS, LINKS, NONE, Amounts, Sketch, heaviest, of_rarest_call

_CONDITIONS = _COMPARISON_FACTS = 16
_ENTRY_BYTES = 32  # About as much of a function runs once for each call.
_DENSITY_SCALE = 8
_LINE_BITS, _PAGE_BITS = 6, 12
_MOST_FALL_BYTES = 15


class Evidence(NamedTuple):
    addresses: NDArray[np.int64]
    """Those with samples, sorted."""
    samples: Amounts
    outcomes: Amounts | None
    """For each block, how often its branch was seen to be taken, and how often not. None without registers."""

    def between(self, starts: ArrayLike, ends: ArrayLike) -> Amounts:
        totals = np.append(0, self.samples.cumsum(dtype=float))
        return np.asarray(totals[self.addresses.searchsorted(ends)] - totals[self.addresses.searchsorted(starts)])

    def at_instructions(self, sketch: Sketch) -> Amounts:
        return self.between(sketch.instructions["address"], sketch.instructions["address"] + 1)


class Features(NamedTuple):
    """One row for each block."""

    values: NDArray[np.float16]
    """The first is its samples for each instruction, as a logarithm."""
    neighbours: NDArray[np.int32]
    """The rows that it hears from, or `NONE`. They lie in its own function."""
    samples: Amounts


def features_of(sketch: Sketch, evidence: Evidence) -> Features:
    blocks, hits, size = sketch.blocks, evidence.at_instructions(sketch), len(sketch.blocks)
    samples, lengths = sketch.by_block(hits), sketch.by_block(None)
    density = _DENSITY_SCALE * samples / np.maximum(lengths, 1)
    sources, targets, entries = sketch.edges["source"], sketch.edges["target"], blocks["entry"]
    outcomes = np.zeros((2, size)) if evidence.outcomes is None else evidence.outcomes
    ways_in = _WaysIn(sketch, density)
    amounts = [
        (density, samples, lengths, blocks["loop_depth"], *outcomes),
        _about_instructions(sketch, hits),
        _about_fetching(sketch, hits),
        (
            np.bincount(one, each, size)
            for one, other in ((sources, targets), (targets, sources))
            for each in (None, density[other])
        ),
        (np.bincount(entries, each, size)[entries] for each in (lengths, samples, samples > 0)),
        ways_in.amounts,
        _about_calls(sketch, evidence, density),
    ]
    columns = [(np.log1p(each) / 2).astype(np.float16) for group in amounts for each in group]
    columns += [each.astype(np.float16) for each in (samples > 0, *_about_code(sketch), *ways_in.facts())]
    columns += [np.full(size, each, np.float16) for each in (evidence.outcomes is not None, *_about_cpu(sketch, hits))]
    links = [*(blocks[link] for link in LINKS), *ways_in.links()]
    return Features(np.array(columns).T, np.stack(links, axis=1, dtype=np.int32), samples)


class _WaysIn:
    """A block that is reached by a taken branch waits for its code, and so gets more samples for each run."""

    def __init__(self, sketch: Sketch, density: Amounts) -> None:
        self._blocks = blocks = sketch.blocks
        sources, targets = sketch.edges["source"], sketch.edges["target"]
        gaps, size = blocks["origin"][targets] - blocks["site"][sources], len(blocks)
        falls = (blocks["next"][sources] == targets) & (gaps > 0) & (gaps <= _MOST_FALL_BYTES)
        self._busiest, self._second = heaviest(targets, sources, density, 2, size)
        (self._falling,), (self._jumping,) = (
            heaviest(targets[each], sources[each], density, 1, size) for each in (falls, ~falls)
        )
        self._is_taken = (self._busiest != NONE) & (blocks["taken"][self._busiest] == np.arange(size))
        weights = ~falls, density[sources] * ~falls, density[sources] * falls
        self.amounts = [np.bincount(targets, each, size) for each in weights]

    def links(self) -> list[Amounts]:
        """The last is the way that its busiest predecessor takes otherwise."""
        ways = (self._blocks[way][self._busiest] for way in ("next", "taken"))
        sibling = np.where(self._busiest == NONE, NONE, np.where(self._is_taken, *ways))
        return [self._busiest, self._second, self._falling, sibling]

    def facts(self) -> Iterator[Amounts]:
        blocks, busiest = self._blocks, self._busiest
        yield from (self._falling != NONE, busiest == self._falling, self._is_taken)
        yield (busiest != NONE) & (blocks["taken"][busiest] != NONE)
        for source, bits in product((busiest, self._jumping), (_LINE_BITS, _PAGE_BITS)):
            yield (source != NONE) & (blocks["site"][source] >> bits == blocks["origin"] >> bits)
        yield blocks["origin"] / (1 << _LINE_BITS) % 1


def _about_code(sketch: Sketch) -> Iterator[Amounts]:
    blocks = sketch.blocks
    yield from (blocks["facts"] >> bit & 1 for bit in range(FACTS))
    yield from (blocks["comparison"] >> bit & 1 for bit in range(_COMPARISON_FACTS))
    yield from (blocks["condition"] == condition for condition in range(_CONDITIONS))


def _about_instructions(sketch: Sketch, hits: Amounts) -> Iterator[Amounts]:
    """A sample names the instruction after the slow one. One that misses the cache may get any number of them."""
    owners, traits, size = sketch.instructions["block"], sketch.instructions["trait"].astype(int), len(sketch.blocks)
    from_start, from_end = sketch.positions()
    before, kinds = np.where(from_start > 0, np.roll(traits, 1), len(Trait)), len(Trait) + 1
    yield from np.bincount(traits * size + owners, None, len(Trait) * size).reshape(-1, size)
    yield from np.bincount(before * size + owners, hits, kinds * size).reshape(-1, size)
    for place in (from_start == 1, from_start == 2, from_end == 0, from_end == 1):
        yield sketch.by_block(hits * place)
    for place in (from_start == 0, from_end == 0, from_end == 1, from_end == 2):
        yield sketch.by_block(place & (traits == Trait.LOAD))
    yield from map(sketch.by_block, (hits > 0, np.log1p(hits), np.sqrt(hits)))


def _about_fetching(sketch: Sketch, hits: Amounts) -> Iterator[Amounts]:
    """The samples after a new cache line begins, those after a return, and those that had nothing to wait for."""
    addresses, traits = sketch.instructions["address"], sketch.instructions["trait"]
    from_start, _ = sketch.positions()
    lines = (addresses - 1) >> _LINE_BITS  # Inside a block, that in which the instruction before ends.
    is_fetched = lines != np.roll(lines, 1)
    is_returned = np.isin(np.roll(traits, 2), (Trait.CALL, Trait.INDIRECT_CALL))
    is_smooth = ~is_fetched & ~is_returned & (np.roll(traits, 1) != Trait.LOAD)
    for place, amount in product((is_fetched, is_returned, is_smooth), (1, hits, np.sqrt(hits))):
        yield sketch.by_block(amount * (place & (from_start > 1)))


def _about_cpu(sketch: Sketch, hits: Amounts) -> list[float]:
    """Intel's put many samples on the first instruction of a block and few on a branch; AMD's do the opposite."""
    is_hit, is_branch = hits > 0, sketch.instructions["trait"] == Trait.BRANCH
    return [
        min((is_hit & place).sum() / max(is_hit.mean() * place.sum(), 1), 2) - 1
        for place in (sketch.positions()[0] == 0, is_branch)
    ]


def _about_calls(sketch: Sketch, evidence: Evidence, density: Amounts) -> Iterator[Amounts]:
    """Of the callee with the fewest samples, which bounds a block's count; and for an entry, of its callers."""
    (calls, callee, own, functions), size = sketch.numbered_calls(), len(sketch.blocks)
    starts, ends = calls["callee"], calls["callee_end"]
    of_callers = [np.bincount(callee, each, functions) for each in (None, density[calls["block"]])]
    inside, at_entry = (evidence.between(starts, each) for each in (ends, np.minimum(starts + _ENTRY_BYTES, ends)))
    of_callee = ends - starts, inside, at_entry, *(each[callee] for each in of_callers)
    yield from of_rarest_call(calls, inside, of_callee, size)
    yield from (np.bincount(sketch.entries, each[own], size) for each in of_callers)
