"""Carry a location expression over to a new unit, or find that it cannot be."""

from typing import NamedTuple

from hotfold.binary.formats.dwarf.units import Unit
from hotfold.binary.formats.unwind.cfi import STACK_POINTER
from hotfold.binary.formats.unwind.encoding import Cursor
from hotfold.support.leb128 import sleb

# Bits in a mask of DWARF's register numbers.
VECTOR_REGISTERS = 0x1FFFF << 16
FRAME = 1 << 33
ENTRY_VALUES = 1 << 34

_ADDR, _CONST8, _CONSTS, _AND, _BRANCH, _SKIP, _STACK_VALUE = 0x03, 0x0E, 0x11, 0x1A, 0x28, 0x2F, 0x9F
_REG0, _BREG0, _REGX, _FBREG, _BREGX = 0x50, 0x70, 0x90, 0x91, 0x92
_FRAME_ADDRESS, _IMPLICIT_VALUE, _ENTRY_VALUE, _GNU_ENTRY_VALUE = 0x9C, 0x9E, 0xA3, 0xF3
FRAME_ADDRESS = bytes([_FRAME_ADDRESS])
_INDEXED = {0xA1: _ADDR, 0xFB: _ADDR, 0xA2: _CONST8, 0xFC: _CONST8}
_FIXED_OPERANDS = {
    **dict.fromkeys((0x06, *range(0x12, 0x15), *range(0x16, 0x23), *range(0x24, 0x28), *range(0x29, 0x2F)), 0),
    **dict.fromkeys((*range(0x30, _BREG0), 0x96, 0x97, 0x9B, _FRAME_ADDRESS, _STACK_VALUE, 0xE0, 0xF0), 0),
    **dict.fromkeys((0x08, 0x09, 0x15, 0x94, 0x95), 1),
    **dict.fromkeys((0x0A, 0x0B, _BRANCH, _SKIP), 2),
    **dict.fromkeys((0x0C, 0x0D), 4),
    **dict.fromkeys((_ADDR, _CONST8, 0x0F), 8),
}
_VARIABLE_OPERANDS = {**dict.fromkeys((0x10, _CONSTS, 0x23, *range(_BREG0, _BREGX), 0x93), 1), _BREGX: 2, 0x9D: 2}


class Expression(NamedTuple):
    data: bytes
    reads: int
    register_operations: tuple[int, ...] = ()
    """The offsets of those whose code is a register's number plus a constant."""


def address_expression(address: int) -> bytes:
    return bytes([_ADDR]) + address.to_bytes(8, "little")


def carried_over(expression: bytes, unit: Unit) -> Expression | None:
    """None if it refers to the old unit's entries."""
    cursor, result = Cursor(expression), bytearray()
    has_branch, reads, offsets = False, 0, []
    while cursor.position < cursor.end:
        start, operation = cursor.position, cursor.byte()
        if operation in _INDEXED:
            result += bytes([_INDEXED[operation]]) + unit.indexed_address(cursor.uleb()).number.to_bytes(8, "little")
            continue
        if operation in (_ENTRY_VALUE, _GNU_ENTRY_VALUE):
            inner = cursor.take(cursor.uleb())
            if len(inner) != 1:  # More than a register.
                return None
        elif operation == _IMPLICIT_VALUE:
            cursor.take(cursor.uleb())
        elif operation in _FIXED_OPERANDS:
            cursor.take(_FIXED_OPERANDS[operation])
        elif operation not in _VARIABLE_OPERANDS:
            return None
        reads |= _reads(operation, [cursor.uleb() for _ in range(_VARIABLE_OPERANDS.get(operation, 0))])
        has_branch |= operation in (_BRANCH, _SKIP)
        offsets += [len(result)] * (_REG0 <= operation < _REGX)
        result += expression[start : cursor.position]
    is_usable = len(result) < 1 << 16 and (not has_branch or result == expression)
    return Expression(bytes(result), reads, tuple(offsets)) if is_usable else None


def with_register(expression: Expression, old: int, new: int, offset: int, bits: int) -> bytes | None:
    """For one that reads nothing but `old`: with the low bits of `new` plus `offset`. A negative `new` counts as 0."""
    if new < 0 or offset or bits < 64:
        value = bytes([_CONSTS] if new < 0 else [_BREG0 + new]) + sleb(offset)
        mask = bytes([_CONST8, *((1 << bits) - 1).to_bytes(8, "little"), _AND]) if bits < 64 else b""
        return value + mask + bytes([_STACK_VALUE]) if expression.data == bytes([_REG0 + old]) else None
    data = bytearray(expression.data)
    for position in expression.register_operations:
        data[position] += new - old
    return bytes(data) if expression.register_operations else None


def frame_offset(expression: Expression) -> int | None:
    """If it is nothing but an offset from the frame base."""
    cursor = Cursor(expression.data)
    offset = cursor.sleb() if expression.reads == FRAME and cursor.byte() == _FBREG else None
    return offset if cursor.position == cursor.end else None


def on_stack(offset: int) -> bytes:
    return bytes([_BREG0 + STACK_POINTER]) + sleb(offset)


def _reads(operation: int, operands: list[int]) -> int:
    if _REG0 <= operation < _REGX:
        return 1 << (operation - _REG0) % 32
    if operation in (_REGX, _BREGX):
        return 1 << min(operands[0], 32)
    if operation in (_ENTRY_VALUE, _GNU_ENTRY_VALUE):
        return ENTRY_VALUES
    return FRAME if operation in (_FBREG, _FRAME_ADDRESS) else 0
