"""From a kernel's annotated IR to a `Program`.

As on the hardware, a phi is a register that each predecessor writes, under its mask, before it branches. Other values
are written for all lanes, which is quicker, unless a lane could leave a loop and still need its copy. Calls are
expanded in place: recursion is rare on a GPU, and a barrier in a callee then needs nothing special.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hotfold.gpu import masks
from hotfold.gpu.causes import branch_position
from hotfold.gpu.debuginfo import Position, SourceMap
from hotfold.gpu.masks import MaskOp
from hotfold.gpu.names import function_name, plain_name
from hotfold.gpu.simulator import atomics, ockl, probes, waves
from hotfold.gpu.simulator.calls import Call
from hotfold.gpu.simulator.computations import Computations
from hotfold.gpu.simulator.datatypes import Data, DataType, Operation, UnsupportedError, scalar, zero
from hotfold.gpu.simulator.external import external_operation
from hotfold.gpu.simulator.intrinsics import base_name
from hotfold.gpu.simulator.layout import Layout
from hotfold.gpu.simulator.memory import Memory, Sharing
from hotfold.gpu.simulator.printing import Printer
from hotfold.gpu.simulator.program import RUNNING, Output, Program, Segment, Step
from hotfold.gpu.sources import callee_name, is_optimization_barrier
from hotfold.gpu.target import gpu_of, wave_shape
from hotfold.gpu.whole_atomics import atomic_operation
from hotfold.graph.order import reverse_postorder
from hotfold.llvm.ir import attributes, values
from hotfold.llvm.ir.capi import CApi, Type, Value
from hotfold.llvm.ir.cfg import ControlFlowGraph
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode, ValueKind
from hotfold.llvm.ir.module import Module

MAX_INSTRUCTIONS = 1_000_000  # After calls are expanded.
MAX_CALL_DEPTH = 100
MAX_COPY_BYTES = 4096  # llc turns longer copies into loops.
_BARRIERS = ("amdgcn.s.barrier", "amdgcn.s.barrier.wait")
_NO_EFFECT = (
    *("lifetime.", "invariant.", "dbg.", "assume", "donothing", "sideeffect", "experimental.noalias.", "prefetch"),
    *("amdgcn.s.barrier.signal", "amdgcn.wave.barrier", "amdgcn.s.wait", "amdgcn.sched.", "amdgcn.s.sleep"),
    *("amdgcn.s.setprio", "amdgcn.iglp.opt", "amdgcn.s.nop"),
)
_UNPACKING = (
    *(Opcode.GETELEMENTPTR, Opcode.LOAD, Opcode.EXTRACTELEMENT, Opcode.SHUFFLEVECTOR),
    *(Opcode.BITCAST, Opcode.INTTOPTR, Opcode.TRUNC, Opcode.LSHR),
)
_SOURCE_NAMES = {
    "__printf_alloc": "printf",
    "__translate_sampler_initializer": "a sampler",
    "__ockl_grid_sync": "a barrier across the grid",
}


class _Instructions(CApi):
    GetAllocatedType: Callable[[Value], Type]


_api = _Instructions()


class UntranslatableError(Exception):
    def __init__(self, position: Position, what: str) -> None:
        self.position = position
        self.what = what


@dataclass(slots=True)
class _Frame:
    """One expansion of a function."""

    function: Value
    cfg: ControlFlowGraph
    masks: set[Value]  # Values that belong to the wave, not to its lanes.
    free: set[Value]  # Instructions that do not count as the kernel's work.
    result: int  # The register for the returned value.
    continuation: Segment | None
    entries: list[Segment]  # By block.
    slots: dict[Value, int] = field(default_factory=dict)
    phi_registers: dict[Value, int] = field(default_factory=dict)


class Translator:
    def __init__(
        self,
        module: Module,
        kernel: Value,
        memory: Memory,
        addresses: Mapping[str, int],
        all_probes: Sequence[probes.Probe],
    ) -> None:
        """`addresses` gives the results of the intrinsics that point to the launch's data."""
        self.kernel = kernel
        self.wave_size = wave_shape(module, kernel).lanes
        self.source = SourceMap(module)
        self.layout = Layout(module)
        self.memory = memory
        self.addresses = addresses
        self.probes = all_probes
        self.computations = Computations(self.layout, memory)
        self.printer = Printer(memory)
        self.new_slot = itertools.count(RUNNING + 1).__next__
        self.constants: dict[int, Data] = {}
        self.constant_slots: dict[Value, int] = {}
        self.kinds: dict[int, DataType] = {}
        self.masked: set[int] = set()
        self.segments: list[Segment] = []
        self.call_stack: list[Value] = []
        self.instruction_count = 0
        self.retries_atomics = False
        self.position = Position()

    def translate(self) -> Program:
        kernel = self.kernel
        try:
            parameters = [self.typed_slot(self.layout.of(parameter)) for parameter in values.parameters(kernel)]
            with np.errstate(all="ignore"):
                self.expand(kernel, parameters, self.new_slot(), None)
        except UnsupportedError as error:
            raise UntranslatableError(self.position, str(error)) from None
        registers = {slot: zero(self.kinds[slot]) for slot in self.connect_segments()}
        return Program(self.segments, registers, parameters, self.retries_atomics)

    # Slots

    def typed_slot(self, kind: DataType) -> int:
        slot = self.new_slot()
        self.kinds[slot] = kind
        return slot

    def constant_slot(self, data: Data) -> int:
        slot = self.new_slot()
        self.constants[slot] = data
        return slot

    def slot(self, frame: _Frame, value: Value) -> int:
        if value in frame.slots:
            return frame.slots[value]
        if llvm.IsAInstruction(value):
            frame.slots[value] = self.typed_slot(self.layout.of(value))
            return frame.slots[value]
        if value not in self.constant_slots:
            self.constant_slots[value] = self.constant_slot(self.computations.constant(value))
        return self.constant_slots[value]

    def phi_register(self, frame: _Frame, phi: Value) -> int:
        if phi not in frame.phi_registers:
            frame.phi_registers[phi] = self.typed_slot(self.layout.of(phi))
        return frame.phi_registers[phi]

    def connect_segments(self) -> set[int]:
        """Work out what each segment reads and writes. Returns the slots that are registers."""
        registers: set[int] = set()
        for segment in self.segments:
            defined = {RUNNING, *(step.result for step in segment.steps)}
            read = [operand for step in segment.steps for operand in step.operands] + _needed_at_end(segment)
            outside = [slot for slot in dict.fromkeys(read) if slot not in defined]
            segment.constants = {slot: self.constants[slot] for slot in outside if slot in self.constants}
            segment.inputs = [slot for slot in outside if slot not in self.constants]
            registers.update(segment.inputs, (output.register for output in segment.outputs))
        for segment in self.segments:
            results = [step.result for step in segment.steps if step.result in registers]
            segment.outputs += [Output(slot, slot, slot in self.masked) for slot in results]
            live = {RUNNING, *_needed_at_end(segment)}
            for index in reversed(range(len(segment.steps))):
                step = segment.steps[index]
                segment.steps[index] = step._replace(last_uses=tuple(set(step.operands) - live))
                live.update(step.operands)
        return registers

    # Control flow

    def expand(self, function: Value, arguments: list[int], result: int, continuation: Segment | None) -> Segment:
        name = function_name(function)
        if function in self.call_stack:
            raise UnsupportedError(f"recursion, through {name}()")
        if len(self.call_stack) >= MAX_CALL_DEPTH:
            raise UnsupportedError(f"calls nested more than {MAX_CALL_DEPTH} deep")
        self.call_stack.append(function)
        cfg = ControlFlowGraph(function)
        mask_values = _mask_values(cfg, self.wave_size)
        free = mask_values | _argument_reads(cfg)
        frame = _Frame(function, cfg, mask_values, free, result, continuation, [Segment() for _ in cfg.blocks])
        frame.slots.update(zip(values.parameters(function), arguments, strict=True))
        for block in reverse_postorder(cfg.successors):
            self.translate_block(frame, block)
        self.call_stack.pop()
        return frame.entries[0]

    def begin(self, segment: Segment) -> None:
        segment.position = self.position
        self.segments.append(segment)

    def cut(self) -> None:
        """End the current segment, and carry on in a new one."""
        following = Segment()
        self.segments[-1].successors = [following]
        self.begin(following)

    def barrier(self) -> None:
        self.segments[-1].ends_at_barrier = True
        self.cut()

    def translate_block(self, frame: _Frame, block: int) -> None:
        *body, terminator = values.instructions(frame.cfg.blocks[block])
        self.instruction_count += len(body) + 1
        if self.instruction_count > MAX_INSTRUCTIONS:
            raise UnsupportedError(f"more than {MAX_INSTRUCTIONS:,} instructions, once calls are expanded")
        # An instruction without a position belongs with its neighbours.
        self.position = next(filter(None, map(self.source.position, [*body, terminator])), self.position)
        self.begin(frame.entries[block])
        operations = [masks.operation_of(instruction) for instruction in body]
        # The hardware does the first half of an `else` at the top of its block, since both sides pass through it.
        restore = body[operations.index(MaskOp.ELSE)] if MaskOp.ELSE in operations else None
        for instruction in body:
            self.position = self.source.position(instruction) or self.position
            if restore and not llvm.IsAPHINode(instruction):
                self.restore(frame, restore)
                restore = None
            self.translate_instruction(frame, instruction)
            if instruction not in frame.masks and _is_used_after_its_loop(frame.cfg, block, instruction):
                self.masked.add(self.slot(frame, instruction))
        self.translate_terminator(frame, block, terminator)

    def restore(self, frame: _Frame, call: Value) -> None:
        mask = self.slot(frame, llvm.GetOperand(call, 0))
        segment = self.segments[-1]
        if segment.lines or segment.restores is not None or any(step.result == mask for step in segment.steps):
            self.cut()
        self.segments[-1].restores = mask

    def translate_terminator(self, frame: _Frame, block: int, terminator: Value) -> None:
        segment = self.segments[-1]
        opcode = llvm.GetInstructionOpcode(terminator)
        targets = frame.cfg.successors[block]
        if opcode == Opcode.RET:
            segment.successors = [frame.continuation] if frame.continuation else []
            segment.outputs += [
                Output(frame.result, self.slot(frame, each), True) for each in values.operands(terminator)
            ]
        elif opcode == Opcode.UNREACHABLE:
            segment.steps.append(Step(waves.reach_unreachable, (RUNNING,), self.new_slot(), self.position))
        elif opcode not in (Opcode.BR, Opcode.SWITCH):
            raise UnsupportedError(f"the instruction {Opcode(opcode).name.lower()}")
        else:
            segment.successors = [frame.entries[target] for target in targets]
            if len(targets) > 1:
                segment.position = branch_position(self.source, terminator) or segment.position
                segment.choice = probes.switch_choice(terminator)
                tested = llvm.GetOperand(terminator, 0) if segment.choice else llvm.GetCondition(terminator)
                segment.condition = self.slot(frame, tested)
        for target in dict.fromkeys(targets):
            for phi in values.phis(frame.cfg.blocks[target]):
                value = next(value for value, at in values.incoming(phi) if at == frame.cfg.blocks[block])
                if llvm.GetValueKind(value) not in (ValueKind.UNDEF, ValueKind.POISON):
                    output = Output(self.phi_register(frame, phi), self.slot(frame, value), phi not in frame.masks)
                    segment.outputs.append(output)

    def expand_call(self, frame: _Frame, call: Value, callee: Value) -> None:
        arguments = values.call_arguments(call)
        if len(arguments) != llvm.CountParams(callee):
            raise UnsupportedError(f"a variable number of arguments, to {values.name_of(callee)}()")
        if any(attributes.has_attribute(callee, "byval", attributes.parameter(n)) for n in range(len(arguments))):
            raise UnsupportedError(f"a byval argument, to {values.name_of(callee)}()")
        caller, position, continuation = self.segments[-1], self.position, Segment()
        slots = [self.slot(frame, argument) for argument in arguments]
        caller.successors = [self.expand(callee, slots, self.slot(frame, call), continuation)]
        self.position = position
        self.begin(continuation)

    # Instructions

    def emit(
        self, frame: _Frame, instruction: Value, operation: Operation, *operands: int, counts: bool = True
    ) -> None:
        segment = self.segments[-1]
        segment.steps.append(Step(operation, operands, self.slot(frame, instruction), self.position))
        if counts and instruction not in frame.free:
            segment.lines.append(self.position)

    def translate_instruction(self, frame: _Frame, instruction: Value) -> None:
        opcode = llvm.GetInstructionOpcode(instruction)
        if opcode == Opcode.PHI:
            self.emit(frame, instruction, lambda value: value, self.phi_register(frame, instruction), counts=False)
        elif (update := atomic_operation(instruction, callee_name(instruction))) is not None:
            operands = values.operands(instruction)[:2]
            atomic = atomics.read_modify_write(self.memory, update, self.atomic_type(instruction))
            self.emit(frame, instruction, atomic, RUNNING, *(self.slot(frame, each) for each in operands))
        elif opcode == Opcode.CALL:
            self.translate_call(frame, instruction)
        elif opcode == Opcode.ALLOCA:
            frame.slots[instruction] = self.constant_slot(self.allocate(frame, instruction))
        elif effect := self.memory_operation(instruction, opcode):
            self.emit(frame, instruction, effect, RUNNING, *(self.slot(frame, x) for x in values.operands(instruction)))
        elif opcode != Opcode.FENCE:  # Every store is visible at once.
            operation, operands = self.computations.operation(instruction, opcode)
            self.emit(frame, instruction, operation, *(self.slot(frame, operand) for operand in operands))

    def allocate(self, frame: _Frame, alloca: Value) -> Data:
        count = llvm.GetOperand(alloca, 0)
        if not llvm.IsAConstantInt(count):
            raise UnsupportedError("a private array whose size is not constant")
        size_bytes = self.layout.size_bytes(_api.GetAllocatedType(alloca)) * llvm.ConstIntGetZExtValue(count)
        private = self.memory.add_copied("a private array", size_bytes, Sharing.LANE)
        return scalar(private.address, self.layout.of(alloca))

    def memory_operation(self, instruction: Value, opcode: int) -> Operation | None:
        memory = self.memory
        if opcode == Opcode.LOAD:
            loaded = self.layout.of(instruction)
            return lambda running, address: memory.load(running, address, loaded)
        if opcode == Opcode.STORE:
            stored = self.layout.of(llvm.GetOperand(instruction, 0))
            return lambda running, value, address: memory.store(running, value, address, stored)
        if opcode != Opcode.CMPXCHG:
            return None
        self.atomic_type(instruction)
        self.retries_atomics = True
        return atomics.compare_exchange(memory)

    def atomic_type(self, instruction: Value) -> DataType:
        operand = self.layout.of(llvm.GetOperand(instruction, 1))
        if not operand.is_native:
            raise UnsupportedError("an atomic operation on more than 64 bits")
        return operand

    def translate_call(self, frame: _Frame, call: Value) -> None:
        callee, symbol = values.direct_callee(call), callee_name(call)
        arguments = values.call_arguments(call)
        if is_optimization_barrier(call):
            if arguments and self.layout.of(call).fields != ():
                self.emit(frame, call, lambda value: value, self.slot(frame, arguments[0]), counts=False)
            return
        if not callee:
            raise UnsupportedError(
                "inline assembly" if llvm.IsAInlineAsm(llvm.GetCalledValue(call)) else "an indirect call"
            )
        if symbol == "__assert_fail":
            self.emit(frame, call, waves.stop("fails an assertion"), RUNNING)
        elif printing := self.printer.operation(symbol):  # Even if it is defined, since that needs a host.
            self.emit(frame, call, printing, RUNNING, *(self.slot(frame, each) for each in arguments))
        elif not llvm.IsDeclaration(callee):
            self.expand_call(frame, call, callee)
        elif symbol.startswith(probes.PREFIX):
            probe = self.probes[llvm.ConstIntGetZExtValue(arguments[0])]
            self.emit(frame, call, probe, RUNNING, self.slot(frame, arguments[1]), counts=False)
        elif symbol.startswith("llvm."):
            self.translate_intrinsic(frame, call, base_name(symbol), arguments)
        elif steps := ockl.group_reduction(symbol, self.memory):
            for step in steps:
                self.barrier()
                result = self.slot(frame, call) if step is steps[-1] else self.new_slot()
                self.segments[-1].steps.append(
                    Step(step, (RUNNING, self.slot(frame, arguments[0])), result, self.position)
                )
        elif plain_name(symbol) == "wait_group_events":  # libclc lacks it. Its copies are done by the work-items.
            self.barrier()
        else:
            refusal = _SOURCE_NAMES.get(symbol) or f"the undefined function {plain_name(symbol)}()"
            self.translate_external(frame, call, symbol, refusal)

    def translate_intrinsic(self, frame: _Frame, call: Value, name: str, arguments: list[Value]) -> None:
        if name in _BARRIERS:
            self.barrier()
        elif name == "amdgcn.end.cf":
            self.restore(frame, call)
        elif name in self.addresses:
            frame.slots[call] = self.constant_slot(scalar(self.addresses[name], self.layout.of(call)))
        elif name.startswith(("memcpy", "memmove", "memset")):
            operation = self.block_operation(name, arguments[2])
            self.emit(frame, call, operation, RUNNING, *(self.slot(frame, each) for each in arguments[:2]))
        elif not name.startswith(_NO_EFFECT):
            self.translate_external(frame, call, name, f"the intrinsic llvm.{name}")

    def translate_external(self, frame: _Frame, call: Value, name: str, refusal: str) -> None:
        arguments = values.call_arguments(call)
        try:
            *kinds, result = map(self.layout.of, [*arguments, call])
        except UnsupportedError:
            raise UnsupportedError(refusal) from None
        constants = [
            llvm.ConstIntGetZExtValue(each) if llvm.IsAConstantInt(each) and kind.total_bits <= 64 else None
            for each, kind in zip(arguments, kinds, strict=True)
        ]
        described = Call(callee_name(call), name, kinds, constants, result, gpu_of(self.kernel), self.wave_size)
        if not (operation := external_operation(described, self.memory)):
            raise UnsupportedError(refusal)
        self.emit(frame, call, operation, RUNNING, *(self.slot(frame, each) for each in arguments))

    def block_operation(self, name: str, length: Value) -> Operation:
        if not llvm.IsAConstantInt(length) or (size_bytes := llvm.ConstIntGetZExtValue(length)) > MAX_COPY_BYTES:
            raise UnsupportedError(f"llvm.{name} of a length that is not constant, or is above {MAX_COPY_BYTES} bytes")
        memory = self.memory
        if size_bytes == 0:
            return lambda running, target, source: None
        if name.startswith("memset"):
            bytes_ = DataType(8, length=size_bytes)
            return lambda running, target, byte: memory.store(running, [byte] * size_bytes, target, bytes_)
        kind = DataType(8, length=size_bytes) if size_bytes % 4 else DataType(32, length=size_bytes // 4)
        return lambda running, target, source: memory.store(running, memory.load(running, source, kind), target, kind)


def _needed_at_end(segment: Segment) -> list[int]:
    special = [slot for slot in (segment.condition, segment.restores) if slot is not None]
    return [output.slot for output in segment.outputs] + special


def _mask_values(cfg: ControlFlowGraph, wave_size: int) -> set[Value]:
    """The results of the mask intrinsics, and the phis that carry masks to them."""
    found = {each for block in cfg.blocks for each in values.instructions(block) if masks.carries_mask(each)}
    takers = [call for call in found if masks.operation_of(call) not in (None, MaskOp.IF)]
    taken = [values.call_arguments(call)[-1] for call in takers]
    pending = taken.copy()
    while pending:
        value = pending.pop()
        if llvm.IsAPHINode(value) and value not in found:
            found.add(value)
            pending += values.operands(value)
        elif value not in found and not llvm.IsConstant(value):
            raise UnsupportedError("an execution mask that does not come from the mask intrinsics")
    if any(llvm.GetIntTypeWidth(llvm.TypeOf(mask)) != wave_size for mask in taken):
        raise UnsupportedError(f"execution masks whose width is not that of its waves of {wave_size} lanes")
    return found


def _argument_reads(cfg: ControlFlowGraph) -> set[Value]:
    """llc's code for fetching the arguments. It has the first statement's line, wherever it is moved to."""
    found = {each for each in values.instructions(cfg.blocks[0]) if callee_name(each).endswith("kernarg.segment.ptr")}
    pending = list(found)
    while pending:
        value = pending.pop()
        for user in values.users(value):
            is_same_place = llvm.InstructionGetDebugLoc(user) == llvm.InstructionGetDebugLoc(value)
            has_no_other_input = all(each == value or llvm.IsConstant(each) for each in values.operands(user))
            if is_same_place and has_no_other_input and llvm.GetInstructionOpcode(user) in _UNPACKING:
                found.add(user)
                pending.append(user)
    return found


def _is_used_after_its_loop(cfg: ControlFlowGraph, block: int, instruction: Value) -> bool:
    loop = cfg.loops.innermost[block]
    users = values.users(instruction) if loop else []
    return any(loop and not cfg.loops.contains(loop, cfg.id_of[llvm.GetInstructionParent(user)]) for user in users)
