"""Reading IR: names, text, operands and the contents of functions. Lists are snapshots, so callers may edit."""

import ctypes
from typing import cast

from hotfold.llvm.ir.capi import Block, Handle, Type, Value, empty_array, sized_text, to_bytes, to_text
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Linkage, Opcode, TailKind

NO_VALUE = Value(0)
_PADS = (Opcode.LANDINGPAD, Opcode.CATCHPAD, Opcode.CLEANUPPAD, Opcode.CATCHSWITCH)


def take_message(message: int) -> str:
    """Decode and free a string that LLVM allocated."""
    if not message:
        return ""
    text = to_text(ctypes.string_at(message))
    llvm.DisposeMessage(Handle(message))
    return text


def name_of(value: Value) -> str:
    return sized_text(llvm.GetValueName2, value)


def set_name(value: Value, name: str) -> None:
    encoded = to_bytes(name)
    llvm.SetValueName2(value, encoded, len(encoded))


def block_name(block: Block) -> str:
    return name_of(llvm.BasicBlockAsValue(block))


def text_of(value: Value) -> str:
    """Slow for an instruction, since LLVM numbers its whole module each time; keep it out of loops."""
    return take_message(llvm.PrintValueToString(value)).strip()


def type_text(type_: Type) -> str:
    return take_message(llvm.PrintTypeToString(type_))


def source_line(value: Value) -> tuple[str, int]:
    """The file and line of an instruction or function; ("", 0) without debug information."""
    return sized_text(llvm.GetDebugLocFilename, value), llvm.GetDebugLocLine(value)


def has_local_linkage(symbol: Value) -> bool:
    return llvm.GetLinkage(symbol) in (Linkage.INTERNAL, Linkage.PRIVATE)


def parameters(function: Value) -> list[Value]:
    return [llvm.GetParam(function, index) for index in range(llvm.CountParams(function))]


def blocks(function: Value) -> list[Block]:
    array = empty_array(llvm.CountBasicBlocks(function))
    llvm.GetBasicBlocks(function, array)
    return cast(list[Block], array[:])


def instructions(block: Block) -> list[Value]:
    found = []
    following = llvm.GetNextInstruction
    instruction = llvm.GetFirstInstruction(block)
    while instruction:
        found.append(instruction)
        instruction = following(instruction)
    return found


def phis(block: Block) -> list[Value]:
    found = []
    instruction = llvm.GetFirstInstruction(block)
    while llvm.IsAPHINode(instruction):
        found.append(instruction)
        instruction = llvm.GetNextInstruction(instruction)
    return found


def first_non_phi(block: Block) -> Value:
    instruction = llvm.GetFirstInstruction(block)
    while llvm.IsAPHINode(instruction):
        instruction = llvm.GetNextInstruction(instruction)
    return instruction


def first_non_alloca(function: Value) -> Value:
    instruction = llvm.GetFirstInstruction(llvm.GetEntryBasicBlock(function))
    while llvm.GetInstructionOpcode(instruction) == Opcode.ALLOCA:
        instruction = llvm.GetNextInstruction(instruction)
    return instruction


def is_exception_pad(block: Block) -> bool:
    return llvm.GetInstructionOpcode(first_non_phi(block)) in _PADS


def incoming(phi: Value) -> list[tuple[Value, Block]]:
    return [(llvm.GetIncomingValue(phi, i), llvm.GetIncomingBlock(phi, i)) for i in range(llvm.CountIncoming(phi))]


def operands(user: Value) -> list[Value]:
    return [llvm.GetOperand(user, index) for index in range(llvm.GetNumOperands(user))]


def users(value: Value) -> list[Value]:
    """One entry per use, so a user may come twice."""
    found = []
    use = llvm.GetFirstUse(value)
    while use:
        found.append(llvm.GetUser(use))
        use = llvm.GetNextUse(use)
    return found


def successors(block: Block) -> list[Block]:
    terminator = llvm.GetBasicBlockTerminator(block)
    return [llvm.GetSuccessor(terminator, index) for index in range(llvm.GetNumSuccessors(terminator))]


def predecessors(block: Block) -> list[Block]:
    """One entry per edge, in the order of the block's uses."""
    branches = users(llvm.BasicBlockAsValue(block))
    return [llvm.GetInstructionParent(branch) for branch in branches if llvm.IsAInstruction(branch)]


def is_conditional_branch(instruction: Value) -> bool:
    return llvm.GetInstructionOpcode(instruction) == Opcode.BR and llvm.GetNumSuccessors(instruction) == 2


def call_arguments(call: Value) -> list[Value]:
    return [llvm.GetOperand(call, index) for index in range(llvm.GetNumArgOperands(call))]


def direct_callee(call: Value) -> Value:
    """The function that a call or invoke names, or the null handle."""
    return llvm.IsAFunction(llvm.GetCalledValue(call))


def calls_real_code(call: Value) -> bool:
    """Whether the callee is neither an intrinsic nor inline assembly."""
    callee = llvm.GetCalledValue(call)
    return not (llvm.GetIntrinsicID(callee) if llvm.IsAFunction(callee) else llvm.IsAInlineAsm(callee))


def is_musttail(instruction: Value) -> bool:
    return bool(llvm.IsACallInst(instruction)) and llvm.GetTailCallKind(instruction) == TailKind.MUSTTAIL
