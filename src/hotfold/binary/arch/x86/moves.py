"""Moves of a constant or a register, and what later instructions become once they take the source instead."""

from typing import NamedTuple

from iced_x86 import Instruction, Mnemonic

from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.assembler import assemble
from hotfold.binary.arch.x86.instructions import BITS, NUMBER, register_operand

_SUBSTITUTABLE = {getattr(Mnemonic, name.upper()): name for name in ("mov", "add", "sub", "and", "or", "xor", "cmp")}


class Move(NamedTuple):
    register: int
    bits: int
    constant: int | None
    source: int  # A register, unless there is a constant.
    sets: int  # The register, and the flags if it is a `xor`.

    @property
    def source_mask(self) -> int:
        return 1 << self.source if self.constant is None else 0

    @property
    def mask(self) -> int:
        return self.sets | self.source_mask


def move_of(data: bytes) -> Move | None:
    instruction = x86.decode(data)[0]
    target, source = register_operand(instruction, 0), register_operand(instruction, 1)
    if BITS.get(target, 0) < 32 or NUMBER[target] in (x86.RSP, x86.RBP):  # Unwinding may read those two.
        return None
    register, bits = NUMBER[target], BITS[target]
    if instruction.mnemonic == Mnemonic.XOR and source == target:
        return Move(register, bits, 0, register, 1 << register | x86.FLAGS)
    if instruction.mnemonic != Mnemonic.MOV:
        return None
    if source:
        return (
            Move(register, bits, None, NUMBER[source], 1 << register)
            if NUMBER[source] not in (register, x86.RSP)
            else None
        )
    constant = x86.immediate_operand(instruction)
    return (
        Move(register, bits, constant, register, 1 << register) if constant is not None and constant < 1 << 31 else None
    )


def _name(number: int, bits: int) -> str:
    wide = x86.REGISTER_NAMES[number]
    return wide if bits == 64 else wide + "d" if number >= 8 else "e" + wide[1:]


def remade(move: Move) -> bytes:
    """A constant's move, in a form that leaves the flags alone."""
    return assemble(f"mov {_name(move.register, 32)}, {move.constant}").data


def substituted(move: Move, instruction: Instruction) -> bytes | None:
    """An operation between two registers, with the move's source as its second operand."""
    target, source = register_operand(instruction, 0), register_operand(instruction, 1)
    if instruction.mnemonic not in _SUBSTITUTABLE or NUMBER.get(source) != move.register or BITS[source] < 32:
        return None
    if NUMBER.get(target, move.register) == move.register or (move.constant is None and BITS[source] > move.bits):
        return None
    operand = _name(move.source, BITS[source]) if move.constant is None else move.constant
    if move.constant is None and NUMBER[target] == move.source:
        return None
    return assemble(f"{_SUBSTITUTABLE[instruction.mnemonic]} {_name(NUMBER[target], BITS[target])}, {operand}").data


def condition_after(move: Move, instruction: Instruction, condition: int) -> bool | None:
    """Whether a condition holds after this test of the move's constant. None if it is no such test."""
    operand = register_operand(instruction, 0)
    if move.constant is None or NUMBER.get(operand) != move.register:
        return None
    bits = BITS[operand]
    left, right = move.constant % (1 << bits), x86.immediate_operand(instruction)
    if instruction.mnemonic == Mnemonic.TEST and (right is not None or register_operand(instruction, 1) == operand):
        left, right = left if right is None else left & right, 0
    elif instruction.mnemonic != Mnemonic.CMP or right is None:
        return None
    signed_left, signed_right = x86.signed(left, bits), x86.signed(right, bits)
    outcomes = {
        0x2: left < right,
        0x4: left == right,
        0x6: left <= right,
        0x8: x86.signed(left - right, bits) < 0,
        0xC: signed_left < signed_right,
        0xE: signed_left <= signed_right,
    }
    return outcomes[condition & ~1] != bool(condition & 1) if condition & ~1 in outcomes else None
