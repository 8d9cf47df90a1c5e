"""From estimates for single blocks to counts of edges, which add up: as much leaves a block as enters it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.weights.samples.hints import Estimates
from hotfold.binary.weights.samples.sketch import NONE, Amounts, Sketch

_ROUNDS = 30
_SHARPNESS = 1.75  # Most branches nearly always go one way, which the mean that the model estimates does not show.
_LEAST_RUNS = 0.001  # A block without samples that is estimated to run less is taken for cold.
_TINY = 1e-30


class Flow(NamedTuple):
    """In the unit of `Estimates.runs`. Zero for what is cold."""

    edges: Amounts
    arrivals: Amounts
    """At each block, from outside its function or by an exception."""


def flow_of(sketch: Sketch, estimates: Estimates, samples: Amounts, outcomes: Amounts | None) -> Flow:
    sources, targets, size = sketch.edges["source"], sketch.edges["target"], len(sketch.blocks)
    is_root = np.bincount(targets, minlength=size) == 0
    is_root[sketch.entries] = True
    edges = _balanced(sketch, _divided(sketch, estimates, outcomes), is_root)
    inflow, outflow = np.bincount(targets, edges, size), np.bincount(sources, edges, size)
    runs = np.where(outflow > 0, outflow, np.where(is_root, estimates.runs, inflow))
    ran = (runs >= _LEAST_RUNS) | (samples > 0)
    ran[sketch.entries] = True
    is_warm = ran[targets] & (ran[sources] | (samples[targets] > 0))
    return Flow(edges * is_warm, np.maximum(runs - inflow, _TINY) * (is_root & ran))


def _divided(sketch: Sketch, estimates: Estimates, outcomes: Amounts | None) -> Amounts:
    """A table's runs go to its cases in proportion to their own."""
    sources, targets = sketch.edges["source"], sketch.edges["target"]
    is_first = np.append(True, np.diff(sources) > 0)[: len(sources)]
    of_branch = estimates.ways(outcomes)[np.where(is_first, 0, 1), sources] ** _SHARPNESS
    weights = np.where(sketch.blocks["taken"][sources] != NONE, of_branch, estimates.runs[targets]) + _TINY
    return np.asarray((estimates.runs[sources] + _TINY) * weights / np.bincount(sources, weights)[sources])


def _balanced(sketch: Sketch, edges: Amounts, is_root: NDArray[np.bool_]) -> Amounts:
    """Each round scales what enters a block and what leaves it towards each other."""
    sources, targets, size = sketch.edges["source"], sketch.edges["target"], len(sketch.blocks)
    is_passed = ~is_root & (np.bincount(sources, minlength=size) > 0)
    for _ in range(_ROUNDS):
        inflow, outflow = (np.bincount(ends, edges, size) + _TINY for ends in (targets, sources))
        factors = np.where(is_passed, outflow / inflow, 1) ** 0.25
        edges = edges * factors[targets] / factors[sources]
    return edges
