"""Function order by cache-directed sorting: callers near their callees, and dense code together."""

from collections.abc import Sequence

from hotfold.layout.chains import Chain, Edge, Merger, Spans

# The model and its constants are LLVM's.
_MAX_CHAIN = 128
_DISTANCE_POWER = -0.25
_MISS_WEIGHT = 0.25
_CACHE_PAGES, _PAGE_BYTES = 16, 2048


def order_functions(sizes: Sequence[int], counts: Sequence[float], calls: Sequence[Edge]) -> list[int]:
    """`counts` say how much each function ran."""
    total_count, far = max(sum(counts), 1), max(sum(sizes), 1) ** _DISTANCE_POWER

    def misses(count: float, size: int) -> float:
        return count * (1 - min(1.0, count / size * _PAGE_BYTES / total_count)) ** _CACHE_PAGES

    def gain(first: Chain, second: Chain, spans: Spans) -> float:
        if len(first.nodes) + len(second.nodes) > _MAX_CHAIN:
            return 0.0
        nearness: float = sum(
            edge.weight * ((abs(distance) or 0.1) ** _DISTANCE_POWER - far) for edge, distance in spans
        )
        apart = misses(first.count, first.size) + misses(second.count, second.size)
        together = misses(first.count + second.count, first.size + second.size)
        return (nearness + _MISS_WEIGHT * (apart - together)) / min(first.size, second.size)

    chains = Merger(sizes, counts, calls).merge(gain)
    chains.sort(key=lambda chain: (-chain.density, chain.nodes[0]))
    return [node for chain in chains for node in chain.nodes]
