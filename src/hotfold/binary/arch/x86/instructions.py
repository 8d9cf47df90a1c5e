"""What single instructions do: their kind, and the registers and flags they touch."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from iced_x86 import (
    Code,
    CpuidFeature,
    Decoder,
    FlowControl,
    Formatter,
    FormatterSyntax,
    Instruction,
    InstructionInfoFactory,
    MemorySizeExt,
    MemorySizeOptions,
    Mnemonic,
    OpAccess,
    OpCodeInfo,
    OpCodeOperandKind,
    OpKind,
    Register,
    RegisterExt,
    RflagsBits,
)

from hotfold.binary.arch.kinds import CALLS, ENDS_BLOCK, Kind
from hotfold.binary.arch.operations import Effects, FlagUse, Thunk
from hotfold.binary.arch.terms import as_signed

JUMP_BYTES = 5
LONGEST_BYTES = 15
LONGEST_THUNK_BYTES = 48
TRAP_BYTE = b"\xcc"
LANDING_MARK = b"\xf3\x0f\x1e\xfa"  # endbr64
HOOK_GUARD = b"\x0f\x1f\x05\0\0\0\0"  # nop dword [rip]
RED_ZONE_BYTES = 128
# It stands before an abort handler. Code that only registers it moves it into a register.
RESTARTABLE_SEQUENCE = re.compile(rb"\x53\x30\x05\x53(?<![\xb8-\xbf]....)", re.DOTALL)
# `rt_sigreturn`. Unwinders and debuggers know a signal's frame by finding this at its return address.
SIGNAL_RETURN = re.compile(rb"(\x48\xc7\xc0|\xb8)\x0f\0\0\0\x0f\x05")
# glibc branches over a `lock` prefix while there is one thread.
_SKIPS_LOCK = re.compile(rb"[\x74\x75]\x01\xf0")
# A call; a loop of `pause` and `lfence`, or `int3`; padding; `lea rsp, [rsp+8]` or `mov [rsp], register`; and `ret`.
_THUNK = re.compile(
    rb"\xe8([\x01-\x20])\0\0\0(?:\xf3\x90\x0f\xae\xe8\xeb\xf9|\x0f\xae\xe8\xeb\xfb|\xcc).{0,15}?"
    rb"(\x48\x8d\x64\x24\x08|([\x48\x4c])\x89([\x04\x0c\x14\x1c\x2c\x34\x3c]|(?<=\x4c\x89)\x24)\x24)\xc3",
    re.DOTALL,
)

# A set of registers and flags is a mask: a bit for each general register in encoding order, and the flags above.
RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI = range(8)
R8, R11 = 8, 11
STACK_POINTER, FRAME_POINTER, RESULT = RSP, RBP, RAX
DWARF_NUMBERS: tuple[int, ...] = (0, 2, 1, 3, 7, 6, 4, 5, *range(8, 16))
_FLAGS_SHIFT = 16
FLAGS = (RflagsBits.OF | RflagsBits.SF | RflagsBits.ZF | RflagsBits.AF | RflagsBits.CF | RflagsBits.PF) << _FLAGS_SHIFT
REGISTERS = 0xFFFF
CALLEE_SAVED = 1 << RBX | 1 << RSP | 1 << RBP | 0xF000
ARGUMENTS: tuple[int, ...] = (RDI, RSI, RDX, RCX, R8, 9)
REGISTER_NAMES = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{number}" for number in range(8, 16)))

IMMEDIATES = frozenset(
    value for name, value in vars(OpKind).items() if name.startswith("IMMEDIATE") and name != "IMMEDIATE8_2ND"
)
HIGH_BYTES = frozenset((Register.AH, Register.CH, Register.DH, Register.BH))
NUMBER: dict[int, int] = {
    register: RegisterExt.full_register(register) - Register.RAX  # type: ignore[arg-type]
    for register in range(Register.AL, Register.R15 + 1)
}
"""The number of each general register, whatever its width."""
BITS: dict[int, int] = {register: 8 * RegisterExt.size(register) for register in NUMBER}  # type: ignore[arg-type]

_EXACT_KINDS = {
    Code.INVALID: Kind.INVALID,
    Code.CALL_REL32_64: Kind.CALL,
    Code.CALL_RM64: Kind.INDIRECT_CALL,
    Code.JMP_REL8_64: Kind.JUMP,
    Code.JMP_REL32_64: Kind.JUMP,
    Code.JMP_RM64: Kind.INDIRECT_JUMP,
    Code.RETNQ: Kind.RETURN,
    Code.SYSCALL: Kind.SYSTEM_CALL,
    Code.INT_IMM8: Kind.SYSTEM_CALL,
    **dict.fromkeys((Code.HLT, Code.INT3, Code.UD2, Code.UD1_R32_RM32, Code.UD1_R64_RM64), Kind.TRAP),
    **dict.fromkeys((Code.XEND, Code.XABORT_IMM8, Code.XTEST), Kind.PLAIN),
    **dict.fromkeys((*range(Code.JO_REL8_64, Code.JG_REL8_64 + 1, 3),), Kind.BRANCH),
    **dict.fromkeys((*range(Code.JO_REL32_64, Code.JG_REL32_64 + 1, 3),), Kind.BRANCH),
}


def _kind(code: Any) -> Kind:
    if code in _EXACT_KINDS:
        return _EXACT_KINDS[code]
    instruction, info = Instruction(), OpCodeInfo(code)
    instruction.code = code
    if info.is_input_output or info.must_be_cpl0:
        return Kind.INVALID  # No user program runs these, so they are constants that happen to decode.
    if instruction.flow_control != FlowControl.NEXT:
        return Kind.UNMOVABLE
    return Kind.NOP if info.mnemonic == Mnemonic.NOP else Kind.PLAIN


_CODES: list[Any] = sorted(value for name, value in vars(Code).items() if name.isupper() and isinstance(value, int))
KIND = tuple(map(_kind, _CODES))
"""By `Instruction.code`."""


_ONLY_READ = (Mnemonic.CMP, Mnemonic.TEST, Mnemonic.BT, Mnemonic.PUSH, Mnemonic.MUL, Mnemonic.DIV, Mnemonic.IDIV)
WRITES_FIRST_OPERAND = bytes(not KIND[code] and OpCodeInfo(code).mnemonic not in _ONLY_READ for code in _CODES)
"""By `Instruction.code`. It errs towards a write."""


def with_operand(*words: str) -> list[bool]:
    """By `Instruction.code`: whether the name of an operand's kind holds one of these words."""
    kinds = {kind for name, kind in vars(OpCodeOperandKind).items() if any(word in name for word in words)}
    return [not kinds.isdisjoint(OpCodeInfo(code).op_kinds()) for code in _CODES]


def kinds_of(instructions: Iterable[Instruction]) -> bytes:
    return bytes(map(KIND.__getitem__, map(attrgetter("code"), instructions)))


def condition_of(branch: Instruction) -> int:
    """The condition as it is encoded, from 0 to 15. Its lowest bit inverts it."""
    return branch.condition_code - 1


def flags_tested(condition: int) -> int:
    return flag_effects(decode(bytes([0x70 | condition, 0]))[0])[0]


BELOW, NOT_BELOW, EQUAL, NOT_EQUAL, NOT_ABOVE, ABOVE = range(2, 8)
CONDITION_NAMES = tuple("o no b ae e ne be a s ns p np l ge le g".split())  # noqa: SIM905


_info = InstructionInfoFactory()
_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
# `rdssp` does nothing without a shadow stack. Linux emulates the others, and writes only part of the register.
_MAY_KEEP_OPERAND = frozenset((Mnemonic.RDSSPD, Mnemonic.RDSSPQ, Mnemonic.SLDT, Mnemonic.SMSW, Mnemonic.STR))
_SHIFTS = frozenset(
    getattr(Mnemonic, name) for name in ("SHL", "SHR", "SAR", "SAL", "ROL", "ROR", "RCL", "RCR", "SHLD", "SHRD")
)


_THROUGH_CARRY = (Mnemonic.RCL, Mnemonic.RCR)


def flag_effects(instruction: Instruction) -> tuple[int, int]:
    """The flags that are read, and those that are certainly overwritten. Much quicker than `effects`."""
    kills = instruction.rflags_modified << _FLAGS_SHIFT & FLAGS
    # A count of zero leaves the flags alone.
    if kills and (
        instruction.is_string_instruction or (instruction.mnemonic in _SHIFTS and _counts_by_cl(instruction))
    ):
        kills = 0
    if not instruction.rflags_modified and instruction.mnemonic in _THROUGH_CARRY:
        return FLAGS, 0  # After a full circle, AMD's CPUs set the overflow flag.
    return instruction.rflags_read << _FLAGS_SHIFT & FLAGS, kills


def _counts_by_cl(shift: Instruction) -> bool:
    return shift.op_kind(shift.op_count - 1) == OpKind.REGISTER


def _flag_use(code: Any) -> int:
    instruction = Instruction()
    instruction.code, instruction.immediate8 = code, 1  # A rotation by zero would not read the carry.
    if KIND[code] in (Kind.CALL, Kind.INDIRECT_CALL, Kind.RETURN, Kind.INDIRECT_JUMP, Kind.TRAP):
        return FlagUse.ENDS
    if instruction.rflags_read << _FLAGS_SHIFT & FLAGS:
        return FlagUse.READS
    may_keep = instruction.is_string_instruction or instruction.mnemonic in _SHIFTS
    return (
        FlagUse.ENDS if not may_keep and ~instruction.rflags_modified << _FLAGS_SHIFT & FLAGS == 0 else FlagUse.IGNORES
    )


FLAG_USE = bytes(map(_flag_use, _CODES))
"""By `Instruction.code`. A rougher `flag_effects`: whatever may leave a flag as it was ignores them."""


def effects(instruction: Instruction) -> Effects:
    """A call's own effects only: the callee's are not included."""
    if KIND[instruction.code] == Kind.SYSTEM_CALL:
        return Effects(REGISTERS | FLAGS, 1 << RAX | 1 << RCX | 1 << R11, 0)
    reads, kills = flag_effects(instruction)
    writes = instruction.rflags_modified << _FLAGS_SHIFT & FLAGS
    for used in _info.info(instruction).used_registers():
        if (register := used.register) in NUMBER:
            bit, access = 1 << NUMBER[register], used.access
            if access in _READS:
                reads |= bit
            if access not in (OpAccess.READ, OpAccess.COND_READ):
                writes |= bit
            if access == OpAccess.WRITE and BITS[register] >= 32:
                kills |= bit
    if instruction.mnemonic in _MAY_KEEP_OPERAND:
        return Effects(reads | writes & REGISTERS, writes, kills & FLAGS)
    if instruction.mnemonic == Mnemonic.PAUSE:  # With a REX prefix, AMD's CPUs run it as `xchg`.
        return Effects(1 << RAX | 1 << R8, 1 << RAX | 1 << R8, 0)
    if instruction.mnemonic in _THROUGH_CARRY and not writes & FLAGS:
        return Effects(reads | FLAGS, writes | FLAGS, kills)
    return Effects(reads, writes, kills)


def operand_accesses(instruction: Instruction) -> list[int]:
    return list(map(_info.info(instruction).op_access, range(instruction.op_count)))


def writes_memory(instruction: Instruction) -> bool:
    passive = (OpAccess.READ, OpAccess.COND_READ, OpAccess.NO_MEM_ACCESS)
    return any(used.access not in passive for used in _info.info(instruction).used_memory())


def register_operand(instruction: Instruction, operand: int) -> int:
    """The general register, with its width, that an operand names; or `Register.NONE`."""
    if operand < instruction.op_count and instruction.op_kind(operand) == OpKind.REGISTER:
        register = instruction.op_register(operand)
        if register in NUMBER and register not in HIGH_BYTES:
            return register
    return Register.NONE


def operand_bits(instruction: Instruction, operand: int) -> int:
    """Of memory, or of a general register."""
    if instruction.op_kind(operand) == OpKind.MEMORY:
        return 8 * MemorySizeExt.size(instruction.memory_size)
    return BITS[instruction.op_register(operand)]


def immediate_operand(instruction: Instruction) -> int | None:
    """The second of two operands, if it is a constant: unsigned, in the width of the first."""
    if instruction.op_count != 2 or instruction.op1_kind not in IMMEDIATES:
        return None
    return instruction.immediate(1) & (1 << BITS.get(instruction.op0_register, 64)) - 1


_bytes_after_displacement: dict[int, int] = {}


def bytes_after_displacement(instruction: Instruction, data: bytes) -> int:
    """For an instruction with a four-byte displacement, which `data` ends with."""
    code = instruction.code
    if code not in _bytes_after_displacement:
        decoder = Decoder(64, data[-instruction.len :])
        offsets = decoder.get_constant_offsets(decoder.decode())
        _bytes_after_displacement[code] = instruction.len - offsets.displacement_offset - 4
    return _bytes_after_displacement[code]


def decode(data: bytes, address: int = 0) -> list[Instruction]:
    return list(Decoder(64, data, ip=address))


def decode_from(data: bytes, offset: int, address: int) -> Iterator[Instruction]:
    """`data[offset]` lies at `address`."""
    decoder = Decoder(64, data, ip=address)
    decoder.position = offset
    return decoder  # type: ignore[return-value]


def invalid_instruction() -> Instruction:
    return Instruction()


_formatter = Formatter(FormatterSyntax.INTEL)
_formatter.hex_prefix, _formatter.hex_suffix, _formatter.uppercase_hex = "0x", "", False
_formatter.space_after_operand_separator, _formatter.branch_leading_zeros = True, False
_formatter.show_branch_size, _formatter.signed_immediate_operands = False, True
_formatter.memory_size_options = MemorySizeOptions.ALWAYS


def as_text(instruction: Instruction) -> str:
    """As the assembler reads it, for the instructions that it knows."""
    text = _formatter.format(instruction).replace(" ptr ", " ")
    return text.replace("[", "[rel ") if instruction.is_ip_rel_memory_operand else text


def nops(size: int) -> bytes:
    """The long no-operations that Intel and AMD recommend."""
    forms = ("", "90", "6690", "0f1f00", "0f1f4000", "0f1f440000", "660f1f440000", "0f1f8000000000", "0f1f840000000000")
    longest = bytes.fromhex("662e" + forms[8])
    rest = size % len(longest)
    return longest * (size // len(longest)) + bytes.fromhex(forms[rest] if rest < 9 else "66" + forms[8])


def is_landing_mark(instruction: Instruction) -> bool:
    return instruction.code == Code.ENDBR64


def is_filler(instruction: Instruction) -> bool:
    """What linkers put between functions."""
    return instruction.mnemonic in (Mnemonic.NOP, Mnemonic.INT3)


# What every disassembler knows. That of uftrace, Capstone 4, lacks an instruction of AVX2, and much of what came later.
_SETTLED_FEATURES = frozenset(
    value
    for name, value in vars(CpuidFeature).items()
    if re.fullmatch(r"INTEL\d+|FPU\d*|S+E\d.*|SSE|BMI\d|X64|CMOV|MULTIBYTENOP|CET_IBT|POPCNT|LZCNT|PAUSE|AVX|FMA", name)
)


def has_recent_instruction(data: bytes) -> bool:
    """Whether an old disassembler may stop in this code."""
    kinds = {instruction.code: instruction for instruction in decode(data)}
    return any(not _SETTLED_FEATURES.issuperset(each.cpuid_features()) for each in kinds.values())


class Memory(NamedTuple):
    segment: int  # Only `fs` and `gs` mean anything.
    base: int
    selector: int  # The index register.
    scale: int
    displacement: int


def memory_operand(instruction: Instruction) -> Memory:
    segment = instruction.segment_prefix if instruction.segment_prefix in (Register.FS, Register.GS) else Register.NONE
    base, index, scale = instruction.memory_base, instruction.memory_index, instruction.memory_index_scale
    return Memory(segment, base, index, scale, as_signed(instruction.memory_displacement))


def dwarf_numbers(registers: int) -> int:
    """A mask of registers, with DWARF's numbers for ours."""
    return sum(1 << number for ours, number in enumerate(DWARF_NUMBERS) if registers >> ours & 1)


def is_entry_padding(instruction: Instruction) -> bool:
    """What compilers put at the start of a function for a tracer or a hot patch to overwrite."""
    target = register_operand(instruction, 0)
    is_idle_move = (
        instruction.mnemonic == Mnemonic.MOV and target == register_operand(instruction, 1) and BITS.get(target) == 64
    )
    is_idle_lea = instruction.code == Code.LEA_R64_M and memory_operand(instruction)[1:] == (
        target,
        Register.NONE,
        1,
        0,
    )
    return KIND[instruction.code] == Kind.NOP or is_idle_move or is_idle_lea


def may_carry_address(instruction: Instruction) -> bool:
    """Whether its constant becomes 64 bits wide."""
    target = register_operand(instruction, 0)
    bits = BITS[target] if target else 8 * MemorySizeExt.size(instruction.memory_size)
    return (
        bits == 64 or instruction.mnemonic == Mnemonic.PUSH or (instruction.mnemonic == Mnemonic.MOV and bool(target))
    )


def length_operand(instruction: Instruction, stored: int) -> int:
    """The number that an instruction loads, adds or compares, or 0. `stored` is what its memory operand holds."""
    if instruction.mnemonic == Mnemonic.LEA:
        return 0 if instruction.is_ip_rel_memory_operand else as_signed(instruction.memory_displacement)
    is_plain = instruction.mnemonic in (Mnemonic.MOV, Mnemonic.MOVSXD, Mnemonic.CMP, Mnemonic.ADD)
    return (immediate_operand(instruction) or stored) if is_plain else 0


def jumps_to_flagless_sum(instructions: Sequence[Instruction]) -> bool:
    """Whether an indirect jump follows a `lea` that computes its target. Unlike `add`, that keeps the flags."""
    return any(
        KIND[jump.code] == Kind.INDIRECT_JUMP
        and before.mnemonic == Mnemonic.LEA
        and before.op0_register == register_operand(jump, 0)
        and not before.is_ip_rel_memory_operand
        for before, jump in pairwise(instructions)
    )


def summed(instruction: Instruction) -> tuple[int, int] | None:
    """The two whole registers that it adds, if it does no more than that."""
    if instruction.code in (Code.ADD_RM64_R64, Code.ADD_R64_RM64):
        first, second = register_operand(instruction, 0), register_operand(instruction, 1)
    elif instruction.code == Code.LEA_R64_M and memory_operand(instruction)[3:] == (1, 0):
        first, second = instruction.memory_base, instruction.memory_index
    else:
        return None
    return (NUMBER[first], NUMBER[second]) if BITS.get(first) == BITS.get(second) == 64 else None


def takes_address(instruction: Instruction) -> bool:
    """Whether its memory operand is only computed."""
    return instruction.mnemonic == Mnemonic.LEA


def is_dereferenced(taker: Instruction, following: Iterable[Instruction]) -> bool:
    """Whether the straight run after an instruction that takes an address accesses memory there."""
    register = taker.op0_register
    for instruction in following:
        if register in (instruction.memory_base, instruction.memory_index) and not takes_address(instruction):
            return True
        if effects(instruction).kills >> NUMBER[register] & 1 or KIND[instruction.code] in ENDS_BLOCK | CALLS:
            break
    return False


def is_out_of_reach(instruction: Instruction) -> bool:
    """Whether a copy could not name what this relative operand does."""
    return instruction.memory_displacement >= 1 << 31 or instruction.memory_base == Register.EIP


def absolute_fields(instruction: Instruction, data: bytes) -> list[int]:
    """The offsets in its bytes at which a whole address could start."""
    decoder = Decoder(64, data)
    offsets = decoder.get_constant_offsets(decoder.decode())
    fields = [offsets.immediate_offset, 0 if instruction.is_ip_rel_memory_operand else offsets.displacement_offset]
    return [field for field in fields if 0 < field <= instruction.len - 4]


def loaded_number(instruction: Instruction) -> int | None:
    """The low half of the constant that it moves or pushes."""
    return instruction.immediate32 if instruction.mnemonic in (Mnemonic.MOV, Mnemonic.PUSH) else None


def stores_through_operand(instruction: Instruction) -> bool:
    return writes_memory(instruction) and not instruction.is_stack_instruction


def jump_slot(instruction: Instruction) -> int | None:
    """The address of the pointer through which it jumps, as a PLT entry does."""
    is_stub = instruction.code == Code.JMP_RM64 and instruction.is_ip_rel_memory_operand
    return instruction.memory_displacement if is_stub and not instruction.segment_prefix else None


def saves_flags(instruction: Instruction) -> bool:
    return instruction.mnemonic == Mnemonic.PUSHFQ


def prefix_skips(data: bytes) -> Iterator[int]:
    """The offsets of what may be a branch over the next instruction's prefix. Both paths meet after that one."""
    return (match.start() for match in _SKIPS_LOCK.finditer(data))


def thunks(data: bytes, address: int) -> Iterator[Thunk]:
    """What may be one: its first byte may lie inside another instruction."""
    for match in _THUNK.finditer(data):
        if match.start() + JUMP_BYTES + ord(match[1]) == match.start(2):
            plain = bytes([0x40 | ord(match[3]) >> 2 & 1, 0xFF, 0xE0 | ord(match[4]) >> 3]) if match[3] else b"\xc3"
            yield Thunk(address + match.start(), address + match.start(2), address + match.end(), plain)


def zeroes_among(instructions: Sequence[Instruction], codes: list[int]) -> Iterator[int]:
    """The positions of those that are two zero bytes, which decode as `add [rax], al`."""
    if Code.ADD_RM8_R8 in codes:
        zeroes = decode(bytes(2))[0]
        yield from (position for position, each in enumerate(instructions) if each == zeroes)


BIT_TESTS = (Mnemonic.BT, Mnemonic.BTC, Mnemonic.BTR, Mnemonic.BTS)
"""They may reach far beyond their memory operand."""
_ARITHMETIC = frozenset(
    value
    for name, value in vars(Mnemonic).items()
    if re.fullmatch(
        "MOV|MOVZX|MOVSXD?|LEA|AD[DC]|S[UB]B|AND|X?OR|CMP|TEST|INC|DEC|NEG|NOT|S[HA][LR]|RO[LR]|IMUL|BT|CMOV.*|SET[A-Z]{1,2}",
        name,
    )
)


def is_arithmetic(instruction: Instruction) -> bool:
    """Whether it computes on integers, with no effect but on its named operands and the flags."""
    if instruction.mnemonic not in _ARITHMETIC or instruction.has_lock_prefix:
        return False
    for operand in range(instruction.op_count):
        kind = instruction.op_kind(operand)
        if kind == OpKind.REGISTER and not register_operand(instruction, operand):
            return False
        if (
            kind == OpKind.MEMORY
            and operand == 0
            and instruction.mnemonic not in (Mnemonic.MOV, Mnemonic.CMP, Mnemonic.TEST)
        ):
            return False
    return instruction.mnemonic != Mnemonic.IMUL or instruction.op_count > 1
