"""What a first estimate of all other code says about each block. A change here needs `make sample-model`.

A test that was inlined in a hundred places goes the same way in most, and a few of those have enough samples to tell.
No block is told its own estimate.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.weights.samples.sketch import NONE, Amounts, Sketch, of_rarest_call

HINTS = 22
_ESTIMATE_WEIGHT = 3  # In outcomes.
_TELLING_RUNS = 0.3  # A block that is estimated to run this much has half a vote.
_FEW_VOTES, _FEW_RUNS = 0.1, 0.02


class Estimates(NamedTuple):
    runs: NDArray[np.float64]
    """Of each block, in the samples that one instruction of average cost would then get."""
    taken: NDArray[np.float64]
    """The share of those that take its branch."""

    def ways(self, outcomes: Amounts | None) -> Amounts:
        """The weights of each branch being taken and of its not being taken, with what registers showed."""
        ways: Amounts = _ESTIMATE_WEIGHT * np.array([self.taken, 1 - self.taken])
        return ways if outcomes is None else ways + outcomes


def hints_for(sketch: Sketch, estimates: Estimates, outcomes: Amounts | None) -> NDArray[np.float16]:
    """A row for each block. The last column says that there are hints."""
    callees, about_calls = _about_calls(sketch, estimates.runs)
    columns = [
        *_from_like_branches(sketch, estimates, outcomes),
        *about_calls,
        *_from_like_blocks(sketch, estimates.runs, callees),
        np.ones(len(sketch.blocks)),
    ]
    return np.array(columns, np.float16).T


def _from_like_branches(sketch: Sketch, estimates: Estimates, outcomes: Amounts | None) -> Iterator[Amounts]:
    """Those that test the same, and those that choose between the same blocks. A copy may test the opposite."""
    blocks, ways = sketch.blocks, estimates.ways(outcomes)
    condition, is_opposite = np.divmod(blocks["condition"], 2)

    def turned(pair: Amounts) -> Amounts:
        return np.where(is_opposite, pair[::-1], pair)

    votes = turned(ways / ways.sum(0)) * _vote(estimates.runs)
    one, other = turned(blocks["idiom"][np.array([blocks["taken"], blocks["next"]])])
    for kind in (blocks["test"], blocks["whole_test"], (3 * one + other) * (one != 0) * (other != 0)):
        groups = (8 * kind + condition) * (kind != 0) * (blocks["taken"] != NONE)
        yield from _tally(turned(_of_others(groups, votes)))


def _from_like_blocks(sketch: Sketch, runs: Amounts, callees: Amounts) -> Iterator[Amounts]:
    """How often those that call the same function, and those of the same idiom, follow their dominators."""
    dominators = sketch.blocks["dominator"]
    shares = np.minimum(runs / (runs[dominators] + 1e-9), 1)
    votes = np.array([shares, 1 - shares]) * _vote(runs[dominators]) * (dominators != NONE)
    for groups in (callees, sketch.blocks["idiom"]):
        yield from _tally(_of_others(groups, votes))


def _about_calls(sketch: Sketch, runs: Amounts) -> tuple[Amounts, list[Amounts]]:
    """A function runs as often as its callers call it. Also returns each block's rarest callee, or 0."""
    (calls, callee, own, functions), entries, size = sketch.numbered_calls(), sketch.entries, len(runs)
    entered, called = np.bincount(own, runs[entries], functions), np.bincount(callee, runs[calls["block"]], functions)
    by_others = np.maximum(called[callee] - runs[calls["block"]], 0)
    of_callee = calls["callee"], entered[callee], called[callee], by_others
    addresses, callee_entered, callee_called, by_others = of_rarest_call(
        calls, entered[callee] + by_others, of_callee, size
    )
    own_called = np.repeat(called[own], np.diff(entries, append=size))
    amounts = callee_entered, by_others, np.maximum(callee_entered - by_others, 0), own_called
    pairs = np.array([(callee_entered, callee_called), (own_called, runs[sketch.blocks["entry"]])])
    return addresses, [*(np.log1p(30 * each) / 3 for each in amounts), *(_odds(each, _FEW_RUNS) for each in pairs)]


def _vote(runs: Amounts) -> Amounts:
    return runs / (runs + _TELLING_RUNS)


def _of_others(groups: Amounts, votes: Amounts) -> Amounts:
    """For each block, the votes for and against of the others in its group. 0 is no group."""
    which = np.unique(groups, return_inverse=True)[1]
    return np.array([np.maximum(np.bincount(which, each)[which] - each, 0) * (groups != 0) for each in votes])


def _tally(votes: Amounts) -> list[Amounts]:
    return [*np.log1p(3 * votes) / 2, _odds(votes, _FEW_VOTES)]


def _odds(pair: Amounts, few: float) -> Amounts:
    return np.asarray(np.log((pair[0] + few) / (pair[1] + few)) / 2)
