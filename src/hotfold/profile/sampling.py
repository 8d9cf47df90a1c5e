"""Infer edge counts from samples, which say only how much time each block took, and miss most blocks that ran.

The model is a flow that each branch divides by some probability. We look for the probabilities under which the samples
are likeliest, starting from the compiler's own guess, which its order of blocks gives away. So few samples change
little, and a block without any stays warm unless it should have had some.

Edges that lead backwards are cut, and each loop header gets a source of its own, fitted to the flow that they carry.
One pass forwards then gives all flows, and one backwards the gradient of the likelihood.
"""

from collections.abc import Sequence
from math import exp, log
from typing import NamedTuple

from hotfold.graph.order import reverse_postorder

COUNT_PER_SAMPLE = 100_000  # The executed instructions that a sample is taken to stand for.
_FORWARD_TAKEN, _BACKWARD_TAKEN, _RARE = 0.3, 0.45, 0.001
_GUESS_WEIGHT = 0.7  # In samples.
_LOOP_WEIGHT = 10.0
# Instructions differ in cost, so a block's samples never say more about its count than this many for each instruction
# would. A short block can finish in the shadow of a slow one and never be sampled; a long one cannot.
_EVIDENCE_PER_INSTRUCTION = 0.5
# Flow below this many samples for each instruction, or this share of the most, is taken for none.
_LEAST_FLOW, _LEAST_SHARE = 0.002, 0.001
_LEAST_ROUNDS, _ROUNDS_PER_DOUBLING = 6, 2
_FIRST_STEP, _LONGEST_STEP = 0.7, 1.5
_TINY = 1e-30


class Node(NamedTuple):
    """A block, in the order of the old code. The first is the entry."""

    successors: list[int]
    """Of a branch, the taken one comes first."""
    instructions: int
    samples: int
    is_rare: bool
    """Whether it ends the program, or the compiler set it aside."""


def flow_from_samples(nodes: Sequence[Node]) -> tuple[dict[int, int], dict[tuple[int, int], int]]:
    """How often each block without predecessors was entered, the entry among them; and the count of each edge."""
    model = _Model(nodes)
    for _ in range(_LEAST_ROUNDS + _ROUNDS_PER_DOUBLING * sum(node.samples for node in nodes).bit_length()):
        model.improve()
    flow, returning = model.flows()
    least = max(_LEAST_FLOW, _LEAST_SHARE * max(flow))
    ran = [amount >= least or node.samples > 0 for amount, node in zip(flow, nodes, strict=True)]
    edges = {
        (block, target): max(round(COUNT_PER_SAMPLE * flow[block] * share), 1)
        for block, node in enumerate(nodes)
        for target, share in zip(node.successors, model.shares[block], strict=True)
        if ran[target] and (ran[block] or nodes[target].samples)
    }
    entries = {
        block: round(COUNT_PER_SAMPLE * (flow[block] - returning[block]))
        for block in model.entries
        if ran[block] or not block
    }
    return {block: max(count, 1) for block, count in entries.items()}, edges


class _Model:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes, self._order = nodes, _forward_order(nodes)
        self._rank = {block: rank for rank, block in enumerate(self._order)}
        self._guesses = self._guess()
        self.shares = [*self._guesses]
        self._steps: dict[object, float] = {}
        edges = [(block, target) for block, node in enumerate(nodes) for target in node.successors]
        self._loops = {target for block, target in edges if self._rank[target] <= self._rank[block]}
        self.entries = sorted({0} | set(range(len(nodes))).difference(target for _, target in edges))
        self._sources = dict.fromkeys(self.entries, _RARE) | {0: 1.0}
        _, returning = self.flows()
        self._sources = {block: 1.5 * returning[block] + _TINY for block in self._loops} | self._sources
        expected = sum(amount * node.instructions for amount, node in zip(self.flows()[0], nodes, strict=True))
        scale = sum(node.samples for node in nodes) / (expected + _TINY)
        self._sources = {block: amount * scale + _TINY for block, amount in self._sources.items()}

    def _guess(self) -> list[list[float]]:
        nodes, rare = self._nodes, set[int]()
        for block in reversed(self._order):
            successors, _, samples, is_rare = nodes[block]
            if not samples and (is_rare or (successors and rare.issuperset(successors))):
                rare.add(block)
        guesses = []
        for block, (successors, *_) in enumerate(nodes):
            weights = [_RARE if target in rare else 1.0 for target in successors]
            if len(successors) == 2:
                taken = _BACKWARD_TAKEN if successors[0] <= block else _FORWARD_TAKEN
                weights = [weights[0] * taken, weights[1] * (1 - taken)]
            guesses.append(_normalized(weights))
        return guesses

    def flows(self) -> tuple[list[float], list[float]]:
        """The flow through each block, and the flow that returns to it along back edges."""
        flow, returning, rank = [0.0] * len(self._nodes), [0.0] * len(self._nodes), self._rank
        for block, amount in self._sources.items():
            flow[block] = amount
        for position, block in enumerate(self._order):
            for target, share in zip(self._nodes[block].successors, self.shares[block], strict=True):
                (flow if rank[target] > position else returning)[target] += flow[block] * share
        return flow, returning

    def improve(self) -> None:
        """One step uphill. A block's gradient is that of the log-likelihood with respect to the flow into it."""
        (flow, returning), rank, sources = self.flows(), self._rank, self._sources
        gradient, back_edge_gradient, source_gradient = [0.0] * len(flow), {}, {}
        for block in self._loops:
            fed = returning[block] + _TINY + (flow[block] - sources[block] if block else 0)
            excess = _LOOP_WEIGHT * log(flow[block] / fed)
            excess = excess if block else min(excess, 0)  # Calls feed the entry too.
            back_edge_gradient[block], source_gradient[block] = excess / fed, -excess / flow[block]
        for block in reversed(self._order):
            successors, instructions, samples, _ = self._nodes[block]
            amount, shares, position = flow[block], self.shares[block], rank[block]
            value = (samples - amount * instructions) / (amount * (1 + amount / _EVIDENCE_PER_INSTRUCTION) + _TINY)
            values = [
                gradient[target] if rank[target] > position else back_edge_gradient[target] for target in successors
            ]
            onward = sum([share * each for share, each in zip(shares, values, strict=True)])
            if len(successors) > 1:
                self._move_shares(block, [amount * (each - onward) for each in values])
            value += onward
            if block in sources:
                value += source_gradient.get(block, 0)
                sources[block] *= self._factor(block, value)
                value += back_edge_gradient.get(block, 0)
            gradient[block] = value

    def _move_shares(self, block: int, gains: list[float]) -> None:
        shares, guesses = [*self.shares[block]], self._guesses[block]
        for edge in range(1 if len(shares) == 2 else len(shares)):
            slope = shares[edge] * gains[edge] + _GUESS_WEIGHT * (guesses[edge] - shares[edge])
            shares[edge] *= self._factor((block, edge), slope)
        self.shares[block] = _normalized(shares)

    def _factor(self, key: object, slope: float) -> float:
        """Slopes differ by many orders of size, so only their signs count: steps grow until they overshoot."""
        step = self._steps.get(key, 0)
        size = _FIRST_STEP if not step else min(1.2 * abs(step), _LONGEST_STEP) if step * slope > 0 else abs(step) / 2
        self._steps[key] = step = size if slope > 0 else -size
        return exp(step)


def _normalized(weights: list[float]) -> list[float]:
    total = sum(weights)
    return [weight / total for weight in weights]


def _forward_order(nodes: Sequence[Node]) -> list[int]:
    """Reverse postorder from the entry, and from each block that it does not reach."""
    root = len(nodes)
    return reverse_postorder([*(node.successors for node in nodes), range(root)], root)[1:]
