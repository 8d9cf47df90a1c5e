"""Greedy merging of nodes into chains, which block order and function order each use with their own gain."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_LEAST_GAIN = 1e-8


class Edge(NamedTuple):
    source: int
    target: int
    weight: float
    offset: int = 0  # Of the jump or call, in its source.


@dataclass(slots=True, eq=False)
class Chain:
    nodes: deque[int]
    size: int
    count: float
    start: int = 0
    """A node's offset in its chain is its position less this, so that prepending moves no node."""
    merges: int = 0
    neighbours: dict["Chain", list[Edge]] = field(default_factory=dict)

    @property
    def density(self) -> float:
        return self.count / self.size


Spans = list[tuple[Edge, int]]
"""The edges between two chains, each with the distance from its jump to its target."""
Gain = Callable[[Chain, Chain, Spans], float]
"""What it is worth to put the second chain right after the first."""


class Merger:
    def __init__(self, sizes: Sequence[int], counts: Sequence[float], edges: Iterable[Edge]) -> None:
        self._chain_of = [Chain(deque([node]), max(size, 1), counts[node]) for node, size in enumerate(sizes)]
        self._position = [0] * len(sizes)
        self._edges = [edge for edge in edges if edge.source != edge.target and edge.weight > 0]
        for edge in self._edges:
            source, target = self._chain_of[edge.source], self._chain_of[edge.target]
            target.neighbours[source] = source.neighbours.setdefault(target, [])
            source.neighbours[target].append(edge)

    def merge(self, gain: Gain) -> list[Chain]:
        """Apply the best merge while there is one. A gain is recomputed only when it reaches the top of the heap."""
        chain_of = self._chain_of
        pairs = sorted({(min(edge[:2]), max(edge[:2])) for edge in self._edges})
        heap = [self._candidate(chain_of[first], chain_of[second], gain) for first, second in pairs]
        heapq.heapify(heap)
        while heap:
            loss, first_node, second_node, merges = heapq.heappop(heap)
            first, second = chain_of[first_node], chain_of[second_node]
            if first is second:
                continue
            if merges != first.merges + second.merges:
                heapq.heappush(heap, self._candidate(first, second, gain))
            elif -loss > _LEAST_GAIN:
                self._join(first, second)
        return list(dict.fromkeys(chain_of))

    def _candidate(self, one: Chain, other: Chain, gain: Gain) -> tuple[float, int, int, int]:
        forward, backward = gain(one, other, self._spans(one, other)), gain(other, one, self._spans(other, one))
        first, second = (one, other) if forward >= backward else (other, one)
        return -max(forward, backward), first.nodes[0], second.nodes[0], one.merges + other.merges

    def _spans(self, first: Chain, second: Chain) -> Spans:
        position, chain_of = self._position, self._chain_of
        gap = first.size + first.start - second.start
        return [
            (
                edge,
                position[edge.target]
                - position[edge.source]
                - edge.offset
                + (gap if chain_of[edge.source] is first else -gap),
            )
            for edge in first.neighbours[second]
        ]

    def _join(self, first: Chain, second: Chain) -> None:
        """The chain with fewer nodes is moved into the other."""
        if len(first.nodes) >= len(second.nodes):
            kept, moved, shift = first, second, first.start + first.size - second.start
            kept.nodes.extend(moved.nodes)
        else:
            kept, moved, shift = second, first, second.start - first.size - first.start
            kept.nodes.extendleft(reversed(moved.nodes))
            kept.start -= first.size
        for node in moved.nodes:
            self._position[node] += shift
            self._chain_of[node] = kept
        kept.size, kept.count = kept.size + moved.size, kept.count + moved.count
        kept.merges += moved.merges + 1
        del kept.neighbours[moved], moved.neighbours[kept]
        for neighbour, edges in moved.neighbours.items():
            del neighbour.neighbours[moved]
            neighbour.neighbours[kept] = kept.neighbours.setdefault(neighbour, [])
            kept.neighbours[neighbour] += edges
