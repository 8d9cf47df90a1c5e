"""What passes know of an instruction, and what it becomes when it takes a move's source instead of its register."""

from functools import lru_cache
from typing import Any

from iced_x86 import Code, Instruction, MemorySizeExt, Mnemonic, Register

from hotfold.binary.arch.kinds import CALLS, Kind
from hotfold.binary.arch.operations import NO_REGISTER, Move, Operation, Slot
from hotfold.binary.arch.terms import as_signed
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.assembler import assemble, encode
from hotfold.binary.arch.x86.instructions import BITS, NUMBER, register_operand

_BY_WIDTH = {(number, BITS[each]): each for each, number in NUMBER.items() if each not in x86.HIGH_BYTES}
_SUBSTITUTABLE = {getattr(Mnemonic, name.upper()): name for name in ("mov", "add", "sub", "and", "or", "xor", "cmp")}


def describe(data: bytes) -> Operation:
    return _describe(data)


@lru_cache(maxsize=1 << 15)
def _describe(data: bytes) -> Operation:
    instruction = x86.decode(data)[0]
    effects, move = x86.effects(instruction), _move_of(instruction)
    if not (effects.reads | effects.writes) >> x86.RSP & 1:
        return Operation(*effects, move=move)
    register = NUMBER.get(register_operand(instruction, 0), NO_REGISTER)
    if instruction.code == Code.PUSH_R64 and register != x86.RSP:
        return Operation(*effects, -8, Slot(-8, 8, True), saves=register)
    if instruction.code == Code.POP_R64 and register != x86.RSP:
        return Operation(*effects, 8, Slot(0, 8, False), restores=register)
    if (change := _adjustment(instruction)) is not None:
        return Operation(*effects, change, only_moves_stack=True)
    slot = _slot_of(instruction)
    is_transfer = x86.KIND[instruction.code] in (*CALLS, Kind.RETURN)
    is_moved = effects.writes >> x86.RSP & 1 and not is_transfer
    change = (instruction.stack_pointer_increment or None) if is_moved else 0
    is_operand = any(NUMBER.get(register_operand(instruction, each)) == x86.RSP for each in range(instruction.op_count))
    is_address = NUMBER.get(instruction.memory_base) == x86.RSP and not slot
    return Operation(
        *effects, change, slot, is_operand or is_address or x86.KIND[instruction.code] == Kind.SYSTEM_CALL, move
    )


def _adjustment(instruction: Instruction) -> int | None:
    """What it adds to the stack pointer, if it does no more than that."""
    if register_operand(instruction, 0) != Register.RSP:
        return None
    if instruction.mnemonic == Mnemonic.LEA and (instruction.memory_base, instruction.memory_index) == (
        Register.RSP,
        0,
    ):
        return as_signed(instruction.memory_displacement)
    sign, constant = {Mnemonic.ADD: 1, Mnemonic.SUB: -1}.get(instruction.mnemonic), x86.immediate_operand(instruction)
    return sign * as_signed(constant) if sign and constant is not None else None


def _slot_of(instruction: Instruction) -> Slot | None:
    operand = x86.memory_operand(instruction)
    if operand.base != Register.RSP or operand.selector or operand.segment or x86.takes_address(instruction):
        return None
    size = MemorySizeExt.size(instruction.memory_size)
    return Slot(operand.displacement, size, x86.stores_through_operand(instruction))


def _move_of(instruction: Instruction) -> Move | None:
    target, source = register_operand(instruction, 0), register_operand(instruction, 1)
    if BITS.get(target, 0) < 32 or NUMBER[target] == x86.RSP:
        return None
    register, bits = NUMBER[target], BITS[target]
    if instruction.mnemonic == Mnemonic.XOR and source == target:
        return Move(register, bits, 0, register, 1 << register | x86.FLAGS)
    if instruction.mnemonic != Mnemonic.MOV:
        return None
    if source:
        return Move(register, bits, None, NUMBER[source], 1 << register) if NUMBER[source] != register else None
    constant = x86.immediate_operand(instruction)
    return (
        Move(register, bits, constant, register, 1 << register) if constant is not None and constant < 1 << 31 else None
    )


def _name(number: int, bits: int) -> str:
    wide = x86.REGISTER_NAMES[number]
    return wide if bits == 64 else wide + "d" if number >= 8 else "e" + wide[1:]


def remade(move: Move) -> bytes:
    """The move, in a form that leaves the flags alone."""
    if move.constant is None:
        return assemble(f"mov {_name(move.register, move.bits)}, {_name(move.source, move.bits)}").data
    return assemble(f"mov {_name(move.register, 32)}, {move.constant}").data


def substituted(move: Move, data: bytes) -> bytes | None:
    """An operation between two registers, with the move's source as its second operand."""
    instruction = x86.decode(data)[0]
    target, source = register_operand(instruction, 0), register_operand(instruction, 1)
    if instruction.mnemonic not in _SUBSTITUTABLE or NUMBER.get(source) != move.register or BITS[source] < 32:
        return None
    if NUMBER.get(target, move.register) == move.register or (move.constant is None and BITS[source] > move.bits):
        return None
    operand = _name(move.source, BITS[source]) if move.constant is None else move.constant
    if move.constant is None and NUMBER[target] == move.source:
        return None
    return assemble(f"{_SUBSTITUTABLE[instruction.mnemonic]} {_name(NUMBER[target], BITS[target])}, {operand}").data


def renamed(move: Move, data: bytes) -> bytes | None:
    """An instruction that only reads the move's register, made to read its source. It has no relative operand."""
    instruction = x86.decode(data)[0]
    if move.constant is not None:
        return substituted(move, data)
    for field in ("memory_base", "memory_index"):
        if NUMBER.get(getattr(instruction, field)) == move.register:
            setattr(instruction, field, _same_width(move, getattr(instruction, field)))
    for operand in range(instruction.op_count) if x86.is_arithmetic(instruction) else ():
        if NUMBER.get(register := register_operand(instruction, operand)) == move.register:
            instruction.set_op_register(operand, _same_width(move, register))
    new = encode(instruction)
    # Still reading the register or no longer writing the same ones, it had a use that cannot be renamed.
    return (
        new
        if new and not describe(new).reads >> move.register & 1 and describe(new).writes == describe(data).writes
        else None
    )


def _same_width(move: Move, register: int) -> Any:
    """The source in the width of `register`; or else that register, if the move does not copy so many bits."""
    return _BY_WIDTH[move.source, BITS[register]] if BITS[register] <= move.bits else register


def condition_after(move: Move, data: bytes, condition: int) -> bool | None:
    """Whether a condition holds after this test of the move's constant. None if it is no such test."""
    instruction = x86.decode(data)[0]
    operand = register_operand(instruction, 0)
    if move.constant is None or NUMBER.get(operand) != move.register:
        return None
    bits = BITS[operand]
    left, right = move.constant % (1 << bits), x86.immediate_operand(instruction)
    if instruction.mnemonic == Mnemonic.TEST and (right is not None or register_operand(instruction, 1) == operand):
        left, right = left if right is None else left & right, 0
    elif instruction.mnemonic != Mnemonic.CMP or right is None:
        return None
    signed_left, signed_right = as_signed(left, bits), as_signed(right, bits)
    outcomes = {
        0x2: left < right,
        0x4: left == right,
        0x6: left <= right,
        0x8: as_signed(left - right, bits) < 0,
        0xC: signed_left < signed_right,
        0xE: signed_left <= signed_right,
    }
    return outcomes[condition & ~1] != bool(condition & 1) if condition & ~1 in outcomes else None
