"""Block order by Ext-TSP: hot edges fall through, and failing that, jump a short distance.

Chains are only ever joined end to end. Splitting them, as LLVM does, takes five times as long for no faster code.
"""

from collections import Counter
from collections.abc import Sequence

from hotfold.layout.chains import Chain, Edge, Merger, Spans

# The weights and reaches are LLVM's.
_UNCONDITIONAL = 1.05
_JUMP = 0.1
_FORWARD_BYTES, _BACKWARD_BYTES = 1024, 640
# Where counts are close, the compiler's order stays.
_OLD_ORDER = 1.02


def order_blocks(sizes: Sequence[int], counts: Sequence[int], edges: Sequence[tuple[int, int, int]]) -> list[int]:
    """Block 0 stays first, and blocks that never ran come last. An edge is a source, a target and a count."""
    exits = Counter(source for source, _, _ in edges)
    ran = [block for block, count in enumerate(counts) if count or not block]
    node_of = {block: node for node, block in enumerate(ran)}
    node_sizes = [max(sizes[block], 1) for block in ran]
    weighted = [
        Edge(node_of[source], node_of[target], count, node_sizes[node_of[source]])
        for source, target, count in edges
        if count and source in node_of and target in node_of
    ]
    fallthrough_weight = [(_UNCONDITIONAL if exits[block] == 1 else 1.0) for block in ran]

    def gain(first: Chain, second: Chain, spans: Spans) -> float:
        if second.nodes[0] == 0:
            return 0.0
        total = 0.0
        for (source, target, count, _), distance in spans:
            if distance == 0:
                total += count * fallthrough_weight[source] * (_OLD_ORDER if target == source + 1 else 1.0)
            elif -_BACKWARD_BYTES < distance < _FORWARD_BYTES:
                total += (
                    count * _JUMP * (1 - distance / _FORWARD_BYTES if distance > 0 else 1 + distance / _BACKWARD_BYTES)
                )
        return total

    chains = Merger(node_sizes, [counts[block] for block in ran], weighted).merge(gain)
    chains.sort(key=lambda chain: (chain.nodes[0] != 0, -chain.density, chain.nodes[0]))
    return [ran[node] for chain in chains for node in chain.nodes] + [
        block for block in range(len(sizes)) if block not in node_of
    ]
