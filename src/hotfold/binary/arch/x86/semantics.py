"""Run instructions on symbolic values.

Moves, additions and comparisons are understood. Other integer arithmetic is an unknown function of its operands, and
all else is an action that both sides must take alike. Vector registers are touched only by such actions.
"""

from functools import cache, lru_cache

from iced_x86 import Code, Instruction, MemorySizeExt, Mnemonic, OpAccess, OpKind, Register

from hotfold.binary.arch import terms
from hotfold.binary.arch.kinds import CALLS, Kind
from hotfold.binary.arch.operations import NO_REGISTER, Role
from hotfold.binary.arch.symbolic import Condition, Machine
from hotfold.binary.arch.terms import Term
from hotfold.binary.arch.x86 import folding
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.instructions import BITS, NUMBER, RBP, RSP, register_operand
from hotfold.binary.arch.x86.operands import has_address, operands_of

_COPIES = (Mnemonic.MOV, Mnemonic.MOVZX)
_ONLY_WRITTEN = (OpAccess.WRITE, OpAccess.NONE)
_STACK_WORDS = (Code.PUSH_R64, Code.PUSH_RM64, Code.PUSHQ_IMM8, Code.PUSHQ_IMM32, Code.POP_R64, Code.LEAVEQ)
_STEPS = {Mnemonic.INC: 1, Mnemonic.DEC: -1}
is_landing_mark = x86.is_landing_mark
_effects = lru_cache(maxsize=1 << 14)(x86.effects)
_writes_memory = lru_cache(maxsize=1 << 12)(x86.writes_memory)


def execute(instruction: Instruction, machine: Machine) -> None:
    """Of one that is no call or jump. It accesses memory before it changes any register."""
    if x86.is_arithmetic(instruction):
        _arithmetic(instruction, machine)
    elif instruction.mnemonic == Mnemonic.XCHG and BITS.get(register_operand(instruction, 0)) == 64:
        one, other = NUMBER[instruction.op0_register], NUMBER[instruction.op1_register]
        values = machine.value(other), machine.value(one)
        machine.assign(one, values[0])
        machine.assign(other, values[1])
    elif instruction.code not in _STACK_WORDS:
        _action(instruction, machine)
    elif instruction.mnemonic == Mnemonic.PUSH:
        top = terms.add(machine.value(RSP), -8)
        machine.store(top, 8, _read(instruction, 0, machine, 64, is_copied=True))
        machine.assign(RSP, top)
    else:
        if instruction.code == Code.LEAVEQ:
            machine.assign(RSP, machine.value(RBP))
        value = machine.load(machine.value(RSP), 8)
        machine.assign(RSP, terms.add(machine.value(RSP), 8))
        machine.assign(NUMBER.get(instruction.op0_register, RBP), value)


def transfer(instruction: Instruction, machine: Machine) -> Term:
    """Run a call, a return or an indirect jump. Returns where it goes."""
    kind = x86.KIND[instruction.code]
    if kind is Kind.RETURN:
        target = machine.returned()
        machine.assign(RSP, terms.add(machine.value(RSP), 8))
        return target
    target = (
        machine.address(instruction.near_branch_target) if kind is Kind.CALL else _read(instruction, 0, machine, 64)
    )
    if kind in CALLS:
        machine.assign(RSP, terms.add(machine.value(RSP), -8))
        machine.call(instruction.ip, instruction.next_ip)
    return target


def condition(branch: Instruction, machine: Machine) -> Condition:
    tested, is_inverted = x86.condition_of(branch) & ~1, bool(x86.condition_of(branch) & 1)
    flags = [machine.value(flag) for flag in _locations(x86.flag_effects(branch)[0])]
    sources = {flag[1] if isinstance(flag, tuple) and flag[0] == "flag of" else None for flag in flags}
    match [*sources]:
        case [((Mnemonic.CMP | Mnemonic.TEST as mnemonic, bits), int(left), int(right))]:
            return Condition(int(folding.holds(tested, mnemonic, bits, left, right)), is_inverted)
        case [((Mnemonic.CMP, 64), left, right)] if tested == x86.EQUAL:
            return Condition((("condition", tested), *flags), is_inverted, (left, right))
    return Condition((("condition", tested), *flags), is_inverted)


def is_tracked(transfer: Instruction) -> bool:
    """Whether its target must have a landing mark: it lacks the `notrack` prefix."""
    return transfer.segment_prefix != Register.DS


def indexing(instruction: Instruction) -> tuple[int, int]:
    """The base and index registers of its memory operand."""
    return NUMBER.get(instruction.memory_base, NO_REGISTER), NUMBER.get(instruction.memory_index, NO_REGISTER)


@cache
def _locations(mask: int) -> list[int]:
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]


def _address(instruction: Instruction, machine: Machine) -> Term:
    segment, base, index, scale, displacement = x86.memory_operand(instruction)
    address = machine.address(displacement) if base == Register.RIP else terms.add(displacement, 0)
    is_plain = index not in NUMBER and not segment and BITS.get(base, 64) == 64
    if base in NUMBER:
        address = terms.add(address, machine.value(NUMBER[base]) if is_plain else machine.operand(NUMBER[base]))
    if index in NUMBER:
        address = terms.add(address, terms.times(machine.operand(NUMBER[index]), scale))
    if index == Register.AL or (index and index not in NUMBER) or base == Register.EIP:
        return machine.applied(("unusual address", base, index, scale), [address])
    address = terms.low(address, min(BITS.get(base, 64), BITS.get(index, 64)))
    return machine.applied(("segment", segment), [address]) if segment else address


def _read(instruction: Instruction, operand: int, machine: Machine, bits: int, is_copied: bool = False) -> Term:
    """A constant is cut to `bits`."""
    kind = instruction.op_kind(operand)
    if kind == OpKind.MEMORY:
        return machine.load(_address(instruction, machine), x86.operand_bits(instruction, operand) // 8)
    if kind != OpKind.REGISTER:
        return terms.low(instruction.immediate(operand), bits)
    register = instruction.op_register(operand)
    read = machine.value if is_copied and BITS[register] == 64 else machine.operand
    return terms.low(read(NUMBER[register]), BITS[register])


def _write(instruction: Instruction, machine: Machine, value: Term) -> None:
    """To the first operand."""
    bits = x86.operand_bits(instruction, 0)
    if instruction.op0_kind == OpKind.MEMORY:
        machine.store(_address(instruction, machine), bits // 8, value)
        return
    register, value = NUMBER[instruction.op0_register], terms.low(value, bits)
    machine.assign(
        register, value if bits >= 32 else machine.applied(("merge", bits), [machine.operand(register), value])
    )


def _arithmetic(instruction: Instruction, machine: Machine) -> None:
    mnemonic, bits = instruction.mnemonic, x86.operand_bits(instruction, 0)
    if mnemonic in _COPIES:
        _write(instruction, machine, _read(instruction, 1, machine, bits, is_copied=True))
    elif mnemonic == Mnemonic.LEA:
        is_segmented = instruction.segment_prefix in (Register.FS, Register.GS)
        address = _address(instruction, machine)
        _write(instruction, machine, machine.applied("offset in segment", [address]) if is_segmented else address)
    elif mnemonic == Mnemonic.MOVSXD and bits == 64:
        _write(instruction, machine, terms.sign_extended(_read(instruction, 1, machine, bits), 32))
    else:
        _computation(instruction, machine, bits)


def _computation(instruction: Instruction, machine: Machine, bits: int) -> None:
    mnemonic, (reads, writes, kills) = instruction.mnemonic, _effects(instruction)
    constant = x86.immediate_operand(instruction)
    is_offset = bits == 64 and (
        mnemonic in _STEPS or (mnemonic in (Mnemonic.ADD, Mnemonic.SUB) and constant is not None)
    )
    operands = [
        number for number, access in enumerate(x86.operand_accesses(instruction)) if access not in _ONLY_WRITTEN
    ]
    inputs = [_read(instruction, number, machine, bits, is_copied=is_offset) for number in operands]
    inputs += map(machine.value, _locations(reads & x86.FLAGS))
    result: Term = ((mnemonic, bits), *inputs)
    if mnemonic not in folding.COMPARISONS:
        result = machine.applied((mnemonic, bits, *operands, *_source_widths(instruction)), inputs)
    source = result
    is_with_itself = register_operand(instruction, 1) == instruction.op0_register != Register.NONE
    if mnemonic in (Mnemonic.XOR, Mnemonic.SUB) and (is_with_itself or inputs[:1] == inputs[1:]):
        result, source = 0, (("zeroing", mnemonic),)
    elif mnemonic == Mnemonic.SUB and bits == 64 and len(inputs) == 2 and isinstance(inputs[1], int):
        result = terms.add(inputs[0], -inputs[1])
    elif mnemonic == Mnemonic.ADD and bits == 64:
        result = terms.add(*inputs)
    elif is_offset:
        result = terms.add(inputs[0], _STEPS[mnemonic])
    elif len(numbers := [each for each in inputs if isinstance(each, int)]) == instruction.op_count == len(inputs):
        result = result if (number := folding.result(mnemonic, bits, numbers)) is None else number
    for flag in _locations(writes & x86.FLAGS):
        is_whole = kills >> flag & 1
        machine.assign(
            flag, ("flag of", source, flag) if is_whole else machine.applied(flag, [source, machine.value(flag)])
        )
    if writes & x86.REGISTERS:
        _write(instruction, machine, result)


def _source_widths(instruction: Instruction) -> list[int]:
    """Only a sign extension has one that its inputs do not tell."""
    return [x86.operand_bits(instruction, 1)] if instruction.mnemonic in (Mnemonic.MOVSX, Mnemonic.MOVSXD) else []


def _action(instruction: Instruction, machine: Machine) -> None:
    """The other side may have the same values in other registers."""
    if x86.KIND[instruction.code] is Kind.NOP:
        return
    shape, _, fields, (reads, writes, kills) = operands_of(instruction)
    address = _address(instruction, machine) if has_address(instruction) else None
    inputs = [machine.operand(location) for location in _locations(reads)]
    inputs += [terms.low(machine.operand(each.register), each.bits) for each in fields if each.role is not Role.RESULT]
    is_anywhere = address is None or instruction.is_stack_instruction or instruction.mnemonic in x86.BIT_TESTS
    size = 0 if is_anywhere else MemorySizeExt.size(instruction.memory_size)
    result = machine.observed(shape, inputs, address, size, _writes_memory(instruction))
    for location in _locations(writes):
        kept = [] if kills >> location & 1 else [machine.operand(location)]
        machine.assign(location, machine.applied(("output", location), [result, *kept]))
    for field in fields:
        if field.role is not Role.SOURCE:
            machine.assign(field.register, machine.applied("output", [result]))
