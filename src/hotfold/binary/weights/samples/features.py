"""What the model is told about each block: its code, its samples, and those of the functions that it calls.

A change here needs `make sample-model`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hotfold.binary.arch.kinds import Trait
from hotfold.binary.weights.samples.sketch import FACTS, LINKS, NONE, Sketch

Amounts = NDArray[Any]

_CONDITIONS = _COMPARISON_FACTS = 16
_ENTRY_BYTES = 32  # About as much of a function runs once for each call.
_DENSITY_SCALE = 8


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
    amounts = [
        (density, samples, lengths, blocks["loop_depth"], *outcomes),
        _about_instructions(sketch, hits),
        (
            np.bincount(one, each, size)
            for one, other in ((sources, targets), (targets, sources))
            for each in (None, density[other])
        ),
        (np.bincount(entries, each, size)[entries] for each in (lengths, samples, samples > 0)),
        _about_calls(sketch, evidence, density),
    ]
    columns = [(np.log1p(each) / 2).astype(np.float16) for group in amounts for each in group]
    columns += [each.astype(np.float16) for each in (samples > 0, *_about_code(sketch))]
    columns += [np.full(size, each, np.float16) for each in (evidence.outcomes is not None, *_about_cpu(sketch, hits))]
    links = [*(blocks[link] for link in LINKS), *_heaviest(targets, sources, density, 2, size)]
    return Features(np.array(columns).T, np.stack(links, axis=1, dtype=np.int32), samples)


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


def _about_cpu(sketch: Sketch, hits: Amounts) -> list[float]:
    """Intel's put many samples on the first instruction of a block and few on a branch; AMD's do the opposite."""
    is_hit, is_branch = hits > 0, sketch.instructions["trait"] == Trait.BRANCH
    return [
        min((is_hit & place).sum() / max(is_hit.mean() * place.sum(), 1), 2) - 1
        for place in (sketch.positions()[0] == 0, is_branch)
    ]


def _about_calls(sketch: Sketch, evidence: Evidence, density: Amounts) -> Iterator[Amounts]:
    """Of the callee with the fewest samples, which bounds a block's count; and for an entry, of its callers."""
    calls, size = sketch.calls[sketch.calls["callee_end"] > sketch.calls["callee"]], len(sketch.blocks)
    starts, ends = calls["callee"], calls["callee_end"]
    called, which = np.unique(np.append(starts, sketch.blocks["origin"][sketch.entries]), return_inverse=True)
    callee, own = which[: len(calls)], which[len(calls) :]
    of_callers = [np.bincount(callee, each, len(called)) for each in (None, density[calls["block"]])]
    inside, at_entry = (evidence.between(starts, each) for each in (ends, np.minimum(starts + _ENTRY_BYTES, ends)))
    (rarest,) = _heaviest(calls["block"], np.arange(len(calls)), -inside, 1, size)
    for each in (ends - starts, inside, at_entry, *(each[callee] for each in of_callers)):
        yield np.append(each, 0)[rarest]
    yield from (np.bincount(sketch.entries, each[own], size) for each in of_callers)


def _heaviest(groups: Amounts, members: Amounts, weights: Amounts, count: int, size: int) -> Amounts:
    """For each of `size` groups, its `count` members of the highest weight, or `NONE`."""
    order = np.lexsort((-weights[members], groups))
    groups, members = groups[order], members[order]
    ranks = np.arange(len(groups)) - groups.searchsorted(groups)
    chosen = np.full((count, size), NONE)
    chosen[ranks[ranks < count], groups[ranks < count]] = members[ranks < count]
    return chosen
