"""Single steps of the verifier's proofs about registers, and the shapes of code that it knows by sight."""

import re
from collections.abc import Iterable
from itertools import islice

from iced_x86 import Code, Formatter, FormatterSyntax, Instruction, Mnemonic, Register

from hotfold.binary.arch.operations import NO_REGISTER, Decoded
from hotfold.binary.arch.reader import CodeReader
from hotfold.binary.arch.symbolic import Loaded
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.instructions import BITS, NUMBER, register_operand

UPPER_BOUNDS: tuple[int, ...] = (x86.BELOW, x86.NOT_ABOVE)
summed = x86.summed
_ADD_BYTES = 3
_SAVED = ("rax", "rcx", "rdx", "rsi", "rdi", "r11")
_ADVICE = [
    *(f"push {register}" for register in _SAVED),
    r"lea rdi,\[(\w+)h\]",
    r"mov esi,(\w+)h",
    *("mov edx,0Eh", "mov eax,1Ch", "syscall"),  # madvise(MADV_HUGEPAGE)
    *("mov edx,19h", "mov eax,1Ch", "syscall"),  # madvise(MADV_COLLAPSE)
    *(f"pop {register}" for register in reversed(_SAVED)),
    r"jmp (?:near )?(\w+)h",
]


def loaded_value(instruction: Instruction) -> Loaded | None:
    """What a plain move puts in its register."""
    target, source = register_operand(instruction, 0), register_operand(instruction, 1)
    if BITS.get(target, 0) < 32:
        return None
    if instruction.code == Code.LEA_R64_M and instruction.memory_base == Register.RIP:
        return Loaded(instruction.memory_displacement, is_address=True)
    if instruction.mnemonic == Mnemonic.XOR and source == target:
        return Loaded(0)
    if instruction.mnemonic != Mnemonic.MOV:
        return None
    if source:
        return Loaded(NUMBER[source], copied_bits=BITS[source])
    constant = x86.immediate_operand(instruction)
    return None if constant is None else (Loaded(constant))


def bits_bounded(compare: Instruction, register: int, condition: int, limit: int) -> int:
    """How many low bits of the register the comparison shows to be below the limit."""
    operand, constant = register_operand(compare, 0), x86.immediate_operand(compare)
    if compare.mnemonic != Mnemonic.CMP or NUMBER.get(operand) != register or constant is None:
        return 0
    return BITS[operand] if constant + (condition == x86.NOT_ABOVE) <= limit else 0


def before_write(instruction: Instruction, low: int, high: int, limit: int) -> tuple[int, int, int]:
    """The goal before a write to its register. Where the value came from no register, that is `NO_REGISTER`."""
    target, source = register_operand(instruction, 0), register_operand(instruction, 1)
    if BITS.get(target, 0) < 32 or x86.effects(instruction).writes & x86.REGISTERS != 1 << NUMBER[target]:
        return NO_REGISTER, low, high
    if instruction.mnemonic in (Mnemonic.BSF, Mnemonic.BSR, Mnemonic.TZCNT, Mnemonic.LZCNT):  # They may write nothing.
        return NO_REGISTER, low, high
    high, constant = min(high, BITS[target]), x86.immediate_operand(instruction)
    if instruction.mnemonic in (Mnemonic.AND, Mnemonic.MOV) and constant is not None:
        is_met = constant % (1 << high) < (1 << low if low else limit)
        return NO_REGISTER, low, 0 if is_met else high
    if instruction.mnemonic == Mnemonic.MOVZX:
        high = min(high, 8 if instruction.code in (Code.MOVZX_R32_RM8, Code.MOVZX_R64_RM8) else 16)
    return (
        NUMBER[source] if source and instruction.mnemonic in (Mnemonic.MOV, Mnemonic.MOVZX) else NO_REGISTER,
        low,
        high,
    )


def jumps_to_sum(code: CodeReader, jump: int) -> bool:
    before: Decoded = code.at(jump - _ADD_BYTES)
    instruction: Decoded = code.at(jump)
    register = register_operand(instruction, 0)
    return bool(register) and (before.mnemonic, before.next_ip, before.op0_register) == (Mnemonic.ADD, jump, register)


def advice_given(instructions: Iterable[Instruction]) -> tuple[range, int] | None:
    """If they only ask for huge pages and keep all registers: for which addresses, and where they then go."""
    lines = map(Formatter(FormatterSyntax.INTEL).format, islice(instructions, len(_ADVICE)))
    match = re.fullmatch(";".join(_ADVICE), ";".join(lines))
    if not match:
        return None
    start, size, target = (int(number, 16) for number in match.groups())
    return range(start, start + size), target
