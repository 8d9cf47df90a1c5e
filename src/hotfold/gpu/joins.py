"""Where lanes that part at a branch meet again. A pure function of the graph.

Each successor of the branch gets a label of its own, and labels flow forward. A block that two labels reach is a
join: there are disjoint paths to it, so lanes arrive by different edges. It passes on a new label. The walk ends when
one label is left. A label that reaches the header of a loop around the branch stands for lanes that go round again.
They may leave by any exit later, so that label goes to all exits; where it meets another, lanes leave the loop on
different iterations.
"""

import heapq
from dataclasses import dataclass, field

from hotfold.graph.loops import Loop
from hotfold.graph.order import reverse_postorder
from hotfold.llvm.ir.cfg import ControlFlowGraph


@dataclass(slots=True)
class Reconvergence:
    joins: list[int] = field(default_factory=list)
    divergent_exits: list[tuple[int, Loop]] = field(default_factory=list)  # An exit, and the outermost loop it leaves.
    irreducible: list[int] = field(default_factory=list)  # Blocks around a cycle with several entries: all may join.


class JoinFinder:
    def __init__(self, cfg: ControlFlowGraph) -> None:
        self._cfg = cfg
        order = reverse_postorder(cfg.successors)
        self._rank = {block: rank for rank, block in enumerate(order)}
        self._side_entries = {
            target
            for block in order
            for target in cfg.successors[block]
            if self._rank[target] <= self._rank[block] and not cfg.dominators.dominates(target, block)
        }
        self._exits: dict[Loop, list[int]] = {}
        self._frontiers: dict[int, list[int]] = {}
        for block in reversed(order):
            self._frontiers[block] = self._frontier(block)

    def _frontier(self, block: int) -> list[int]:
        """The first blocks after this one where its label could meet another.

        That cannot happen in blocks that it dominates, unless they lie past an exit of its loop. Stepping over those
        keeps deep nests and long chains of early exits linear.
        """
        cfg = self._cfg
        loop = cfg.loops.innermost[block]
        frontier = []
        seen = {block}
        stack = list(cfg.successors[block])
        while stack:
            target = stack.pop()
            if target in seen:
                continue
            seen.add(target)
            if cfg.dominators.dominates(block, target) and (not loop or cfg.loops.contains(loop, target)):
                stack += self._frontiers[target]
            else:
                frontier.append(target)
        return frontier

    def after(self, branch: int) -> Reconvergence:
        """What follows if lanes disagree at the end of a reachable block."""
        if self._side_entries and (irreducible := self._irreducible_region(branch)):
            return Reconvergence(joins=[self._cfg.post_dominators.parent[branch]], irreducible=irreducible)
        return self._propagate(branch)

    def _propagate(self, branch: int) -> Reconvergence:
        cfg = self._cfg
        around: dict[int, Loop] = {}  # The loops around the branch, by header, innermost first.
        loop = cfg.loops.innermost[branch]
        while loop:
            around[loop.header] = loop
            loop = loop.parent
        labels: dict[int, int] = {}
        pending: list[tuple[int, bool, int, int]] = []

        def meets_another(block: int, label: int) -> bool:
            if block not in labels:
                labels[block] = label
                # Finish each loop, its header last, before anything outside it.
                heapq.heappush(pending, (-self._shared_depth(block, around), block in around, self._rank[block], block))
            if labels[block] == label:
                return False
            labels[block] = block
            return True

        found = Reconvergence()
        for target in cfg.successors[branch]:
            meets_another(target, target)
        while len(pending) > 1:
            block = heapq.heappop(pending)[-1]
            label = labels[block]
            if block not in around:
                found.joins += [target for target in self._frontiers[block] if meets_another(target, label)]
                continue
            for target in self._exits_of(around[block]):
                if meets_another(target, label):
                    left = [loop for loop in around.values() if not cfg.loops.contains(loop, target)]
                    found.divergent_exits.append((target, left[-1]))
        return found

    def _shared_depth(self, block: int, around: dict[int, Loop]) -> int:
        loop = self._cfg.loops.innermost[block]
        while loop and loop.header not in around:
            loop = loop.parent
        return loop.depth if loop else 0

    def _exits_of(self, loop: Loop) -> list[int]:
        if loop not in self._exits:
            inside = set(loop.nodes())
            self._exits[loop] = sorted({target for block in inside for target in self._cfg.successors[block]} - inside)
        return self._exits[loop]

    def _irreducible_region(self, branch: int) -> list[int]:
        """The blocks between a branch and its post-dominator, if a cycle with several entries lies among them."""
        end = self._cfg.post_dominators.parent[branch]
        between: set[int] = set()
        stack = [branch]
        while stack:
            for target in self._cfg.successors[stack.pop()]:
                if target != end and target not in between:
                    between.add(target)
                    stack.append(target)
        return sorted(between) if between & self._side_entries else []
