"""A function's control-flow graph over integer ids, for the algorithms of `hotfold.graph`."""

from functools import cached_property

from hotfold.graph.dominators import DominatorTree, dominators, post_dominators
from hotfold.graph.loops import LoopForest, natural_loops
from hotfold.graph.order import reverse_edges
from hotfold.llvm.ir import values
from hotfold.llvm.ir.capi import Value


class ControlFlowGraph:
    """A snapshot: edits to the function do not update it. Ids follow the layout, so the entry is 0."""

    def __init__(self, function: Value) -> None:
        self.blocks = values.blocks(function)
        self.id_of = {block: number for number, block in enumerate(self.blocks)}
        self.successors = [[self.id_of[target] for target in values.successors(block)] for block in self.blocks]

    @cached_property
    def predecessors(self) -> list[list[int]]:
        return reverse_edges(self.successors)

    @cached_property
    def dominators(self) -> DominatorTree:
        return dominators(self.successors)

    @cached_property
    def post_dominators(self) -> DominatorTree:
        return post_dominators(self.successors)

    @cached_property
    def loops(self) -> LoopForest:
        return natural_loops(self.successors, self.dominators)
