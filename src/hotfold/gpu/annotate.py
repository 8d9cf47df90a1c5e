"""si-annotate-control-flow: turn divergent branches into operations on the wave's execution mask.

`plan` decides where, and refuses control flow that is not structured. Every function is planned before any is edited,
so a refusal leaves the module as it was. Uniform branches, and functions that are annotated already, are left alone.
"""

import re

from hotfold.gpu import masks
from hotfold.gpu.masks import MaskOp
from hotfold.gpu.plan import Facts, Plan, Step, UnstructuredError, plan_masks
from hotfold.gpu.sources import callee_name
from hotfold.gpu.target import check_target, complete_data_layout, wave_shape
from hotfold.gpu.uniformity import find_divergence
from hotfold.llvm.ir import edit, values
from hotfold.llvm.ir.capi import Block, Value
from hotfold.llvm.ir.cfg import ControlFlowGraph
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.remarks import Remark, remark_at
from hotfold.support.errors import HotfoldError

PASS_NAME = "si-annotate-control-flow"
_STRUCTURIZE = "run `hotfold gpu annotate`, which has LLVM structurize the function first"
_REMARKS = {
    MaskOp.IF: ("MaskedIf", "lanes that fail the condition are switched off"),
    MaskOp.ELSE: ("MaskedElse", "the lanes that were switched off take their turn"),
    MaskOp.LOOP: ("MaskedLoop", "lanes that leave the loop wait for the others"),
}


def annotate_control_flow(module: Module) -> list[Remark]:
    check_target(module)
    done = masks.annotated_functions(module)
    editors = [_Editor(module, function) for function in module.definitions() if function not in done]
    plans = [editor.plan() for editor in editors]
    complete_data_layout(module)
    remarks = [
        remark_at(PASS_NAME, "AlreadyAnnotated", function, function, "left alone, since it has mask operations already")
        for function in module.definitions()
        if function in done
    ]
    for editor, plan in zip(editors, plans, strict=True):
        remarks += editor.apply(plan)
    return remarks


class _Editor:
    def __init__(self, module: Module, function: Value) -> None:
        self.module = module
        self.function = function
        self.shape = wave_shape(module, function)
        self.mask_type = module.i64 if self.shape.lanes == 64 else module.i32
        # Edits only put new blocks on edges, which leaves dominance and loops among the old blocks as they are.
        self.cfg = ControlFlowGraph(function)
        self.terminators = [llvm.GetBasicBlockTerminator(block) for block in self.cfg.blocks]
        self.saved_masks: dict[int, Value] = {}
        self.remarks: list[Remark] = []

    def plan(self) -> Plan:
        opcodes = [llvm.GetInstructionOpcode(terminator) for terminator in self.terminators]
        try:
            facts = Facts(
                divergent=self.divergent_branches(opcodes),
                returns={block for block, opcode in enumerate(opcodes) if opcode == Opcode.RET},
                is_conditional=lambda block: values.is_conditional_branch(self.terminators[block]),
                is_else=self.is_else,
                is_dead_end=lambda block: _is_dead_end(self.cfg.blocks[block]),
            )
            return plan_masks(self.cfg, facts)
        except UnstructuredError as error:
            problem = error.problem.format(*map(self.label, error.blocks))
            file, line = values.source_line(self.terminators[error.blocks[0]])
            place = f" ({file}:{line})" if line else ""
            remedy = f"{error.remedy}, or {_STRUCTURIZE}" if error.remedy else _STRUCTURIZE
            raise HotfoldError(
                f"Cannot annotate function {values.name_of(self.function)} in {self.module.name}{place}: "
                f"{problem}; {remedy}."
            ) from None

    def divergent_branches(self, opcodes: list[int]) -> set[int]:
        if all(len(targets) < 2 for targets in self.cfg.successors):
            return set()
        causes = find_divergence(self.function, self.cfg, self.shape)
        promised_uniform = self.module.metadata_kind("structurizecfg.uniform")
        divergent = set()
        for block, terminator in enumerate(self.terminators):
            if terminator not in causes or not self.cfg.dominators.is_reachable(block):
                continue
            if llvm.GetMetadata(terminator, promised_uniform):
                continue
            if opcodes[block] == Opcode.BR:
                divergent.add(block)
            elif len(set(self.cfg.successors[block])) > 1:
                raise UnstructuredError(
                    f"block {{0}} ends in a divergent {Opcode(opcodes[block]).name.lower()}, which cannot be masked",
                    block,
                    remedy="turn it into structured branches (lower-switch, then structurizecfg)",
                )
        return divergent

    def is_else(self, block: int) -> bool:
        """Whether the branch tests a phi that is true from the block's immediate dominator and false from the rest."""
        here = self.cfg.blocks[block]
        phi = llvm.GetCondition(self.terminators[block])
        if not llvm.IsAPHINode(phi) or llvm.GetInstructionParent(phi) != here:
            return False
        dominator = self.cfg.blocks[self.cfg.dominators.parent[block]]
        if any(value != llvm.ConstInt(self.module.i1, at == dominator, False) for value, at in values.incoming(phi)):
            return False
        return all(callee_name(instruction) != "llvm.amdgcn.kill" for instruction in values.instructions(here))

    def label(self, block: int) -> str:
        """As the text form shows it, where a block without a name has a number."""
        if name := values.block_name(self.cfg.blocks[block]):
            return f"%{name}"
        text = values.text_of(llvm.BasicBlockAsValue(self.cfg.blocks[block]))
        numbered = re.match(r"(\d+):", text)
        unnamed_parameters = sum(not values.name_of(parameter) for parameter in values.parameters(self.function))
        return f"%{numbered[1] if numbered else unnamed_parameters}"

    def apply(self, plan: Plan) -> list[Remark]:
        for step in plan.steps:
            if step.operation is MaskOp.END_CF:
                self.restore_mask(step, step.opener in plan.body_reaches_end)
                continue
            if step.operation is MaskOp.LOOP:
                self.mask_loop(step.block)
            else:
                self.mask_side(step)
            self.remark(step.block, *_REMARKS[step.operation])
        return self.remarks

    def remark(self, block: int, name: str, message: str) -> None:
        self.remarks.append(remark_at(PASS_NAME, name, self.function, self.terminators[block], message))

    def call(self, operation: MaskOp, *arguments: Value) -> Value:
        return edit.build_call(self.module, masks.declare(self.module, operation, self.mask_type), arguments)

    def call_before(self, instruction: Value, operation: MaskOp, *arguments: Value) -> Value:
        edit.position_before(self.module, instruction, llvm.InstructionGetDebugLoc(instruction))
        return self.call(operation, *arguments)

    def mask_side(self, step: Step) -> None:
        branch = self.terminators[step.block]
        condition = llvm.GetCondition(branch)
        is_else = step.operation is MaskOp.ELSE
        pair = self.call_before(branch, step.operation, self.saved_masks[step.opener] if is_else else condition)
        llvm.SetCondition(branch, llvm.BuildExtractValue(self.module.builder, pair, 0, b""))
        self.saved_masks[step.block] = llvm.BuildExtractValue(self.module.builder, pair, 1, b"")
        if is_else and not llvm.GetFirstUse(condition):
            llvm.InstructionEraseFromParent(condition)

    def mask_loop(self, latch: int) -> None:
        cfg = self.cfg
        branch = self.terminators[latch]
        loop = cfg.loops.innermost[latch]
        assert loop, "the plan found a back edge here"
        header = llvm.GetSuccessor(branch, 1)
        broken = edit.insert_phi(self.module, llvm.GetFirstInstruction(header), self.mask_type, [], "phi.broken")
        condition = llvm.GetCondition(branch)
        mask = self.call_before(self.break_position(latch, condition), MaskOp.IF_BREAK, condition, broken)
        inputs = []
        for predecessor in values.predecessors(header):
            source = cfg.id_of.get(predecessor)
            if source == latch:
                inputs.append((mask, predecessor))
            elif source is not None and cfg.loops.contains(loop, source) and cfg.dominators.dominates(source, latch):
                inputs.append((broken, predecessor))  # An earlier back edge must keep the lanes that have left.
            else:
                inputs.append((llvm.ConstNull(self.mask_type), predecessor))
        edit.add_incoming(broken, inputs)
        llvm.SetCondition(branch, self.call_before(branch, MaskOp.LOOP, mask))
        self.saved_masks[latch] = mask

    def break_position(self, latch: int, condition: Value) -> Value:
        """Where `if.break` goes: as early in each iteration as the condition, which is never a constant, is known."""
        loops = self.cfg.loops
        loop = loops.innermost[latch]
        assert loop
        defining_block = (
            self.cfg.id_of.get(llvm.GetInstructionParent(condition)) if llvm.IsAInstruction(condition) else None
        )
        if defining_block is not None and loops.contains(loop, defining_block):
            return self.terminators[defining_block if loops.innermost[defining_block] is loop else latch]
        position = values.first_non_phi(self.cfg.blocks[loop.header])
        while callee_name(position).startswith("llvm.lifetime."):
            position = llvm.GetNextInstruction(position)
        return position

    def restore_mask(self, step: Step, body_reaches_it: bool) -> None:
        cfg = self.cfg
        block = cfg.blocks[step.block]
        loop = cfg.loops.innermost[step.block]
        if loop and loop.header == step.block:  # Restore once, not on every iteration.
            entries = set(values.predecessors(block)) - {cfg.blocks[latch] for latch in loop.latches}
            block = _gather_edges(self.module, entries, block, "endcf.split", leaves_loop=False)
        if _is_dead_end(block):
            return
        mask = self.saved_masks[step.opener]
        if not cfg.dominators.dominates(cfg.id_of[llvm.GetInstructionParent(mask)], step.block):
            if body_reaches_it:
                self.remark(
                    step.opener,
                    "LanesNotRestored",
                    f"{self.label(step.block)} is shared with other paths, so lanes are switched on again only if the "
                    f"wave gets there straight from {self.label(step.opener)}; {_STRUCTURIZE}",
                )
            block = self.split_closing_edge(step, block)
        llvm.PositionBuilderBeforeInstrAndDbgRecords(self.module.builder, values.first_non_phi(block))
        llvm.SetCurrentDebugLocation2(self.module.builder, edit.NO_LOCATION)
        self.call(MaskOp.END_CF, mask)

    def split_closing_edge(self, step: Step, target: Block) -> Block:
        source = self.cfg.blocks[step.opener]
        name = f"{values.block_name(source)}.{values.block_name(target)}_crit_edge"
        middle = edit.split_edge(self.module, source, target, name)
        loop = self.cfg.loops.innermost[step.opener]
        if loop and not self.cfg.loops.contains(loop, step.block):
            # The new block is the loop's exit, where LLVM keeps a phi for each value that leaves.
            for phi in values.phis(target):
                index, value = next((i, value) for i, (value, at) in enumerate(values.incoming(phi)) if at == middle)
                before = llvm.GetBasicBlockTerminator(middle)
                leaving = edit.insert_phi(self.module, before, llvm.TypeOf(phi), [(value, source)], "split")
                llvm.SetOperand(phi, index, leaving)
            # LLVM also keeps an exit that only the loop led to that way.
            others = set(values.predecessors(target)) - {middle}
            if others and others <= {self.cfg.blocks[block] for block in loop.own_nodes}:
                _gather_edges(self.module, others, target, "split", leaves_loop=True)
        return middle


def _is_dead_end(block: Block) -> bool:
    return llvm.GetInstructionOpcode(values.first_non_phi(block)) == Opcode.UNREACHABLE


def _gather_edges(module: Module, sources: set[Block], target: Block, suffix: str, *, leaves_loop: bool) -> Block:
    """Route the edges from `sources` through a new block, laid out before `target`. A loop's exit keeps every phi."""
    gathered = edit.new_block_after(module, target, values.block_name(target) + suffix)
    llvm.MoveBasicBlockBefore(gathered, target)
    place = values.first_non_phi(target) if leaves_loop else llvm.GetBasicBlockTerminator(target)
    edit.position_at_end(module, gathered, llvm.InstructionGetDebugLoc(place))
    jump = llvm.BuildBr(module.builder, target)
    for source in values.predecessors(target):
        terminator = llvm.GetBasicBlockTerminator(source)
        for index in range(llvm.GetNumSuccessors(terminator)):
            if source in sources and llvm.GetSuccessor(terminator, index) == target:
                llvm.SetSuccessor(terminator, index, gathered)
    for phi in values.phis(target):
        inputs = values.incoming(phi)
        moved = [(value, at) for value, at in reversed(inputs) if at in sources]
        merged = moved[0][0]
        if leaves_loop or any(value != merged for value, _ in moved):
            merged = edit.insert_phi(module, jump, llvm.TypeOf(phi), moved, f"{values.name_of(phi)}.ph")
        edit.rebuild_phi(module, phi, [*((value, at) for value, at in inputs if at not in sources), (merged, gathered)])
    return gathered
