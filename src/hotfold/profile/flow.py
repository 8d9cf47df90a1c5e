"""Infer edge counts from the counts of some blocks, such as those that a rebuild left alone.

The result is a flow: a sum of paths from the entry to an exit, and of loops. Each block in turn, the busiest first,
sends what it still lacks around the cheapest cycle back to itself. A path is cheap through blocks that also lack flow,
and dear through many instructions that are known not to have run.
"""

import heapq
from collections.abc import Sequence

_SHARES = (0.5, 1.0)  # Two rounds, so that a block's flow can take two paths.
_DEFICIT_COST, _SATURATED_COST, _DEAD_END_COST, _JUMP_COST = 0.02, 0.5, 200.0, 0.01
_MAX_STEPS = 400_000  # For one function. Past it, the less busy blocks get no flow of their own.


def infer_flow(
    successors: Sequence[Sequence[int]], sizes: Sequence[int], counts: Sequence[float], dead_ends: set[int]
) -> tuple[int, dict[tuple[int, int], int]]:
    """How often block 0 was entered, and the count of each edge. Blocks without successors are exits.

    `sizes` weigh the cost of a path: the larger a block, the more its low count speaks against passing through it.
    """
    outside = len(successors)
    graph = [*(targets or (outside,) for targets in successors), (0,)]
    sizes, wanted = [*sizes, 0], [*counts, 0.0]
    flow = [0.0] * len(graph)
    edges: dict[tuple[int, int], float] = {}

    def cost(block: int) -> float:
        rate = _DEFICIT_COST if flow[block] < wanted[block] else _SATURATED_COST if flow[block] else 1.0
        return sizes[block] * rate + _DEAD_END_COST * (block in dead_ends)

    steps = 0
    busiest = sorted((block for block in range(outside) if wanted[block]), key=lambda block: -wanted[block])
    for share in _SHARES:
        for start in busiest:
            amount = share * (wanted[start] - flow[start])
            if amount <= wanted[start] / 8 or steps > _MAX_STEPS:
                continue
            came_from: dict[int, int] = {}
            heap = [(0.0, target, start) for target in sorted(graph[start])]
            while heap and start not in came_from:
                distance, block, previous = heapq.heappop(heap)
                if block not in came_from:
                    came_from[block] = previous
                    distance += cost(block)
                    for target in graph[block]:
                        heapq.heappush(heap, (distance + _JUMP_COST * (target != block + 1), target, block))
            steps += len(came_from)
            block = start
            while block in came_from:
                flow[block] += amount
                edge = came_from.pop(block), block
                edges[edge], block = edges.get(edge, 0.0) + amount, edge[0]
    rounded = {edge: max(round(amount), 1) for edge, amount in edges.items() if outside not in edge}
    return max(round(flow[outside]), 1), rounded
