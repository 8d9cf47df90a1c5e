"""What each edge into a join block knows about the arguments of a call in it."""

from dataclasses import dataclass

from hotfold.graph.dominators import NO_NODE
from hotfold.llvm.ir.attributes import call_has_attribute, parameter
from hotfold.llvm.ir.capi import Block, Value
from hotfold.llvm.ir.cfg import ControlFlowGraph
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import IntPredicate, TypeKind
from hotfold.llvm.ir.values import incoming, is_conditional_branch, predecessors

_EQUALITIES = (IntPredicate.EQ, IntPredicate.NE)
# Walking up this many blocks costs less than computing dominators, and shows for most joins that there is no fact.
_QUICK_SEARCH_BLOCKS = 12


@dataclass(frozen=True, slots=True)
class Fact:
    value: Value
    constant: Value
    equal: bool

    @property
    def is_pointer(self) -> bool:
        return llvm.GetTypeKind(llvm.TypeOf(self.constant)) == TypeKind.POINTER

    @property
    def gives_constant(self) -> bool:
        """Equal addresses need not point into the same object, so the only pointer that may stand in is null."""
        return self.equal and (not self.is_pointer or bool(llvm.IsNull(self.constant)))

    @property
    def gives_nonnull(self) -> bool:
        return not self.equal and self.is_pointer and bool(llvm.IsNull(self.constant))


class BranchFacts:
    """The facts of one function, which must report each split through `note_split`."""

    def __init__(self, function: Value) -> None:
        self._function = function
        self._dominator_of: dict[Block, Block] | None = None

    def on_edges(self, join: Block, sources: list[Block], subjects: set[Value]) -> list[list[Fact]]:
        """For each source, nearest first, the facts about `subjects` that hold from the join's dominator to it."""
        if self._dominator_of is None and not any(_may_have_fact(join, source, subjects) for source in sources):
            return [[] for _ in sources]
        return [_facts_on_path(join, source, self._dominators().get(join), subjects) for source in sources]

    def is_back_edge(self, source: Block, target: Block) -> bool:
        return self._nearest_above(source, (target,)) is not None

    def note_split(self, join: Block, sources: list[Block], middles: list[Block]) -> None:
        if (dominator_of := self._dominator_of) is None:
            return
        entry = llvm.GetEntryBasicBlock(self._function)
        for source, middle, other in zip(sources, middles, reversed(sources), strict=True):
            if source in dominator_of or source == entry:
                dominator_of[middle] = source
            # A split changes no dominator but that of a join entered by only one of its edges, as a loop header is.
            if dominator_of.get(join) == source and self._nearest_above(other, (join, source)) != source:
                dominator_of[join] = middle

    def _dominators(self) -> dict[Block, Block]:
        if self._dominator_of is None:
            self._dominator_of = _immediate_dominators(self._function)
        return self._dominator_of

    def _nearest_above(self, block: Block | None, among: tuple[Block, ...]) -> Block | None:
        while block is not None and block not in among:
            block = self._dominators().get(block)
        return block


def _immediate_dominators(function: Value) -> dict[Block, Block]:
    graph = ControlFlowGraph(function)
    parents = zip(graph.blocks, graph.dominators.parent, strict=True)
    return {block: graph.blocks[parent] for block, parent in parents if parent != NO_NODE}


def _may_have_fact(join: Block, source: Block, subjects: set[Value]) -> bool:
    target = join
    for _ in range(_QUICK_SEARCH_BLOCKS):
        if _edge_fact(source, target, subjects):
            return True
        above = predecessors(source)
        if len(above) != 1:
            return False
        source, target = above[0], source
    return True


def _facts_on_path(join: Block, source: Block, stop: Block | None, subjects: set[Value]) -> list[Fact]:
    facts = []
    target = join
    seen = set()
    while True:
        if fact := _edge_fact(source, target, subjects):
            facts.append(fact)
        above = predecessors(source)
        if source == stop or len(above) != 1 or above[0] in seen:
            return facts
        source, target = above[0], source
        seen.add(source)


def _edge_fact(source: Block, target: Block, subjects: set[Value]) -> Fact | None:
    branch = llvm.GetBasicBlockTerminator(source)
    if not is_conditional_branch(branch):
        return None
    comparison = llvm.GetCondition(branch)
    predicate = llvm.GetICmpPredicate(comparison)
    if predicate not in _EQUALITIES or (value := llvm.GetOperand(comparison, 0)) not in subjects:
        return None
    constant = llvm.GetOperand(comparison, 1)
    if not llvm.IsConstant(constant):
        return None
    return Fact(value, constant, (predicate == IntPredicate.EQ) == (llvm.GetSuccessor(branch, 0) == target))


def useful_facts(call: Value, arguments: list[Value], facts: list[Fact]) -> list[Fact]:
    """The facts about an argument that is not known to be `nonnull` already."""
    return [
        fact
        for fact in facts
        if any(
            argument == fact.value and not call_has_attribute(call, "nonnull", parameter(number))
            for number, argument in enumerate(arguments)
        )
    ]


def is_phi_of_constants(value: Value, join: Block) -> bool:
    """Whether `value` is a phi of `join` that chooses among constants, not all the same."""
    if not llvm.IsAPHINode(value) or llvm.GetInstructionParent(value) != join:
        return False
    inputs = {given for given, _ in incoming(value)}
    return len(inputs) > 1 and all(map(llvm.IsConstant, inputs))
