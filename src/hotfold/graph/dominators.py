"""Dominator and post-dominator trees, by the Semi-NCA algorithm."""

from hotfold.graph.order import Graph, postorder, reverse_edges

NO_NODE = -1


class DominatorTree:
    """`parent[n]` is n's immediate dominator, or NO_NODE for the root and for nodes it cannot reach."""

    def __init__(self, parent: list[int], root: int) -> None:
        self.parent = parent
        self.root = root
        self.children: list[list[int]] = [[] for _ in parent]
        for node, above in enumerate(parent):
            if above != NO_NODE:
                self.children[above].append(node)
        self.bottom_up = postorder(self.children, root)
        # A subtree is a contiguous range of `bottom_up`, which answers `dominates` in constant time.
        self._first = [len(parent)] * len(parent)
        self._last = [NO_NODE] * len(parent)
        for position, node in enumerate(self.bottom_up):
            below = self.children[node]
            self._first[node] = self._first[below[0]] if below else position
            self._last[node] = position

    def is_reachable(self, node: int) -> bool:
        return self._last[node] != NO_NODE

    def dominates(self, above: int, below: int) -> bool:
        """A reachable node dominates itself. An unreachable one neither dominates nor is dominated."""
        return self._first[above] <= self._last[below] <= self._last[above]


def dominators(successors: Graph, entry: int = 0) -> DominatorTree:
    return DominatorTree(_immediate_dominators(successors, entry), entry)


def post_dominators(successors: Graph) -> DominatorTree:
    """The tree's root is an extra node, `len(successors)`, that follows every node without successors.

    It also follows one node of each cycle that cannot be left, so that every node is in the tree.
    """
    exit_node = len(successors)
    backward = reverse_edges(successors)
    exits = [node for node, targets in enumerate(successors) if not targets]
    backward.append(exits)
    leaves = set(postorder(backward, exit_node))
    if len(leaves) <= exit_node:
        # In this order, the first node not yet covered lies in a cycle from which no edge leads out.
        for node in reversed(postorder([*backward[:-1], range(exit_node)], exit_node)):
            if node not in leaves:
                exits.append(node)
                _mark_reachable(backward, node, leaves)
    return dominators(backward, exit_node)


def _mark_reachable(successors: Graph, start: int, seen: set[int]) -> None:
    seen.add(start)
    stack = [start]
    while stack:
        for target in successors[stack.pop()]:
            if target not in seen:
                seen.add(target)
                stack.append(target)


def _immediate_dominators(successors: Graph, entry: int) -> list[int]:
    # From here on, nodes are named by their depth-first numbers.
    number = [NO_NODE] * len(successors)
    node_at: list[int] = []
    tree_parent: list[int] = []
    stack = [(entry, 0)]
    while stack:
        node, above = stack.pop()
        if number[node] == NO_NODE:
            number[node] = len(node_at)
            node_at.append(node)
            tree_parent.append(above)
            stack.extend([(target, number[node]) for target in successors[node]])

    predecessors = reverse_edges([[number[target] for target in successors[node]] for node in node_at])
    semi = _semidominators(predecessors, tree_parent)

    immediate = [NO_NODE] * len(successors)
    for current in range(1, len(node_at)):
        candidate = tree_parent[current]
        while candidate > semi[current]:
            candidate = tree_parent[candidate]
        tree_parent[current] = candidate  # Numbers up to `current` now form the dominator tree.
        immediate[node_at[current]] = node_at[candidate]
    return immediate


def _semidominators(predecessors: Graph, tree_parent: list[int]) -> list[int]:
    semi = list(range(len(tree_parent)))
    lowest = semi.copy()  # The least semidominator on the path from a node up to its `ancestor`.
    ancestor = tree_parent.copy()
    for current in range(len(semi) - 1, 0, -1):
        for source in predecessors[current]:
            path = []
            top = source
            while ancestor[top] > current:
                path.append(top)
                top = ancestor[top]
            for step in reversed(path):
                lowest[step] = min(lowest[step], lowest[top])
                ancestor[step] = ancestor[top]
                top = step
            semi[current] = min(semi[current], lowest[source])
        lowest[current] = semi[current]
    return semi
