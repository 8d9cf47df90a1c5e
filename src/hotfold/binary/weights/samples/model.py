"""A small network that estimates how often each block ran, and which way it branched.

Each block starts from its own features. For some rounds it then hears the state of its neighbours: its successors, its
busiest predecessors, its dominator and post-dominator, and its function's entry. Where samples are thin, what remains
is what the network has learnt about code in general. It runs twice, the second time with hints from the first.
`make sample-model` trains it, on programs that were both counted and sampled, through the very functions below.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.weights.samples.features import Features
from hotfold.binary.weights.samples.hints import HINTS, Estimates, hints_for
from hotfold.binary.weights.samples.sketch import Amounts, Sketch

WEIGHTS = files(__package__) / "model.npz"
LAYERS, ROUNDS = 2, 8
POWER = 0.5
"""It estimates this power of a count. Cold code misses more caches, so it matters more than its count says."""
_CHUNK_BLOCKS = 2048
_MOST_LOGARITHM = 12

Array = TypeVar("Array", bound=Any)
Weights = Mapping[str, NDArray[np.float32]]


def outputs(weights: Mapping[str, Array], values: Array, heard: Array) -> tuple[Array, Array]:
    """The logarithm of each block's runs to the `POWER`, and the log odds of its branch.

    The last row stands for no block. `heard` has each row's own number and its neighbours', one row after another.
    """

    def layer(name: str, inputs: Array) -> Any:
        hidden = (inputs @ weights[f"{name}.in"] + weights[f"{name}.bias"]).clip(min=0)
        return hidden @ weights[f"{name}.out"]

    state = layer("start", values)
    for number in range(ROUNDS):
        state = state + layer(f"round{number % LAYERS}", state.take(heard, 0).reshape(len(state), -1))
    result = layer("end", state)
    return (result[:, 0] + values[:, 0] - 2).clip(max=_MOST_LOGARITHM), result[:, 1]


def inputs_for(values: NDArray[np.float16], neighbours: NDArray[np.int32]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Of whole functions, whose `neighbours` count from their first row. Any that is negative means none."""
    size = len(values)
    heard = np.column_stack([np.arange(size), np.where(neighbours < 0, size, neighbours)])
    return np.pad(values.astype(np.float32), ((0, 1), (0, 0))), np.append(heard, np.full(heard.shape[1], size))


def estimates_for(sketch: Sketch, features: Features, outcomes: Amounts | None) -> Estimates:
    return _estimates(_weights(), with_hints(_weights(), sketch, features, outcomes), sketch.entries)


def without_hints(features: Features) -> Features:
    return features._replace(values=np.pad(features.values, ((0, 0), (0, HINTS))))


def with_hints(weights: Weights, sketch: Sketch, features: Features, outcomes: Amounts | None) -> Features:
    features = without_hints(features)
    features.values[:, -HINTS:] = hints_for(sketch, _estimates(weights, features, sketch.entries), outcomes)
    return features


def _estimates(weights: Weights, features: Features, entries: NDArray[np.int64]) -> Estimates:
    cuts = entries[np.unique(entries // _CHUNK_BLOCKS, return_index=True)[1]]
    chunks = [
        outputs(weights, *inputs_for(features.values[start:end], features.neighbours[start:end] - start))
        for start, end in pairwise([*cuts.tolist(), len(features.values)])
    ]
    logarithms, odds = (
        np.concatenate([each[:-1] for each in column], dtype=float) for column in zip(*chunks, strict=True)
    )
    return Estimates(np.exp(logarithms / POWER), (1 + np.tanh(odds / 2)) / 2)


@cache
def _weights() -> Weights:
    with WEIGHTS.open("rb") as stream:
        return {name: array.astype(np.float32) for name, array in np.load(stream).items()}
