"""Natural loops and their nesting. A cycle with several entries is not a natural loop."""

from dataclasses import dataclass, field

from hotfold.graph.dominators import DominatorTree
from hotfold.graph.order import Graph, reverse_edges


@dataclass(eq=False, slots=True)
class Loop:
    header: int
    latches: list[int]  # The nodes of the loop that have an edge to its header.
    own_nodes: list[int] = field(default_factory=list)  # Those in no nested loop, the header first.
    parent: "Loop | None" = field(default=None, repr=False)
    children: "list[Loop]" = field(default_factory=list, repr=False)
    depth: int = 1

    def nodes(self) -> list[int]:
        """All nodes, those of nested loops included."""
        found = []
        stack = [self]
        while stack:
            loop = stack.pop()
            found += loop.own_nodes
            stack += loop.children
        return found


@dataclass(frozen=True, slots=True)
class LoopForest:
    loops: list[Loop]  # Inner loops come before the loops around them.
    innermost: list[Loop | None]  # By node.

    def depth(self, node: int) -> int:
        loop = self.innermost[node]
        return loop.depth if loop else 0

    def contains(self, loop: Loop, node: int) -> bool:
        around = self.innermost[node]
        while around and around.depth > loop.depth:
            around = around.parent
        return around is loop


def natural_loops(successors: Graph, tree: DominatorTree) -> LoopForest:
    """All back edges to one header make one loop."""
    predecessors = reverse_edges(successors)
    innermost: list[Loop | None] = [None] * len(successors)
    outer_header = list(range(len(successors)))  # Union-find: a finished loop shrinks to its header.
    loops = []
    for header in tree.bottom_up:
        latches = sorted({source for source in predecessors[header] if tree.dominates(header, source)})
        if not latches:
            continue
        loop = innermost[header] = Loop(header, latches, [header])
        loops.append(loop)
        stack = latches.copy()
        while stack:
            node = find_root(outer_header, stack.pop())
            if node == header or not tree.is_reachable(node):
                continue
            outer_header[node] = header
            if inner := innermost[node]:
                inner.parent = loop
                loop.children.append(inner)
            else:
                innermost[node] = loop
                loop.own_nodes.append(node)
            stack += predecessors[node]
    for loop in reversed(loops):
        if loop.parent:
            loop.depth = loop.parent.depth + 1
    return LoopForest(loops, innermost)


def find_root(leader: list[int], node: int) -> int:
    """The representative of `node` in a union-find forest, where a root is its own leader."""
    while leader[node] != node:
        leader[node] = leader[leader[node]]
        node = leader[node]
    return node
