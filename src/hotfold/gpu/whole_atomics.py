"""Keeping llc from turning floating-point atomics into retry loops, whose branches the source does not have."""

from collections.abc import Callable

from hotfold.gpu.sources import ATOMIC_STAND_IN
from hotfold.llvm.ir import edit, values
from hotfold.llvm.ir.capi import CApi, Int, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import AtomicOp, Opcode
from hotfold.llvm.ir.module import Module


class _Atomics(CApi):
    GetAtomicRMWBinOp: Callable[[Value], Int]


_api = _Atomics()


def keep_atomics_whole(module: Module) -> None:
    """Each becomes a call, with the same operands, of a function that is named after its operation."""
    blocks = [block for function in module.definitions() for block in values.blocks(function)]
    for atomic in [each for block in blocks for each in values.instructions(block)]:
        if llvm.GetInstructionOpcode(atomic) != Opcode.ATOMICRMW:
            continue
        operation, operands = AtomicOp(_api.GetAtomicRMWBinOp(atomic)), values.operands(atomic)
        if operation.name.startswith("F"):
            types = [llvm.TypeOf(operand) for operand in operands]
            name = ATOMIC_STAND_IN + ".".join([operation.name, *map(values.type_text, types)])
            edit.position_at(module, atomic)
            llvm.ReplaceAllUsesWith(atomic, edit.build_call(module, module.declare(name, types[1], types), operands))
            llvm.InstructionEraseFromParent(atomic)


def atomic_operation(instruction: Value, callee: str) -> AtomicOp | None:
    """What an `atomicrmw`, or a call that stands in for one, does."""
    if callee.startswith(ATOMIC_STAND_IN):
        return AtomicOp.__members__.get(callee.split(".")[2])
    is_atomic = llvm.GetInstructionOpcode(instruction) == Opcode.ATOMICRMW
    return AtomicOp(_api.GetAtomicRMWBinOp(instruction)) if is_atomic else None
