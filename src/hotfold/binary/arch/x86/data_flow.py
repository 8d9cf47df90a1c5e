"""What passes know of an instruction, and what it becomes with other operands."""

from collections.abc import Sequence
from functools import lru_cache

from iced_x86 import Code, Instruction, MemorySizeExt, Mnemonic, OpKind, Register

from hotfold.binary.arch.kinds import CALLS, Kind
from hotfold.binary.arch.operations import (
    IMAGE_ADDRESS,
    MEMORY,
    NO_REGISTER,
    Access,
    Effects,
    Field,
    Move,
    Operation,
    Role,
)
from hotfold.binary.arch.terms import as_signed
from hotfold.binary.arch.x86 import folding
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.assembler import encode
from hotfold.binary.arch.x86.instructions import BITS, NUMBER, RBP, RSP, register_operand
from hotfold.binary.arch.x86.operands import BY_WIDTH, SHORT_FORMS, has_address, in_long_form, operands_of

_STACK_PROTECTOR = x86.Memory(Register.FS, Register.NONE, Register.NONE, 1, 0x28)
_STEPS = {Mnemonic.ADD: 1, Mnemonic.INC: 1, Mnemonic.SUB: -1, Mnemonic.DEC: -1}
_TAKE_CONSTANTS = {getattr(Mnemonic, name): name for name in ("MOV", "ADD", "SUB", "AND", "OR", "XOR", "CMP", "TEST")}
_SIGN_EXTENDED = {
    (8, 8): OpKind.IMMEDIATE8,
    (8, 32): OpKind.IMMEDIATE8TO32,
    (8, 64): OpKind.IMMEDIATE8TO64,
    (32, 32): OpKind.IMMEDIATE32,
    (32, 64): OpKind.IMMEDIATE32TO64,
}


def describe(data: bytes) -> Operation:
    return _describe(data)


def joint_effects(data: bytes) -> Effects:
    """Of a run of instructions. It reads only what it has not overwritten by then."""
    return _joint_effects(data)


@lru_cache(maxsize=1 << 14)
def _joint_effects(data: bytes) -> Effects:
    reads = writes = kills = 0
    for each in map(x86.effects, x86.decode(data)):
        reads, writes, kills = reads | each.reads & ~kills, writes | each.writes, kills | each.kills
    return Effects(reads, writes, kills)


@lru_cache(maxsize=1 << 15)
def _describe(data: bytes) -> Operation:
    instruction = x86.decode(data)[0]
    effects, (shape, _, fields, fixed) = x86.effects(instruction), operands_of(instruction)
    if x86.KIND[instruction.code] is Kind.NOP:
        return Operation(*effects, is_pure=True, stack_move=Move(RSP, RSP))
    if x86.KIND[instruction.code] in (*CALLS, Kind.RETURN):
        return Operation(*effects, stack_move=Move(RSP, RSP))
    if effects.writes >> RSP & 1:
        return _stack_operation(instruction, effects)
    is_arithmetic, access = x86.is_arithmetic(instruction), _access_of(instruction)
    return Operation(
        *effects,
        (*fields, *_address_fields(instruction)),
        Effects(*(mask & x86.REGISTERS for mask in fixed)),
        shape,
        access,
        is_arithmetic and not access,
        _result_bits(instruction) if is_arithmetic else 64,
        _move_of(instruction),
        Move(RSP, RSP),
        _is_delicate(instruction, fixed),
    )


def _stack_operation(instruction: Instruction, effects: Effects) -> Operation:
    code, register = instruction.code, NUMBER.get(register_operand(instruction, 0), RSP)
    if code in (Code.PUSHQ_IMM8, Code.PUSHQ_IMM32) or (code == Code.PUSH_R64 and register != RSP):
        pushed = Move(MEMORY, register) if code == Code.PUSH_R64 else _number(MEMORY, instruction.immediate(0))
        return Operation(
            *effects, access=Access(RSP, -8, 8, is_written=True), move=pushed, stack_move=Move(RSP, RSP, -8)
        )
    if code == Code.LEAVEQ or (code == Code.POP_R64 and register != RSP):
        top, register = (RBP, RBP) if code == Code.LEAVEQ else (RSP, register)
        return Operation(*effects, access=Access(top, 0, 8), move=Move(register, MEMORY), stack_move=Move(RSP, top, 8))
    move = _move_of(instruction)
    return Operation(*effects, is_pure=True, stack_move=move if move and move.source >= 0 and move.bits == 64 else None)


def _is_delicate(instruction: Instruction, fixed: Effects) -> bool:
    """Also those with an address that we cannot rewrite, or that take the stack pointer unasked."""
    if x86.KIND[instruction.code] or fixed.reads >> RSP & 1 or x86.is_landing_mark(instruction):
        return True
    if not has_address(instruction):
        return False
    operand = x86.memory_operand(instruction)
    is_wide = all(BITS.get(each) == 64 or each in (Register.NONE, Register.RIP) for each in operand[1:3])
    return operand == _STACK_PROTECTOR or not is_wide or instruction.mnemonic in x86.BIT_TESTS


def _address_fields(instruction: Instruction) -> list[Field]:
    registers = (instruction.memory_base, Role.BASE), (instruction.memory_index, Role.INDEX)
    return [Field(NUMBER[each], role, 64) for each, role in registers if each in NUMBER and has_address(instruction)]


def _access_of(instruction: Instruction) -> Access | None:
    if not has_address(instruction) or x86.takes_address(instruction):
        return None
    segment, base, index, _, displacement = x86.memory_operand(instruction)
    size = MemorySizeExt.size(instruction.memory_size)
    is_indexed = bool(segment or index or not size)
    return Access(NUMBER.get(base, NO_REGISTER), displacement, size, is_indexed, x86.writes_memory(instruction))


def _result_bits(instruction: Instruction) -> int:
    bits = BITS.get(register_operand(instruction, 0), 0)
    if instruction.mnemonic == Mnemonic.MOVZX and bits >= 32:
        return x86.operand_bits(instruction, 1)
    return 32 if bits == 32 else 64


def _number(destination: int, value: int, bits: int = 64) -> Move:
    return Move(destination, NO_REGISTER, as_signed(value), bits)


def _move_of(instruction: Instruction) -> Move | None:
    mnemonic, constant = instruction.mnemonic, x86.immediate_operand(instruction)
    target, source = register_operand(instruction, 0), register_operand(instruction, 1)
    if mnemonic == Mnemonic.MOV and has_address(instruction):
        if MemorySizeExt.size(instruction.memory_size) != 8 or not x86.is_arithmetic(instruction):
            return None
        if constant is not None:
            return _number(MEMORY, constant)
        return Move(NUMBER[target], MEMORY) if target else Move(MEMORY, NUMBER[source])
    if BITS.get(target, 0) < 32:
        return None
    register, bits = NUMBER[target], BITS[target]
    if mnemonic in (Mnemonic.MOV, Mnemonic.MOVZX) and source:
        return Move(register, NUMBER[source], 0, BITS[source])
    if mnemonic == Mnemonic.MOV and constant is not None:
        return _number(register, constant)
    if mnemonic == Mnemonic.XOR and source == target:
        return _number(register, 0)
    if mnemonic in _STEPS and bits == 64 and (constant is not None or instruction.op_count == 1):
        return Move(register, register, _STEPS[mnemonic] * (1 if constant is None else as_signed(constant)))
    segment, base, index, _, displacement = x86.memory_operand(instruction)
    if mnemonic != Mnemonic.LEA or segment or index:
        return None
    if base == Register.RIP:
        return Move(register, IMAGE_ADDRESS) if bits == 64 else None
    return Move(register, NUMBER[base], displacement, bits) if BITS.get(base) == 64 else None


def folded(data: bytes, numbers: Sequence[int]) -> int | None:
    """The result of a pure instruction, from the numbers in the fields that it reads."""
    instruction = x86.decode(data)[0]
    if instruction.mnemonic == Mnemonic.MOVSXD and BITS[instruction.op0_register] == 64:
        return as_signed(numbers[0], 32)
    inputs = _inputs(instruction, numbers)
    return folding.result(instruction.mnemonic, x86.operand_bits(instruction, 0), inputs) if inputs else None


def condition_after(data: bytes, numbers: Sequence[int], condition: int) -> bool | None:
    """Likewise. None unless it is a comparison."""
    instruction = x86.decode(data)[0]
    if instruction.mnemonic not in folding.COMPARISONS:
        return None
    return folding.holds(
        condition, instruction.mnemonic, x86.operand_bits(instruction, 0), *_inputs(instruction, numbers)
    )


def _inputs(instruction: Instruction, numbers: Sequence[int]) -> list[int]:
    constant, bits = x86.immediate_operand(instruction), x86.operand_bits(instruction, 0)
    inputs = [*numbers, *([] if constant is None else [constant])]
    return [each % (1 << bits) for each in inputs] if len(inputs) == instruction.op_count else []


def with_operands(data: bytes, registers: tuple[int, ...], offsets: tuple[int, int], number: int | None) -> bytes:
    """The instruction with `registers` in its fields, or no bytes if there is none such.

    `offsets` are added to the base and the index. A field without a register is left out of the address or, as the
    second operand, takes `number`.
    """
    return _with_operands(data, registers, offsets, number)


@lru_cache(maxsize=1 << 14)
def _with_operands(data: bytes, registers: tuple[int, ...], offsets: tuple[int, int], number: int | None) -> bytes:
    old = x86.decode(data)[0]
    new, numbers = in_long_form(old), operands_of(old).numbers
    for operand, register in zip(numbers, registers, strict=False):
        if register != NO_REGISTER:
            new.set_op_register(operand, BY_WIDTH[register, BITS[old.op_register(operand)]])
        elif operand != 1 or number is None or not x86.is_arithmetic(old) or not _set_constant(new, number):
            return b""
    if fields := _address_fields(old):
        for field, register in zip(fields, registers[len(numbers) :], strict=True):
            name = "memory_base" if field.role is Role.BASE else "memory_index"
            setattr(new, name, BY_WIDTH.get((register, 64), Register.NONE))
        displacement = as_signed(old.memory_displacement) + offsets[0] + offsets[1] * old.memory_index_scale
        if as_signed(displacement, 32) != displacement or not (new.memory_base or new.memory_index):
            return b""
        new.memory_index_scale = old.memory_index_scale if new.memory_index else 1
        new.memory_displacement = displacement % (1 << 64)
        new.memory_displ_size = int(displacement != 0) if new.memory_base else 8
    if NUMBER.get(register_operand(new, 0)) == x86.RAX:
        new.code = SHORT_FORMS.get(new.code, new.code)
    return encode(new)


def _set_constant(instruction: Instruction, number: int) -> bool:
    name, bits = _TAKE_CONSTANTS.get(instruction.mnemonic), x86.operand_bits(instruction, 0)
    number = as_signed(number, bits)
    for (stored, extended), kind in _SIGN_EXTENDED.items():
        code = getattr(Code, f"{name}_RM{bits}_IMM{stored}", None)
        if code is not None and extended == bits and as_signed(number, stored) == number:
            instruction.code, instruction.op1_kind, instruction.op1_register = code, kind, Register.NONE
            instruction.set_immediate_i64(1, number)
            return True
    return False
