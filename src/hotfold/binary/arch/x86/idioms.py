"""Numbers that are equal for copies of one piece of source, whichever registers each copy was given.

They are hints: a wrong match costs speed only. A change here needs `make sample-model`.
"""

from collections.abc import Sequence

from iced_x86 import Instruction, Mnemonic, OpKind, Register

from hotfold.binary.arch.kinds import CALLS, DIRECT_JUMPS, Kind
from hotfold.binary.arch.x86.instructions import BITS, KIND, NUMBER, RESULT, WRITES_FIRST_OPERAND

_MOVES = frozenset((Mnemonic.MOV, Mnemonic.MOVZX, Mnemonic.MOVSX, Mnemonic.MOVSXD))
_FRAME = (Register.RSP, Register.RBP)
_LEFT_OUT = (Kind.NOP, *DIRECT_JUMPS)
_MOST_BACK = 16


def value_idiom(instructions: Sequence[Instruction], position: int, depth: int) -> int:
    """What one of a block's instructions computes, following its operands back through `depth` others."""
    each = instructions[position]
    is_move = each.mnemonic in _MOVES
    terms: list[object] = [0 if is_move else each.mnemonic]
    for operand in range(is_move or each.mnemonic == Mnemonic.LEA, each.op_count):
        kind = each.op_kind(operand)
        if kind == OpKind.REGISTER:
            register = each.op_register(operand)
            terms.append((BITS.get(register, 0), _source_idiom(instructions, position, register, depth)))
        elif kind != OpKind.MEMORY:
            terms.append(each.immediate32)
        elif each.memory_base == Register.RSP:
            terms.append((each.memory_size,))
        else:
            base = _source_idiom(instructions, position, each.memory_base, depth - 1)
            terms.append((each.memory_size, each.memory_displacement, base))
    return hash(tuple(terms))


def _source_idiom(instructions: Sequence[Instruction], position: int, register: int, depth: int) -> int:
    """0 if the register's value comes from another block."""
    if depth <= 0 or (number := NUMBER.get(register)) is None:
        return 0
    for earlier in reversed(range(max(position - _MOST_BACK, 0), position)):
        each = instructions[earlier]
        if number == RESULT and KIND[each.code] in CALLS:
            return each.near_branch_target or each.memory_displacement
        if WRITES_FIRST_OPERAND[each.code] and NUMBER.get(each.op0_register) == number:
            return value_idiom(instructions, earlier, depth - 1)
    return 0


def block_idiom(instructions: Sequence[Instruction]) -> int:
    """Their order, and the copies between registers, are left to the compiler. 0 if nothing else is there."""
    terms = []
    for each in instructions:
        is_copy = each.mnemonic == Mnemonic.MOV and each.op0_kind == each.op1_kind == OpKind.REGISTER
        if not is_copy and KIND[each.code] not in _LEFT_OUT:
            displacement = 0 if each.memory_base in _FRAME else each.memory_displacement
            terms.append((each.mnemonic, each.immediate32, each.near_branch_target or displacement))
    return hash(tuple(sorted(terms))) if terms else 0
