"""The instructions that passes add, as bytes with their fixups."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from iced_x86 import Code, Instruction, MemoryOperand, OpKind, Register

from hotfold.binary.arch.fixups import Fixup, Refers, Snippet
from hotfold.binary.arch.terms import as_signed
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.assembler import assemble, encode
from hotfold.binary.arch.x86.instructions import RED_ZONE_BYTES, REGISTER_NAMES
from hotfold.binary.arch.x86.operands import BY_WIDTH

SHORT_JUMP_BYTES, SHORT_JUMP_REACH = 2, range(-128, 128)
SCRATCH = x86.R11
_ADDRESS = re.compile(r"(?<=^call )0x\w+$|(?<=rel )0x\w+")
_NAMES = {register: name.lower() for name, register in vars(Register).items() if name.isupper()}
_NOTRACK = b"\x3e"


def snippet(line: str, kind: Refers = Refers.OLD, target: int = 0, addend: int = 0, depth: int = 0) -> Snippet:
    """The name in `line`, if there is one, stands for the target."""
    data, name, field, own_addend, relative = assemble(line)
    return Snippet(data, Fixup(field, kind, target, addend + own_addend, relative) if name else None, depth)


def parsed(line: str) -> Snippet:
    """From what `as_text` writes. The address of a callee or of a relative operand becomes a fixup."""
    address = _ADDRESS.search(line)
    if address is None:
        return snippet(line)
    kind = Refers.OLD if "rel" in line else Refers.CODE
    return snippet(_ADDRESS.sub("ADDRESS", line), kind, int(address[0], 16))


def below_red_zone(inner: Sequence[Snippet]) -> list[Snippet]:
    lowered = (each._replace(depth=each.depth + RED_ZONE_BYTES) for each in inner)
    return [
        snippet(f"lea rsp, [rsp-{RED_ZONE_BYTES}]"),
        *lowered,
        snippet(f"lea rsp, [rsp+{RED_ZONE_BYTES}]", depth=RED_ZONE_BYTES),
    ]


def jump(condition: int | None, is_short: bool) -> bytes:
    """The opcode, without its distance."""
    if condition is None:
        return b"\xeb" if is_short else b"\xe9"
    return bytes([0x70 | condition]) if is_short else bytes([0x0F, 0x80 | condition])


def call(address: int) -> Snippet:
    return snippet("call TARGET", Refers.CODE, address)


def call_resume(number: int) -> Snippet:
    return snippet("call TARGET", Refers.RESUME, number)


def call_through(slot: int) -> Snippet:
    return snippet("call qword [rel SLOT]", Refers.OLD, slot)


def jump_through(slot: int) -> Snippet:
    return snippet("jmp qword [rel SLOT]", Refers.OLD, slot)


def load_address(register: int, address: int) -> Snippet:
    return snippet(f"lea {REGISTER_NAMES[register]}, [rel ADDRESS]", Refers.OLD, address)


def load_number(register: int, value: int) -> Snippet:
    """Leaves the flags alone."""
    if as_signed(value, 32) != value and not 0 <= value < 1 << 32:
        return Snippet(encode(Instruction.create_reg_i64(Code.MOV_R64_IMM64, BY_WIDTH[register, 64], value)))
    return snippet(f"mov {_name(register, 64 if value < 0 else 32)}, {value if value < 0 else as_signed(value, 32)}")


def clear(register: int) -> Snippet:
    return snippet(f"xor {_name(register, 32)}, {_name(register, 32)}")


@lru_cache(maxsize=1 << 12)
def copy(register: int, source: int, offset: int = 0, bits: int = 64) -> Snippet:
    """The low `bits` of the source plus `offset`. Leaves the flags alone."""
    name = _name(register, max(bits, 32))
    if offset:
        return snippet(f"lea {name}, [{REGISTER_NAMES[source]}{offset:+}]")
    return snippet(f"{'mov' if bits >= 32 else 'movzx'} {name}, {_name(source, bits)}")


def exchange(register: int, other: int) -> Snippet:
    return snippet(f"xchg {REGISTER_NAMES[register]}, {REGISTER_NAMES[other]}")


def add(register: int, other: int) -> Snippet:
    return snippet(f"add {REGISTER_NAMES[register]}, {REGISTER_NAMES[other]}")


def _name(register: int, bits: int) -> str:
    return _NAMES[BY_WIDTH[register, bits]]


def push(register: int) -> Snippet:
    return snippet(f"push {REGISTER_NAMES[register]}")


def store_slot(offset: int, register: int) -> Snippet:
    return snippet(f"mov qword [rsp{offset:+}], {REGISTER_NAMES[register]}")


def load_slot(register: int, offset: int) -> Snippet:
    return snippet(f"mov {REGISTER_NAMES[register]}, qword [rsp{offset:+}]")


def store_number(offset: int, value: int) -> Snippet | None:
    return snippet(f"mov qword [rsp{offset:+}], {value}") if as_signed(value, 32) == value else None


def compare(register: int, value: int) -> Snippet:
    return snippet(f"cmp {REGISTER_NAMES[register]}, {value}")


def table_load(register: int, base: int, index: int, width: int, table: int, base_value: int) -> Snippet:
    """Read an entry of a new table, with `base` still pointing at the old one. Without a register, jump to it."""
    address = _entry_address(base, index, width)
    if register < 0:
        return snippet(f"jmp qword [{address}]", Refers.TABLE, table, -base_value)
    operation = "mov {}, qword [{}]" if width == 8 else "movsxd {}, dword [{}]"
    return snippet(operation.format(REGISTER_NAMES[register], address), Refers.TABLE, table, -base_value)


def table_add(register: int, base: int, index: int, table: int, base_value: int) -> Snippet:
    address = _entry_address(base, index, 8)
    return snippet(f"add {REGISTER_NAMES[register]}, qword [{address}]", Refers.TABLE, table, -base_value)


def _entry_address(base: int, index: int, width: int) -> str:
    return f"{REGISTER_NAMES[base]}+" * (base >= 0) + f"{REGISTER_NAMES[index]}*{width}+TABLE"


def add_word(register: int, address: int) -> Snippet:
    return snippet(f"add {REGISTER_NAMES[register]}, qword [rel WORD]", Refers.OLD, address)


def jump_to(register: int) -> Snippet:
    return snippet(f"jmp {REGISTER_NAMES[register]}")


def tracked_like(original: bytes, new: Snippet) -> Snippet:
    """An indirect jump with the `notrack` prefix if the original has it."""
    if not original.startswith(_NOTRACK):
        return new
    return Snippet(_NOTRACK + new.data, new.fixup and new.fixup._replace(offset=new.fixup.offset + 1))


@cache
def _with_operand(code: Any, transfer: bytes, *second: int) -> tuple[bytes, bool] | None:
    """An instruction on the operand of an indirect call or jump, and whether that operand is rip-relative."""
    old = x86.decode(transfer)[0]
    if old.segment_prefix in (Register.FS, Register.GS):
        return None
    form = "" if not second else "_reg" if code == Code.CMP_RM64_R64 else "_i32"
    if old.op0_kind == OpKind.REGISTER:
        return encode(getattr(Instruction, f"create_reg{form}")(code, old.op0_register, *second)), False
    is_relative = old.is_ip_rel_memory_operand
    displacement = 0 if is_relative else as_signed(old.memory_displacement)
    memory = MemoryOperand(
        old.memory_base, old.memory_index, old.memory_index_scale, displacement, old.memory_displ_size
    )
    data = encode(getattr(Instruction, f"create_mem{form}")(code, memory, *second))
    return (data, is_relative) if data else None


def _on_operand(code: Any, transfer: Snippet, *second: int) -> Snippet | None:
    # The old distance is no part of the instruction's form.
    form = transfer.data[:-4] + bytes(4) if transfer.fixup else transfer.data
    encoded = _with_operand(code, form, *second)
    if encoded is None:
        return None
    data, is_relative = encoded
    return Snippet(data, transfer.fixup._replace(offset=len(data) - 4) if is_relative and transfer.fixup else None)


def push_target(transfer: Snippet) -> Snippet | None:
    """Push where an indirect call or jump is about to go."""
    return _on_operand(Code.PUSH_RM64, transfer)


def compare_target(transfer: Snippet, function: int, is_fixed: bool) -> list[Snippet] | None:
    """Compare where an indirect call or jump is about to go with a function's address.

    A position-independent file needs a register for that. It is saved where the return address is about to go.
    """
    if is_fixed and not transfer.fixup:
        wide = _on_operand(Code.CMP_RM64_IMM32, transfer, 0)
        return wide and [Snippet(wide.data, Fixup(len(wide.data) - 4, Refers.POINTER, function, relative=False))]
    test = _on_operand(Code.CMP_RM64_R64, transfer, Register.R11)
    if not test or uses(transfer.data, x86.R11) or _is_based_on_stack(transfer.data):
        return None
    address = snippet("lea r11, [rel FUNCTION]", Refers.POINTER, function)
    return [snippet("mov qword [rsp-8], r11"), address, test, snippet("mov r11, qword [rsp-8]")]


def _is_based_on_stack(transfer: bytes) -> bool:
    operand = x86.memory_operand(x86.decode(transfer)[0])
    return operand.base == Register.RSP and operand.displacement < 0


def uses(data: bytes, register: int) -> bool:
    """Whether these instructions read or write a register."""
    return any((each.reads | each.writes) >> register & 1 for each in map(x86.effects, x86.decode(data)))
