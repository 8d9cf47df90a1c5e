"""The large code model names no address in an operand. It loads a 64-bit constant, which is the address or its distance
from the GOT, and then calls or accesses memory through registers. This finds what the small model would have written.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from iced_x86 import Code, Instruction, Mnemonic, OpKind, Register

from hotfold.binary.arch.kinds import CALLS, Kind
from hotfold.binary.arch.terms import as_signed
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.instructions import NUMBER
from hotfold.binary.formats.elf.reader import ElfFile

_DIRECT = {Kind.INDIRECT_CALL: Code.CALL_REL32_64, Kind.INDIRECT_JUMP: Code.JMP_REL32_64}
_Place = int | tuple[int, int]
"""A register's number, or the base and displacement of a stack slot."""


class _Value(NamedTuple):
    address: int
    lacks_origin: bool = False
    """The GOT's address has yet to be added."""
    is_loaded: bool = False
    """It is the word at that address."""


class LargeModel:
    def __init__(self, file: ElfFile) -> None:
        table = file.section(".got.plt") or file.section(".got")
        self._origin = table.address if table else 0
        self._start, self._end, self._is_fixed = file.loads[0].address, file.image_end, not file.is_position_independent

    def addresses(self, constants: Any) -> Any:
        """What one 64-bit constant or an array of them names, or 0. No compiler uses that width for a small number."""
        is_whole = self._is_fixed & self._is_in_image(constants)
        is_distance = bool(self._origin) & self._is_in_image(constants + self._origin) & (is_whole ^ True)
        return constants * is_whole + (constants + self._origin) * is_distance

    def address_in(self, instruction: Instruction) -> int:
        return self.addresses(as_signed(instruction.immediate64)) if instruction.code == Code.MOV_R64_IMM64 else 0

    def is_distance(self, instruction: Instruction) -> bool:
        return self.address_in(instruction) not in (0, x86.immediate_operand(instruction))

    def plain_forms(self, instructions: Iterable[Instruction]) -> dict[int, Instruction]:
        """By address: each call, jump and access to memory that goes through such a constant, with that as its operand.

        It reads the code in the order of its addresses, so it is evidence and no proof.
        """
        held: dict[_Place | None, _Value] = {}
        forms = {}
        for each in instructions:
            kind, target = x86.KIND[each.code], _place_of(each, 0)
            operand, through = _addressed(each, held), held.get(target) if kind in _DIRECT else None
            if through and not through.lacks_origin:
                forms[each.ip] = (
                    _relative(each, through.address) if through.is_loaded else _direct(each, through.address)
                )
            elif operand and not x86.takes_address(each):
                forms[each.ip] = _relative(each, operand)
            value = self._result(each, held, operand)
            # An epilogue may lie in the middle, and the code after it still has what that pops.
            written = 0 if each.mnemonic == Mnemonic.POP else x86.effects(each).writes
            written |= ~x86.CALLEE_SAVED if kind in CALLS else 0
            for place in [place for place in held if isinstance(place, int) and written >> place & 1]:
                del held[place]
            if value and target is not None:
                held[target] = value
            elif isinstance(target, tuple) and x86.writes_memory(each) and not kind:
                held.pop(target, None)
        return forms

    def _result(self, instruction: Instruction, held: dict[_Place | None, _Value], operand: int) -> _Value | None:
        if address := self.address_in(instruction):
            return _Value(address, self.is_distance(instruction))
        target, source = (held.get(_place_of(instruction, number)) for number in (0, 1))
        if instruction.mnemonic == Mnemonic.ADD and instruction.op1_kind not in x86.IMMEDIATES:
            return next((_Value(each.address) for each in (target, source) if each and each.lacks_origin), None)
        if instruction.mnemonic in (Mnemonic.MOV, Mnemonic.LEA) and operand and instruction.op1_kind == OpKind.MEMORY:
            return _Value(operand, is_loaded=instruction.mnemonic == Mnemonic.MOV)
        return source if instruction.mnemonic == Mnemonic.MOV else None

    def _is_in_image(self, addresses: Any) -> Any:
        return (self._start < addresses) & (addresses < self._end)


def _place_of(instruction: Instruction, operand: int) -> _Place | None:
    if operand < instruction.op_count and instruction.op_kind(operand) == OpKind.MEMORY:
        is_slot = instruction.memory_base in (Register.RSP, Register.RBP) and not instruction.memory_index
        return (instruction.memory_base, instruction.memory_displacement) if is_slot else None
    register = x86.register_operand(instruction, operand)
    return NUMBER[register] if x86.BITS.get(register) == 64 else None


def _addressed(instruction: Instruction, held: dict[_Place | None, _Value]) -> int:
    """The address of its memory operand, or 0."""
    segment, base, index, scale, displacement = x86.memory_operand(instruction)
    values = [held.get(NUMBER[each]) for each in (base, index) if each in NUMBER]
    known = [each for each in values if each and not each.is_loaded and each.lacks_origin == (len(values) == 2)]
    return known[0].address + displacement if known and scale == 1 and not segment else 0


def _relative(instruction: Instruction, address: int) -> Instruction:
    plain = instruction.copy()
    if x86.KIND[plain.code] in _DIRECT:
        plain.op0_kind = OpKind.MEMORY
    plain.memory_base, plain.memory_index, plain.memory_displacement = Register.RIP, Register.NONE, address % (1 << 64)
    return plain


def _direct(transfer: Instruction, address: int) -> Instruction:
    plain = Instruction.create_branch(_DIRECT[x86.KIND[transfer.code]], address % (1 << 64))
    plain.len, plain.next_ip = transfer.len, transfer.next_ip
    return plain
