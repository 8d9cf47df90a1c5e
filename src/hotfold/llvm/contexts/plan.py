"""What to count in a function: some edges, its selects and its calls. Instrumenting and using a profile share it."""

from collections.abc import Iterator, Sequence

from hotfold.calltree.name_hash import hash64
from hotfold.graph.order import reverse_postorder
from hotfold.llvm.contexts.flow import EXIT, Edge, derive_counts, edges_to_count
from hotfold.llvm.contexts.guid import symbol_of
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.cfg import ControlFlowGraph
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.edit import split_edge
from hotfold.llvm.ir.enums import Opcode, TypeKind
from hotfold.llvm.ir.metadata import attached_numbers
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.values import calls_real_code, direct_callee, first_non_phi, instructions, is_exception_pad

# Guesses that steer counters away from hot edges. A wrong guess costs time, never accuracy.
_LOOP_TRIPS = 8
_RARE = 1e-3
_CRITICAL_EDGE_COST = 2  # Counting one takes a block, and so a jump, of its own.
_UNSPLITTABLE = (Opcode.INDIRECTBR, Opcode.CALLBR)
# These come and go with the lifetime markers that the front end adds when it optimizes.
_NOT_IN_CHECKSUM = (Opcode.ALLOCA, Opcode.PHI)


class CountingPlan:
    """Counter 0 is the entry; then comes one for each of `counted_edges`, then one for each of `selects`."""

    def __init__(self, module: Module, function: Value) -> None:
        self._module = module
        self.function = function
        self.graph = ControlFlowGraph(function)
        self.calls: list[Value] = []  # Calls and invokes, but neither intrinsics nor inline assembly.
        self.selects: list[Value] = []
        self.exits: list[Value] = []  # Each `ret` and `resume`.
        shape = self._scan()
        self._targets = [list(dict.fromkeys(targets)) for targets in self.graph.successors]
        self._has_one_source = [len(set(sources)) == 1 for sources in self.graph.predecessors]
        weights = dict(self._estimate_edges())
        self.edges = list(weights)
        hottest_first = sorted(self.edges, key=lambda edge: (self._can_count(edge), -weights[edge]))
        outside_tree = sorted(edges_to_count(len(self._targets), hottest_first))
        self.counted_edges = [edge for edge in outside_tree if self._can_count(edge)]
        self.uncountable_edges = [edge for edge in outside_tree if not self._can_count(edge)]
        self.checksum = hash64(repr((self.graph.successors, shape, self.counted_edges)))

    @property
    def counter_count(self) -> int:
        return 1 + len(self.counted_edges) + len(self.selects)

    def edge_counts(self, counters: Sequence[int], entries: int) -> dict[Edge, int]:
        counted = dict(zip(self.counted_edges, counters, strict=False))
        return derive_counts(self.edges, counted | dict.fromkeys(self.uncountable_edges, 0), entries)

    def place_for(self, edge: Edge) -> Value:
        """The instruction before which to count the edge. Splits the edge if no block runs exactly when it does."""
        source, target = edge
        if len(self._targets[source]) <= 1:
            block = self.graph.blocks[source]
        elif self._has_one_source[target]:
            block = self.graph.blocks[target]
        else:
            block = split_edge(self._module, self.graph.blocks[source], self.graph.blocks[target], "")
        first = first_non_phi(block)
        return llvm.GetNextInstruction(first) if is_exception_pad(block) else first

    def _scan(self) -> list[object]:
        """Collects the instructions of interest, and returns the checksum's input: opcodes, predicates and callees."""
        shape: list[object] = []
        for block in self.graph.blocks:
            for instruction in instructions(block):
                opcode = llvm.GetInstructionOpcode(instruction)
                if opcode in (Opcode.CALL, Opcode.INVOKE):
                    if not calls_real_code(instruction):
                        continue
                    self.calls.append(instruction)
                    shape.append(symbol_of(callee) if (callee := direct_callee(instruction)) else "")
                elif opcode == Opcode.ICMP:
                    shape.append(-llvm.GetICmpPredicate(instruction))
                elif opcode == Opcode.SELECT:
                    if llvm.GetTypeKind(llvm.TypeOf(llvm.GetOperand(instruction, 0))) == TypeKind.INTEGER:
                        self.selects.append(instruction)
                elif opcode in (Opcode.RET, Opcode.RESUME):
                    self.exits.append(instruction)
                if opcode not in _NOT_IN_CHECKSUM:
                    shape.append(opcode)
        return shape

    def _is_critical(self, edge: Edge) -> bool:
        return len(self._targets[edge[0]]) > 1 and not self._has_one_source[edge[1]]

    def _terminator(self, block: int) -> Value:
        return llvm.GetBasicBlockTerminator(self.graph.blocks[block])

    def _can_count(self, edge: Edge) -> bool:
        source, target = edge
        ends = [source] if target == EXIT else [source, target]
        if any(llvm.GetInstructionOpcode(self._terminator(end)) == Opcode.CATCHSWITCH for end in ends):
            return False
        return not self._is_critical(edge) or not (
            is_exception_pad(self.graph.blocks[target])
            or llvm.GetInstructionOpcode(self._terminator(source)) in _UNSPLITTABLE
        )

    def _estimate_edges(self) -> Iterator[tuple[Edge, float]]:
        """Each edge that the entry can reach, with a guess at the cost of counting it."""
        frequency = [1.0] + [0.0] * (len(self._targets) - 1)
        for block in reverse_postorder(self._targets):
            loop = self.graph.loops.innermost[block]
            if loop and loop.header == block:
                frequency[block] *= _LOOP_TRIPS
            if not self._targets[block]:
                yield (block, EXIT), frequency[block]
            odds = self._odds(block)
            total = sum(odds.values())
            for target, chance in odds.items():
                share = frequency[block] * chance / total
                frequency[target] += share
                yield (block, target), share * (_CRITICAL_EDGE_COST if self._is_critical((block, target)) else 1)

    def _odds(self, block: int) -> dict[int, float]:
        odds = dict.fromkeys(self._targets[block], 1.0)
        if len(odds) < 2:
            return odds
        weights = attached_numbers(self._module, self._terminator(block), "prof")  # From __builtin_expect.
        if len(weights) == len(self.graph.successors[block]):
            return odds | {to: weight + 1.0 for to, weight in zip(self.graph.successors[block], weights, strict=True)}
        for target in odds:
            is_dead_end = llvm.GetInstructionOpcode(self._terminator(target)) == Opcode.UNREACHABLE
            if is_dead_end or is_exception_pad(self.graph.blocks[target]):
                odds[target] = _RARE
            elif self.graph.loops.depth(target) < self.graph.loops.depth(block):
                odds[target] = 1 / _LOOP_TRIPS
        return odds
