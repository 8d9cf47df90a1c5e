"""Carry a location expression over to a new unit, or find that it cannot be."""

from hotfold.binary.dwarf.units import Unit
from hotfold.binary.unwind.encoding import Cursor

FRAME = 1 << 32
"""In a mask of DWARF's register numbers: the function's frame base."""

_ADDR, _CONST8, _BRANCH, _SKIP, _REG0, _BREG0, _REGX, _FBREG, _BREGX = (
    0x03,
    0x0E,
    0x28,
    0x2F,
    0x50,
    0x70,
    0x90,
    0x91,
    0x92,
)
_FRAME_ADDRESS, _IMPLICIT_VALUE = 0x9C, 0x9E
_INDEXED = {0xA1: _ADDR, 0xFB: _ADDR, 0xA2: _CONST8, 0xFC: _CONST8}
_FIXED_OPERANDS = {
    **dict.fromkeys((0x06, *range(0x12, 0x15), *range(0x16, 0x23), *range(0x24, 0x28), *range(0x29, 0x2F)), 0),
    **dict.fromkeys((*range(0x30, _BREG0), 0x96, 0x97, 0x9B, _FRAME_ADDRESS, 0x9F, 0xE0, 0xF0), 0),
    **dict.fromkeys((0x08, 0x09, 0x15, 0x94, 0x95), 1),
    **dict.fromkeys((0x0A, 0x0B, _BRANCH, _SKIP), 2),
    **dict.fromkeys((0x0C, 0x0D), 4),
    **dict.fromkeys((_ADDR, _CONST8, 0x0F), 8),
}
_VARIABLE_OPERANDS = {**dict.fromkeys((0x10, 0x11, 0x23, *range(_BREG0, _BREGX), 0x93), 1), _BREGX: 2, 0x9D: 2}


def carried_over(expression: bytes, unit: Unit, unreliable: int) -> bytes | None:
    """None if it reads one of the `unreliable` registers, or refers to the old unit's entries or to a caller's values."""
    cursor, result = Cursor(expression), bytearray()
    has_branch = False
    while cursor.position < cursor.end:
        start, operation = cursor.position, cursor.byte()
        if operation in _INDEXED:
            result += bytes([_INDEXED[operation]]) + unit.indexed_address(cursor.uleb()).number.to_bytes(8, "little")
            continue
        if operation == _IMPLICIT_VALUE:
            cursor.take(cursor.uleb())
        elif operation in _FIXED_OPERANDS:
            cursor.take(_FIXED_OPERANDS[operation])
        elif operation not in _VARIABLE_OPERANDS:
            return None
        operands = [cursor.uleb() for _ in range(_VARIABLE_OPERANDS.get(operation, 0))]
        if _reads(operation, operands) & unreliable:
            return None
        has_branch |= operation in (_BRANCH, _SKIP)
        result += expression[start : cursor.position]
    return None if (has_branch and result != expression) or len(result) >= 1 << 16 else bytes(result)


def _reads(operation: int, operands: list[int]) -> int:
    if _REG0 <= operation < _REGX:
        return 1 << (operation - _REG0) % 32
    if operation in (_REGX, _BREGX):
        return 1 << operands[0] if operands[0] < 32 else 0
    return FRAME if operation in (_FBREG, _FRAME_ADDRESS) else 0
