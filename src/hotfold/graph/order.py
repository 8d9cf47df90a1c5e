"""Walks over a graph."""

from collections.abc import Sequence

Graph = Sequence[Sequence[int]]


def reverse_edges(successors: Graph) -> list[list[int]]:
    """Each node's predecessors, once per edge."""
    predecessors: list[list[int]] = [[] for _ in successors]
    for node, targets in enumerate(successors):
        for target in targets:
            predecessors[target].append(node)
    return predecessors


def postorder(successors: Graph, entry: int = 0) -> list[int]:
    """The nodes reachable from `entry`, in the order in which a depth-first walk finishes them."""
    seen = {entry}
    order = []
    stack = [(entry, iter(successors[entry]))]
    while stack:
        node, targets = stack[-1]
        for target in targets:
            if target not in seen:
                seen.add(target)
                stack.append((target, iter(successors[target])))
                break
        else:
            order.append(node)
            stack.pop()
    return order


def reverse_postorder(successors: Graph, entry: int = 0) -> list[int]:
    """The reachable nodes, each before its successors except along edges that close a cycle."""
    return postorder(successors, entry)[::-1]
