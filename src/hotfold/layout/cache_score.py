"""How much of a function's control flow stays within a few cache lines."""

from collections.abc import Iterable

REACH_BYTES = 256
_BACKWARD = 0.5


def cache_score(edges: Iterable[tuple[int, int, int, int, float]]) -> float:
    """An edge is its source's offset and size, its target's offset and size, and its count."""
    total = 0.0
    for source, source_size, target, target_size, count in edges:
        if source != target:
            span = max(source + source_size, target + target_size) - min(source, target)
            total += count * (1.0 if target > source else _BACKWARD) * max(0.0, 1 - span / REACH_BYTES)
    return total
