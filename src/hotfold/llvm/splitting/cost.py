"""An estimate of the code that an instruction becomes, in machine instructions.

The figures are those of LLVM's code-size model for scalar code on baseline x86-64, so that a threshold means the same
to both. Other targets get plain defaults, and so do vectors.
"""

from collections.abc import Callable

from hotfold.llvm.ir.capi import CApi, Int, Type, Unsigned, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode, TypeKind, Visibility
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.values import direct_callee, has_local_linkage, name_of, operands, text_of

_DIVISION = 4
_DIVISIONS = {Opcode.SDIV, Opcode.UDIV, Opcode.SREM, Opcode.UREM, Opcode.FDIV, Opcode.FREM}
_FREE = {Opcode.PHI, Opcode.FREEZE, Opcode.EXTRACTVALUE}
_ONE_PER_WORD = {Opcode.MUL, Opcode.AND, Opcode.OR, Opcode.XOR, Opcode.ICMP, Opcode.SELECT}
_REGISTER_BITS = (8, 16, 32, 64)
_SSE_KINDS = (TypeKind.FLOAT, TypeKind.DOUBLE)

# Intrinsics go by the word that follows "llvm.".
_FREE_INTRINSICS = {
    *("annotation", "assume", "dbg", "expect", "experimental", "invariant", "launder", "lifetime"),
    *("objectsize", "ptr", "sideeffect", "strip", "threadlocal", "var"),
}
_X86_INTRINSICS = {
    **dict.fromkeys(("copysign", "ctlz", "fabs", "fmuladd", "smax", "smin", "umax", "umin"), 2),
    "abs": 3,
    **dict.fromkeys(("memcpy", "sadd", "smul", "ssub", "uadd", "umul", "usub"), 4),
    **dict.fromkeys(("maxnum", "minnum"), 7),
    "ctpop": 15,
}
_MATH = (
    *("acos", "asin", "atan", "atan2", "ceil", "copysign", "cos", "cosh", "exp10", "exp2", "fabs", "floor", "fmax"),
    *("fmin", "pow", "round", "sin", "sinh", "sqrt", "tan", "tanh"),
)
# Library functions that usually become one instruction.
_BUILT_IN = {"abs", "labs", "llabs", "ffs", "ffsl", *(name + suffix for name in _MATH for suffix in ("", "f", "l"))}


class _Costs(CApi):
    IsAGetElementPtrInst: Callable[[Value], Value]
    IsAGlobalVariable: Callable[[Value], Value]
    IsALoadInst: Callable[[Value], Value]
    GetVisibility: Callable[[Value], Int]
    CountParamTypes: Callable[[Type], Unsigned]


_api = _Costs()


class CostModel:
    def __init__(self, module: Module) -> None:
        self._layout = llvm.GetModuleDataLayout(module.handle)
        self._x86 = module.triple.startswith("x86_64")

    def cost(self, instruction: Value) -> int:
        opcode = llvm.GetInstructionOpcode(instruction)
        if opcode in _FREE:
            return 0
        if opcode == Opcode.CALL:
            return self._call_cost(instruction)
        if opcode == Opcode.GETELEMENTPTR:
            return 0 if self._fits_addressing_mode(instruction) else 1
        if self._x86 and (special := _x86_cost(instruction, opcode)) is not None:
            return special
        return _DIVISION if opcode in _DIVISIONS else 1

    def _call_cost(self, call: Value) -> int:
        if not (callee := direct_callee(call)):
            return 1 + llvm.GetNumArgOperands(call)
        name = name_of(callee)
        if llvm.GetIntrinsicID(callee):
            family = name.split(".")[1]
            if family in _FREE_INTRINSICS or name.startswith("llvm.is.constant"):
                return 0
            return _X86_INTRINSICS.get(family, 1) if self._x86 else 1
        if name in _BUILT_IN and not has_local_linkage(callee):
            return 1
        return 1 + _api.CountParamTypes(llvm.GlobalGetValueType(callee))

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
        is_global = _api.IsAGlobalVariable(base)
        if not self._x86:
            return not is_global and offset_bytes == 0 and scale <= 1
        if abs(offset_bytes) >= 1 << 31:
            return False
        if is_global:  # Its address is the displacement, which frees the base register to add the index once more.
            return scale in (0, 1, 2, 3, 4, 5, 8, 9) and _has_fixed_address(base)
        return scale in (0, 1, 2, 4, 8)


def _has_fixed_address(variable: Value) -> bool:
    if has_local_linkage(variable) or _api.GetVisibility(variable) != Visibility.DEFAULT:
        return True
    return "dso_local" in text_of(variable).split(maxsplit=4)[:4]  # The C API has no getter for this flag.


def _x86_cost(instruction: Value, opcode: int) -> int | None:
    """None where the default holds."""
    if not llvm.GetNumOperands(instruction):
        return None
    first, last = llvm.GetOperand(instruction, 0), llvm.GetOperand(instruction, llvm.GetNumOperands(instruction) - 1)
    from_bits, to_bits = _integer_bits(first), _integer_bits(instruction)
    match opcode:
        case Opcode.STORE if _has_variable_index(last):
            return 2
        case Opcode.UDIV | Opcode.UREM | Opcode.MUL if _is_power_of_two(last, sign=1):
            return 1
        case Opcode.MUL if _is_power_of_two(last, sign=-1):
            return 2
        case Opcode.SREM if _is_power_of_two(last, sign=1):
            return 6
        case Opcode.FDIV:
            return 1
        case Opcode.SELECT if llvm.GetTypeKind(llvm.TypeOf(instruction)) in _SSE_KINDS:
            return 3
        case Opcode.SITOFP | Opcode.UITOFP if from_bits in (8, 16, 128):
            return 1 if _api.IsALoadInst(first) else 2
        case Opcode.TRUNC if to_bits:
            return 0
        case Opcode.PTRTOINT if to_bits == 64:
            return 0
        case Opcode.INTTOPTR if from_bits in _REGISTER_BITS:
            return 0
        case Opcode.ZEXT if from_bits == 32:
            return 0
        case Opcode.ZEXT | Opcode.SEXT if _api.IsALoadInst(first) and to_bits in _REGISTER_BITS:
            return 0 if from_bits in _REGISTER_BITS or (from_bits, opcode) == (1, Opcode.ZEXT) else 1
        case Opcode.BITCAST if llvm.GetTypeKind(llvm.TypeOf(first)) == llvm.GetTypeKind(llvm.TypeOf(instruction)):
            return 0
    return 2 if opcode in _ONE_PER_WORD and _integer_bits(last) > 64 else None


def _integer_bits(value: Value) -> int:
    type_ = llvm.TypeOf(value)
    return llvm.GetIntTypeWidth(type_) if llvm.GetTypeKind(type_) == TypeKind.INTEGER else 0


def _is_power_of_two(value: Value, sign: int) -> bool:
    if not llvm.IsAConstantInt(value) or _integer_bits(value) > 64:
        return False
    number = llvm.ConstIntGetZExtValue(value) if sign > 0 else -llvm.ConstIntGetSExtValue(value)
    return number > 0 and number.bit_count() == 1


def _has_variable_index(address: Value) -> bool:
    return bool(_api.IsAGetElementPtrInst(address)) and not all(map(llvm.IsConstant, operands(address)[1:]))
