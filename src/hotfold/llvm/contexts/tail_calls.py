"""Finding calls in tail position, and those that could chain without end: a program may rely on their being jumps."""

from collections import defaultdict

from hotfold.llvm.ir.capi import Block, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.edit import position_at, rebuild_phi
from hotfold.llvm.ir.enums import Opcode
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.values import (
    NO_VALUE,
    blocks,
    calls_real_code,
    direct_callee,
    incoming,
    name_of,
    phis,
    predecessors,
)


def return_after_tail_calls(module: Module, function: Value) -> None:
    """Give each call in tail position a `ret` of its own, so that no counter can come between the two."""
    exits = [block for block in blocks(function) if _ends_in(block, Opcode.RET)]
    for block in exits:
        end = llvm.GetBasicBlockTerminator(block)
        if not (last := _last_work(block)):
            exits += _copy_return_up(module, block)
        elif _returns_result(last, _returned(end)):
            while (marker := llvm.GetNextInstruction(last)) != end:
                llvm.InstructionEraseFromParent(marker)


def _copy_return_up(module: Module, block: Block) -> list[Block]:
    """Let the predecessors that may lead to a tail call return by themselves. Returns them."""
    end = llvm.GetBasicBlockTerminator(block)
    result = _returned(end)
    result_from = {source: value for value, source in incoming(result)} if result in phis(block) else {}
    detached = []
    for source in predecessors(block):
        jump = llvm.GetBasicBlockTerminator(source)
        value = result_from.get(source, result)
        if not _ends_in(source, Opcode.BR) or llvm.GetNumSuccessors(jump) != 1:
            continue
        if not (last := _last_work(source)) or _returns_result(last, value):
            copy = llvm.InstructionClone(end)
            if value:
                llvm.SetOperand(copy, 0, value)
            position_at(module, jump)
            llvm.InsertIntoBuilderWithName(module.builder, copy, b"")
            llvm.InstructionEraseFromParent(jump)
            detached.append(source)
    if detached and not llvm.GetFirstUse(llvm.BasicBlockAsValue(block)):
        llvm.DeleteBasicBlock(block)
    elif gone := set(detached):
        for phi in phis(block):
            rebuild_phi(module, phi, [(value, source) for value, source in incoming(phi) if source not in gone])
    return detached


def _ends_in(block: Block, opcode: Opcode) -> bool:
    return llvm.GetInstructionOpcode(llvm.GetBasicBlockTerminator(block)) == opcode


def _returned(end: Value) -> Value:
    return llvm.GetOperand(end, 0) if llvm.GetNumOperands(end) else NO_VALUE


def _returns_result(last: Value, returned: Value) -> bool:
    return bool(llvm.IsACallInst(last)) and calls_real_code(last) and returned in (last, NO_VALUE)


def _last_work(block: Block) -> Value:
    """The last instruction that is neither the terminator, a phi nor the end of a lifetime; or the null handle."""
    last = llvm.GetPreviousInstruction(llvm.GetBasicBlockTerminator(block))
    while (
        llvm.IsACallInst(last) and (callee := direct_callee(last)) and name_of(callee).startswith("llvm.lifetime.end")
    ):
        last = llvm.GetPreviousInstruction(last)
    return NO_VALUE if llvm.IsAPHINode(last) else last


def tail_calls_before(exits: list[Value]) -> list[Value]:
    """The calls whose results these `ret` instructions return at once."""
    ends = [end for end in exits if llvm.GetInstructionOpcode(end) == Opcode.RET]
    return [last for end in ends if _returns_result(last := llvm.GetPreviousInstruction(end), _returned(end))]


def endless_tail_calls(tail_calls: dict[Value, list[Value]]) -> set[Value]:
    """Of each function's tail calls, those that can lead to a cycle of tail calls, or to code we cannot see."""
    open_calls = {function: set(calls) for function, calls in tail_calls.items()}
    callers = defaultdict(list)
    for function, calls in tail_calls.items():
        for call in calls:
            callers[direct_callee(call)].append((function, call))
    finite = [function for function, calls in tail_calls.items() if not calls]
    for callee in finite:
        for function, call in callers[callee]:
            open_calls[function].remove(call)
            if not open_calls[function]:
                finite.append(function)
    return set().union(*open_calls.values())
