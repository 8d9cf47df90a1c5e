"""Tell the registers that an instruction could exchange for others from those that it must have."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from iced_x86 import Code, Instruction, OpAccess, OpCodeInfo, OpCodeOperandKind, OpKind, Register

from hotfold.binary.arch.operations import Effects, Field, Role
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.instructions import BITS, NUMBER

BY_WIDTH: dict[tuple[int, int], Any] = {
    (number, BITS[each]): each for each, number in NUMBER.items() if each not in x86.HIGH_BYTES
}
_ONE_REGISTER = {getattr(OpCodeOperandKind, name) for name in ("AL", "CL", "AX", "DX", "EAX", "RAX")}
_ACCUMULATORS = {"AL": "RM8", "AX": "RM16", "EAX": "RM32", "RAX": "RM64"}
_LONG_FORMS = {
    code: getattr(Code, f"{match[1]}_{_ACCUMULATORS[match[2]]}_{match[3]}")
    for name, code in vars(Code).items()
    if (match := re.fullmatch(r"(AD[DC]|S[UB]B|AND|X?OR|CMP|TEST)_(AL|[ER]?AX)_(IMM\d+)", name))
}
SHORT_FORMS = {long: short for short, long in _LONG_FORMS.items()}
# No instruction uses r8 or a later register without naming it.
_NEVER_IMPLICIT = x86.REGISTERS & -(1 << x86.R8)


class Operands(NamedTuple):
    shape: Instruction
    """The instruction with r8 for its first operand, r9 for its second and so on, and with no address."""
    numbers: tuple[int, ...]
    """Of the operands that are fields."""
    fields: tuple[Field, ...]
    fixed: Effects
    """Those of the shape, on flags and on all other registers."""


@lru_cache(maxsize=1 << 14)
def operands_of(instruction: Instruction) -> Operands:
    """The registers of an address are neither fields nor fixed here."""
    bare = without_address(instruction)
    shape = in_long_form(bare)
    kinds = OpCodeInfo(shape.code).op_kinds()
    named = [each for each in range(shape.op_count) if shape.op_kind(each) == OpKind.REGISTER]
    numbers = [each for each in named if shape.op_register(each) in NUMBER and kinds[each] not in _ONE_REGISTER]
    for number in numbers:
        shape.set_op_register(number, BY_WIDTH[x86.R8 + number, BITS[shape.op_register(number)]])
    effects, accesses = x86.effects(shape), x86.operand_accesses(shape)
    fields = [_field(bare.op_register(number), accesses[number], effects, x86.R8 + number) for number in numbers]
    results = sum(field.role is not Role.SOURCE for field in fields)
    fixed = Effects(*(mask & ~_NEVER_IMPLICIT for mask in effects))
    is_bound = any(bare.op_register(each) in x86.HIGH_BYTES for each in named) or x86.KIND[shape.code]
    if not numbers or is_bound or results + bool(fixed.writes & x86.REGISTERS) > 1:
        return Operands(bare, (), (), x86.effects(bare))
    return Operands(shape, tuple(numbers), tuple(fields), fixed)


def _field(register: int, access: int, effects: Effects, stand_in: int) -> Field:
    number, bits = NUMBER[register], BITS[register]
    if not effects.writes >> stand_in & 1:
        return Field(number, Role.SOURCE, bits)
    if effects.kills >> stand_in & 1 and not effects.reads >> stand_in & 1:
        return Field(number, Role.RESULT, bits)
    # What is not certainly overwritten is as good as read.
    return Field(number, Role.UPDATED, bits if bits == 32 and access == OpAccess.READ_WRITE else 64)


def in_long_form(instruction: Instruction) -> Instruction:
    """A copy. Some instructions have a shorter form that is only for the accumulator."""
    copy = instruction.copy()
    copy.code = _LONG_FORMS.get(copy.code, copy.code)
    return copy


def has_address(instruction: Instruction) -> bool:
    return OpKind.MEMORY in map(instruction.op_kind, range(instruction.op_count))


def without_address(instruction: Instruction) -> Instruction:
    bare = instruction.copy()
    if has_address(instruction):
        bare.memory_base = Register.NONE
        bare.memory_index = Register.NONE if instruction.memory_index in NUMBER else instruction.memory_index
        bare.memory_index_scale, bare.memory_displacement, bare.memory_displ_size = 1, 0, 0
    if bare.segment_prefix == Register.CS:  # Padding: it means nothing in 64-bit code.
        bare.segment_prefix = Register.NONE
    return bare
