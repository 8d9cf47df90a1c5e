"""A small assembler over iced's encoder, for the instructions that hotfold adds.

It reads Intel syntax with numbers in place of constants. `[rel NAME+8]`, a branch to `NAME`, and `NAME` as a
displacement or immediate leave a four-byte field for the linker. Names are in upper case.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from iced_x86 import (
    Code,
    Decoder,
    Encoder,
    EncodingKind,
    Instruction,
    MemoryOperand,
    MemorySizeExt,
    Mnemonic,
    OpCodeInfo,
    Register,
)

_SIZES = {"byte": 1, "word": 2, "dword": 4, "qword": 8}
_WIDE = 0x7FFF0000  # Stands in for a name, and forces a field of four bytes.


class Assembled(NamedTuple):
    data: bytes
    name: str = ""
    field: int = 0  # The offset of the name's field.
    addend: int = 0
    relative: bool = False


class _Operand(NamedTuple):
    form: str  # As iced's constructors spell it.
    value: Any
    size: int = 0
    name: str = ""
    addend: int = 0


@cache
def _codes() -> dict[int, list[Any]]:
    by_mnemonic: dict[int, list[Any]] = {}
    for name, code in vars(Code).items():
        if name.isupper() and (info := OpCodeInfo(code)).mode64 and info.encoding == EncodingKind.LEGACY:
            by_mnemonic.setdefault(info.mnemonic, []).append(code)
    return by_mnemonic


def _register(text: str) -> Any:
    return getattr(Register, text.upper(), None) if text.islower() else None


def _operand(text: str) -> _Operand:
    if register := _register(text):
        return _Operand("reg", register)
    if text[0].isupper():
        return _Operand("i32", _WIDE, name=text)
    if not text.endswith("]"):
        return _Operand("i32", int(text, 0))
    size, _, inside = text[:-1].partition("[")
    base, index, scale, displacement, name = Register.NONE, Register.NONE, 1, 0, ""
    for term in re.findall(r"-?[\w*]+", inside):
        if term == "rel":
            base = Register.RIP
        elif "*" in term:
            index, scale = _register(term[:-2]), int(term[-1])
        elif _register(term):
            base, index = (base, _register(term)) if base else (_register(term), index)
        elif term[0].isupper():
            name = term
        else:
            displacement += int(term, 0)
    stored = _WIDE if name else displacement
    memory = MemoryOperand(base, index, scale, stored, 8 if name or not base else int(stored != 0))
    return _Operand("mem", memory, _SIZES.get(size.strip(), 0), name, displacement)


def _candidates(mnemonic: str, operands: list[_Operand]) -> Iterator[Instruction]:
    create = getattr(Instruction, "_".join(["create", *(operand.form for operand in operands)]))
    size = max((operand.size for operand in operands), default=0)
    for code in _codes()[getattr(Mnemonic, mnemonic.upper())]:
        info = OpCodeInfo(code)
        if info.op_count != len(operands) or (info.operand_size == 16 and size != 2):
            continue
        try:
            if "rel32" in info.instruction_string and operands[0].name:
                instruction = Instruction.create_branch(code, _WIDE)
            else:
                instruction = create(code, *(operand.value for operand in operands))
        except (ValueError, OverflowError):
            continue
        if not size or MemorySizeExt.size(instruction.memory_size) == size:
            yield instruction


def encode(instruction: Instruction, address: int = 0) -> bytes:
    """No bytes if the operands do not fit the instruction."""
    encoder = Encoder(64)
    try:
        encoder.encode(instruction, address)
    except ValueError:
        return b""
    return bytes(encoder.take_buffer())


@lru_cache(maxsize=1 << 12)
def assemble(line: str) -> Assembled:
    """The shortest encoding of one instruction."""
    prefix = b"\xf0" if line.startswith("lock ") else b""
    prefix += b"\x65" if "gs:" in line else b""
    mnemonic, _, rest = line.removeprefix("lock ").replace("gs:", "").partition(" ")
    operands = [_operand(text.strip()) for text in rest.split(",") if text]
    data = prefix + min(filter(None, map(encode, _candidates(mnemonic, operands))), key=len)
    named = next((operand for operand in operands if operand.name), None)
    if named is None:
        return Assembled(data)
    decoder = Decoder(64, data)
    instruction = decoder.decode()
    field = decoder.get_constant_offsets(instruction).displacement_offset if named.form == "mem" else len(data) - 4
    relative = instruction.is_ip_rel_memory_operand if named.form == "mem" else bool(instruction.near_branch_target)
    addend = named.addend - (len(data) - field - 4 if relative else 0)
    return Assembled(data[:field] + bytes(4) + data[field + 4 :], named.name, field, addend, relative)
