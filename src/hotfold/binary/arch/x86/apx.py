"""Step over the instructions of APX, which iced-x86 does not know, and find what addresses and constants they hold.

No function with one is moved. This is so that it hides nothing from the search for what a program can observe.
"""

import re

from iced_x86 import Code, Decoder, Instruction

from hotfold.binary.arch.x86.instructions import LONGEST_BYTES, decode

_PREFIXES = rb"([\x26\x2e\x36\x3e\x64-\x67\xf0\xf2\xf3]{0,4})"
_REX2 = re.compile(_PREFIXES + rb"\xd5(.)(.+)", re.DOTALL)
_EVEX = re.compile(_PREFIXES + rb"\x62(...)(.)(.+)", re.DOTALL)
_MAPS = range(1, 7)
_PROMOTED = 4  # The map of the integer instructions.
# By map, the opcodes that have a constant of one byte.
_WITH_BYTE = {1: b"\x70\x71\x72\x73\xc2\xc4\xc5\xc6", 3: bytes(range(256)), _PROMOTED: b"\x24\x2c\x6b\x80\x83\xc0\xc1"}
_WITH_WORD = b"\x69\x81"
_TEST_BYTE, _TEST_WORD = 0xF6, 0xF7


def extension_of(data: bytes) -> str:
    """For bytes that do not decode: the extension whose instruction they start with, or nothing if they are data."""
    if not stand_in(data, 0):
        return ""
    if evex := _EVEX.match(data):
        first, second, _ = evex[2]
        is_certain = first & 7 == _PROMOTED or first & 8 or not second & 4  # The last two are for r16 to r31.
        return "APX" if is_certain else "APX or AVX10.2"
    return "APX"


def decode_with_stand_ins(data: bytes, address: int) -> tuple[list[Instruction], list[int]]:
    """The instructions, and the addresses of those that only stand in. After the first data there are no more such."""
    decoder, instructions, unknown = Decoder(64, data, ip=address), list[Instruction](), list[int]()
    while decoder.can_decode:
        offset, instruction = decoder.position, decoder.decode()
        if instruction.code == Code.INVALID:
            other = stand_in(data[offset : offset + LONGEST_BYTES], instruction.ip)
            if other is None:
                return [*instructions, instruction, *decoder], unknown
            instruction, decoder.position, decoder.ip = other, offset + other.len, other.next_ip
            unknown.append(other.ip)
        instructions.append(instruction)
    return instructions, unknown


def stand_in(data: bytes, address: int) -> Instruction | None:
    """An older instruction with the same length, memory operand and constant. Its registers may be others."""
    if match := _REX2.match(data):
        prefixes, (bits,), rest = match.groups()
        older = prefixes + bytes([0x40 | bits & 15]) + b"\x0f" * (bits >> 7) + rest
    elif (match := _EVEX.match(data)) and match[2][0] & 7 in _MAPS:
        older = match[1] + _with_same_operands(match[2], match[3][0], match[4])
    else:
        return None
    skipped = len(data) - len(older)
    instruction = decode(older, address + skipped)[0]
    instruction.len += skipped
    return None if instruction.code == Code.INVALID or instruction.len > LONGEST_BYTES else instruction


def _with_same_operands(payload: bytes, opcode: int, operands: bytes) -> bytes:
    opcode_map, is_test = payload[0] & 7, payload[0] & 7 == _PROMOTED and operands[0] & 0x30 == 0
    if opcode in _WITH_BYTE.get(opcode_map, b"") or (is_test and opcode == _TEST_BYTE):
        return b"\x48\x6b" + operands  # imul, which takes any ModRM byte.
    if (opcode_map == _PROMOTED and opcode in _WITH_WORD) or (is_test and opcode == _TEST_WORD):
        is_short = payload[1] & 0x83 == 1
        return (b"\x66" if is_short else b"\x48") + bytes([0x81, operands[0] | 0x38]) + operands[1:]  # cmp
    return b"\x48\x8b" + operands
