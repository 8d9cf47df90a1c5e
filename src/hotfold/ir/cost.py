"""An estimate of the code that an instruction becomes, in instructions.

On x86-64 it follows LLVM's code-size model for scalar code, so that a threshold means the same to both. Other targets
get that model's defaults. Vector instructions count as one.
"""

from collections.abc import Callable

from hotfold.ir.capi import CApi, Type, Value
from hotfold.ir.core import llvm
from hotfold.ir.enums import Opcode, TypeKind, ValueKind
from hotfold.ir.module import Module
from hotfold.ir.values import direct_callee, name_of, operands, users

_DIVISION = 4
_FREE = {Opcode.PHI, Opcode.FREEZE, Opcode.EXTRACTVALUE}
_DIVISIONS = {Opcode.SDIV, Opcode.UDIV, Opcode.SREM, Opcode.UREM, Opcode.FDIV, Opcode.FREM}
_WIDE_ARITHMETIC = {
    *(Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.AND, Opcode.OR, Opcode.XOR),
    *(Opcode.ICMP, Opcode.SELECT, Opcode.LOAD, Opcode.STORE),
}
_FREE_INTRINSICS = (
    *("llvm.annotation", "llvm.assume", "llvm.dbg.", "llvm.expect", "llvm.experimental.noalias.scope.decl"),
    *("llvm.invariant.", "llvm.is.constant", "llvm.launder.", "llvm.lifetime.", "llvm.objectsize"),
    *("llvm.ptr.annotation", "llvm.sideeffect", "llvm.strip.", "llvm.threadlocal.address", "llvm.var.annotation"),
)
_REGISTER_WIDTHS = (8, 16, 32, 64)
_SCALES = (0, 1, 2, 4, 8)


class _Costs(CApi):
    IsAGetElementPtrInst: Callable[[Value], Value]


_api = _Costs()


class CostModel:
    def __init__(self, module: Module) -> None:
        self._layout = llvm.GetModuleDataLayout(module.handle)
        self._x86 = module.triple.startswith("x86_64")

    def cost(self, instruction: Value) -> int:
        opcode = llvm.GetInstructionOpcode(instruction)
        if opcode in _FREE:
            return 0
        if opcode in _DIVISIONS:
            return _DIVISION
        match opcode:
            case Opcode.CALL:
                return _call_cost(instruction)
            case Opcode.GETELEMENTPTR:
                return 0 if self._fits_addressing_mode(instruction) else 1
            case Opcode.STORE if self._x86 and _has_variable_index(llvm.GetOperand(instruction, 1)):
                return 2
            case Opcode.TRUNC | Opcode.ZEXT | Opcode.SEXT | Opcode.PTRTOINT | Opcode.INTTOPTR | Opcode.BITCAST:
                return 0 if self._is_free_cast(instruction, opcode) else 1
        return 1

    def _is_free_cast(self, cast: Value, opcode: int) -> bool:
        source = llvm.GetOperand(cast, 0)
        from_bits, to_bits = _integer_bits(llvm.TypeOf(source)), _integer_bits(llvm.TypeOf(cast))
        if opcode == Opcode.BITCAST:
            return llvm.TypeOf(source) == llvm.TypeOf(cast)
        if not self._x86:
            return False
        match opcode:
            case Opcode.TRUNC:
                return to_bits > 0
            case Opcode.PTRTOINT:
                return to_bits == 64
            case Opcode.INTTOPTR:
                return from_bits in _REGISTER_WIDTHS
        if opcode == Opcode.ZEXT and (from_bits, to_bits) == (32, 64):
            return True
        is_load = bool(llvm.IsAInstruction(source)) and llvm.GetInstructionOpcode(source) == Opcode.LOAD
        return is_load and from_bits in _REGISTER_WIDTHS and to_bits in _REGISTER_WIDTHS

    def _fits_addressing_mode(self, address: Value) -> bool:
        base, *indices = operands(address)
        offset_bytes = scale = 0
        indexed = llvm.GetGEPSourceElementType(address)
        for depth, index in enumerate(indices):
            if depth and llvm.GetTypeKind(indexed) == TypeKind.STRUCT:
                if not llvm.IsAConstantInt(index):
                    return False
                field = llvm.ConstIntGetZExtValue(index)
                offset_bytes += llvm.OffsetOfElement(self._layout, indexed, field)
                indexed = llvm.StructGetTypeAtIndex(indexed, field)
                continue
            if depth:
                indexed = llvm.GetElementType(indexed)
            if llvm.GetTypeKind(indexed) == TypeKind.SCALABLE_VECTOR:
                return False
            step_bytes = llvm.ABISizeOfType(self._layout, indexed)
            if llvm.IsAConstantInt(index):
                offset_bytes += llvm.ConstIntGetSExtValue(index) * step_bytes
            elif scale:
                return False
            else:
                scale = step_bytes
        is_global = llvm.GetValueKind(base) == ValueKind.GLOBAL_VARIABLE
        if not self._x86:
            return not is_global and offset_bytes == 0 and scale <= 1
        if is_global:
            return True
        return -(1 << 31) <= offset_bytes < 1 << 31 and scale in _SCALES


def _integer_bits(type_: Type) -> int:
    return llvm.GetIntTypeWidth(type_) if llvm.GetTypeKind(type_) == TypeKind.INTEGER else 0


def _has_variable_index(address: Value) -> bool:
    return bool(_api.IsAGetElementPtrInst(address)) and not all(map(llvm.IsConstant, operands(address)[1:]))


def _call_cost(call: Value) -> int:
    callee = direct_callee(call)
    if callee and llvm.GetIntrinsicID(callee):
        return 0 if name_of(callee).startswith(_FREE_INTRINSICS) else 1
    return 1 + llvm.GetNumArgOperands(call)
