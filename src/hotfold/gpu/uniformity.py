"""Which values may differ between the lanes of a wave, and why.

Divergence starts at the instructions that `sources` names and spreads in three ways: to the users of a value; to phis
where the sides of a divergent branch meet; and to uses, after a loop that lanes leave on different iterations, of
values computed inside it. The spread is breadth first, so following the causes gives a shortest explanation.
"""

from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

from hotfold.gpu import masks, sources
from hotfold.gpu.joins import JoinFinder
from hotfold.gpu.sources import Variance
from hotfold.gpu.target import WaveShape
from hotfold.graph.loops import Loop
from hotfold.llvm.ir import values
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.cfg import ControlFlowGraph
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode, ValueKind

_UNDEFINED = (ValueKind.UNDEF, ValueKind.POISON)
_CHOOSING_TERMINATORS = (Opcode.BR, Opcode.SWITCH, Opcode.INDIRECTBR, Opcode.CALLBR)


class Reason(Enum):
    SOURCE = auto()
    OPERAND = auto()  # `origin` is a divergent operand.
    JOIN = auto()  # `origin` is the branch whose sides meet here.
    UNEVEN_LOOP = auto()  # `origin` is the branch that lets lanes leave the loop at different times.
    IRREDUCIBLE = auto()  # `origin` is a branch in, or leading into, a cycle with several entries.


@dataclass(frozen=True, slots=True)
class Cause:
    reason: Reason
    origin: Value = values.NO_VALUE
    carried: Value = values.NO_VALUE  # For UNEVEN_LOOP, the value that comes out of the loop.


def find_divergence(
    function: Value, cfg: ControlFlowGraph, shape: WaveShape, *, as_written: bool = False
) -> dict[Value, Cause]:
    """Every argument, instruction and branch of a function that may diverge. All others are uniform.

    The verdicts are LLVM's. With `as_written`, they are for people instead: an annotated branch is judged by the
    condition that it had before, and calls by all that we know of them.
    """
    return {} if shape.single_lane else _Propagation(cfg, shape, as_written).run(function)


class _Propagation:
    def __init__(self, cfg: ControlFlowGraph, shape: WaveShape, as_written: bool) -> None:
        self.as_written = as_written
        self.cfg = cfg
        self.shape = shape
        self.joins = JoinFinder(cfg)
        self.causes: dict[Value, Cause] = {}
        self.pending: deque[Value] = deque()
        self.seen_joins: set[int] = set()
        self.seen_loops: set[Loop] = set()
        self.contents = [values.instructions(block) for block in cfg.blocks]
        self.block_of = {instruction: block for block, each in enumerate(self.contents) for instruction in each}
        self.opcodes = {instruction: llvm.GetInstructionOpcode(instruction) for instruction in self.block_of}

    def run(self, function: Value) -> dict[Value, Cause]:
        for number, parameter in enumerate(values.parameters(function)):
            if sources.is_per_lane_parameter(function, number):
                self.pending.append(parameter)
        for instruction, opcode in self.opcodes.items():
            if opcode in sources.MAY_BE_SOURCE and self.variance(instruction) is Variance.PER_LANE:
                self.pending.append(instruction)
        self.causes = dict.fromkeys(self.pending, Cause(Reason.SOURCE))
        while self.pending:
            value = self.pending.popleft()
            if self.opcodes.get(value) in _CHOOSING_TERMINATORS:
                self.spread_from_branch(value)
            cause = Cause(Reason.OPERAND, value)
            # Use lists run from the latest use to the first.
            for user in reversed(values.users(value)):
                self.mark(user, cause)
        return self.causes

    def variance(self, instruction: Value) -> Variance:
        if self.as_written and masks.carries_mask(instruction):
            return Variance.AS_OPERANDS
        if (
            self.as_written
            and self.opcodes[instruction] == Opcode.CALL
            and (known := sources.known_variance(instruction))
        ):
            return known
        return sources.variance(instruction, self.opcodes[instruction], self.shape)

    def mark(self, instruction: Value, cause: Cause) -> None:
        if instruction not in self.causes and self.variance(instruction) is not Variance.UNIFORM:
            self.causes[instruction] = cause
            self.pending.append(instruction)

    def spread_from_branch(self, branch: Value) -> None:
        block = self.block_of[branch]
        if not self.cfg.dominators.is_reachable(block):
            return
        meeting = self.joins.after(block)
        for join in meeting.joins:
            if join < len(self.cfg.blocks) and join not in self.seen_joins:  # The post-dominator may be "the end".
                self.seen_joins.add(join)
                for phi in values.phis(self.cfg.blocks[join]):
                    if _has_choice(phi, [value for value, _ in values.incoming(phi)]):
                        self.mark(phi, Cause(Reason.JOIN, branch))
        for exit_block, loop in meeting.divergent_exits:
            self.mark_exit_phis(exit_block, loop, branch)
            if loop not in self.seen_loops:
                self.seen_loops.add(loop)
                self.mark_uses_outside(loop.nodes(), Reason.UNEVEN_LOOP, branch)
        for inside in meeting.irreducible:
            for phi in values.phis(self.cfg.blocks[inside]):
                self.mark(phi, Cause(Reason.IRREDUCIBLE, branch))
            self.mark_uses_outside([inside], Reason.IRREDUCIBLE, branch)

    def mark_exit_phis(self, exit_block: int, loop: Loop, branch: Value) -> None:
        """Lanes that leave on different iterations may also leave by different edges."""
        for phi in values.phis(self.cfg.blocks[exit_block]):
            inputs = values.incoming(phi)
            if _has_choice(phi, [value for value, at in inputs if self.cfg.loops.contains(loop, self.cfg.id_of[at])]):
                self.mark(phi, Cause(Reason.JOIN, branch))

    def mark_uses_outside(self, blocks: list[int], reason: Reason, branch: Value) -> None:
        inside = set(blocks)
        for block in blocks:
            for instruction in self.contents[block]:
                if instruction in self.causes:
                    continue
                for user in values.users(instruction):
                    if self.block_of[user] not in inside:
                        self.mark(user, Cause(reason, branch, instruction))


def _has_choice(phi: Value, inputs: list[Value]) -> bool:
    """Whether it matters which input a lane takes."""
    return len({value for value in inputs if value != phi and llvm.GetValueKind(value) not in _UNDEFINED}) > 1
