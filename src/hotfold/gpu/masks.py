"""The five intrinsics that save and restore a wave's execution mask."""

import re
from enum import Enum

from hotfold.gpu.sources import callee_name
from hotfold.llvm.ir import values
from hotfold.llvm.ir.capi import Type, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode
from hotfold.llvm.ir.module import Module


class MaskOp(Enum):
    IF = "if"
    ELSE = "else"
    IF_BREAK = "if.break"
    LOOP = "loop"
    END_CF = "end.cf"


_NAME = re.compile(r"llvm\.amdgcn\.(if|else|if\.break|loop|end\.cf)(\.i\d+)+")


def declare(module: Module, operation: MaskOp, mask: Type) -> Value:
    suffix = f".i{llvm.GetIntTypeWidth(mask)}"
    pair = module.struct_type([module.i1, mask])
    result, parameters = {
        MaskOp.IF: (pair, [module.i1]),
        MaskOp.ELSE: (pair, [mask]),
        MaskOp.IF_BREAK: (mask, [module.i1, mask]),
        MaskOp.LOOP: (module.i1, [mask]),
        MaskOp.END_CF: (module.void, [mask]),
    }[operation]
    name = f"llvm.amdgcn.{operation.value}{suffix * (2 if operation is MaskOp.ELSE else 1)}"
    return module.declare(name, result, parameters)


def operation_named(name: str) -> MaskOp | None:
    match = _NAME.fullmatch(name)
    return MaskOp(match[1]) if match else None


def operation_of(instruction: Value) -> MaskOp | None:
    return operation_named(callee_name(instruction)) if instruction else None


def carries_mask(instruction: Value) -> bool:
    """Whether it is one of the five, or a field of the result of one."""
    return bool(_call_behind(instruction))


def annotated_functions(module: Module) -> set[Value]:
    """The functions that call any of the five."""
    intrinsics = [function for function in module.functions() if operation_named(values.name_of(function))]
    calls = [call for intrinsic in intrinsics for call in values.users(intrinsic)]
    return {llvm.GetBasicBlockParent(llvm.GetInstructionParent(call)) for call in calls}


def controlling_call(branch: Value) -> Value:
    """The `if`, `else` or `loop` that a conditional branch follows, or the null handle."""
    return _call_behind(llvm.GetCondition(branch))


def _call_behind(value: Value) -> Value:
    call = llvm.GetOperand(value, 0) if llvm.GetInstructionOpcode(value) == Opcode.EXTRACTVALUE else value
    return call if operation_of(call) else values.NO_VALUE


def tested_value(terminator: Value) -> Value:
    """What each lane tests at a conditional branch or a switch, whether or not the branch is annotated."""
    if llvm.GetInstructionOpcode(terminator) != Opcode.BR:
        return llvm.GetOperand(terminator, 0)
    call = controlling_call(terminator)
    if operation_of(call) is MaskOp.LOOP:
        call = llvm.GetOperand(call, 0)
    is_test = operation_of(call) in (MaskOp.IF, MaskOp.IF_BREAK)
    return llvm.GetOperand(call, 0) if is_test else llvm.GetCondition(terminator)
