"""Counting few edges of a control-flow graph and deriving the rest. Pure functions over integer ids.

What enters a block leaves it, so the counts of a spanning tree's edges follow from those of all the others. The tree
takes the edges that are expected to be hot. Node 0 is the entry, and its count is always known.
"""

from collections import defaultdict
from collections.abc import Sequence

from hotfold.graph.loops import find_root

Edge = tuple[int, int]
EXIT = -1  # Where an edge from a block without successors leads.


def edges_to_count(block_count: int, hottest_first: Sequence[Edge]) -> list[Edge]:
    leader = list(range(block_count + 1))
    counted = []
    for edge in hottest_first:
        source, target = find_root(leader, edge[0]), find_root(leader, edge[1] % len(leader))
        if source == target:
            counted.append(edge)
        else:
            leader[source] = target
    return counted


def derive_counts(edges: Sequence[Edge], counted: dict[Edge, int], entries: int) -> dict[Edge, int]:
    """A count for every edge. A frame that was left by `exit` or a jump upsets the sums, so none goes below zero."""
    surplus: dict[int, int] = defaultdict(int, {0: entries, EXIT: -entries})  # Known inflow less known outflow.
    unknown: dict[int, dict[Edge, None]] = defaultdict(dict)
    counts = dict(counted)
    for edge in edges:
        source, target = edge
        if edge in counted:
            surplus[source] -= counted[edge]
            surplus[target] += counted[edge]
        else:
            unknown[source][edge] = unknown[target][edge] = None
    leaves = [block for block, around in unknown.items() if len(around) == 1 and block != EXIT]
    for block in leaves:
        if not unknown[block]:
            continue
        edge, _ = unknown[block].popitem()
        source, target = edge
        counts[edge] = max(0, surplus[block] if block == source else -surplus[block])
        surplus[source] -= counts[edge]
        surplus[target] += counts[edge]
        other = target if block == source else source
        del unknown[other][edge]
        if len(unknown[other]) == 1 and other != EXIT:
            leaves.append(other)
    return counts
