"""How the new code's registers may differ from the old code's at one point of the walk."""

from typing import NamedTuple

from iced_x86 import Code, Instruction, Mnemonic, Register

from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.instructions import BITS, NUMBER, register_operand
from hotfold.binary.arch.x86.reader import CodeReader
from hotfold.binary.verify.failure import Mismatch

_WORD = (1 << 64) - 1
_MAX_DEAD_STEPS = 10_000


class Value(NamedTuple):
    """A number, an address in the image, or the low bits of a register."""

    number: int
    is_address: bool = False
    copied_bits: int = 0  # If not 0, `number` names a register.


class Registers(NamedTuple):
    stale: int = 0
    """The registers and flags that may differ."""
    values: tuple[tuple[int, Value], ...] = ()
    """What the old code has in some registers."""

    def value(self, register: int) -> Value | None:
        return next((value for number, value in self.values if number == register), None)

    def knowing(self, register: int, value: Value, stale: int) -> "Registers":
        return Registers(self.stale | stale, (*self._forgetting(1 << register), (register, value)))

    def after(self, instruction: Instruction, ignored_reads: int = 0) -> "Registers":
        """Both sides ran the instruction."""
        reads, writes, kills = x86.effects(instruction)
        if reads & self.stale & ~ignored_reads:
            raise Mismatch(f"`{instruction}` reads a register or flag that has another value than before")
        stale = self.stale & ~kills
        return Registers(stale, self._forgetting(writes)) if stale else SAME

    def _forgetting(self, written: int) -> tuple[tuple[int, Value], ...]:
        return tuple(
            (register, value)
            for register, value in self.values
            if not written >> register & 1 and not (value.copied_bits and written >> value.number & 1)
        )


SAME = Registers()


def number(value: int) -> Value:
    return Value(value & _WORD)


def loaded_value(instruction: Instruction) -> tuple[int, Value] | None:
    """The register that a plain move sets, and to what."""
    target, source = register_operand(instruction, 0), register_operand(instruction, 1)
    if BITS.get(target, 0) < 32:
        return None
    if instruction.code == Code.LEA_R64_M and instruction.memory_base == Register.RIP:
        return NUMBER[target], Value(instruction.memory_displacement, is_address=True)
    if instruction.mnemonic == Mnemonic.XOR and source == target:
        return NUMBER[target], Value(0)
    if instruction.mnemonic != Mnemonic.MOV:
        return None
    if source:
        return NUMBER[target], Value(NUMBER[source], copied_bits=BITS[source])
    constant = x86.immediate_operand(instruction)
    return None if constant is None else (NUMBER[target], Value(constant))


def is_substitute(old: Instruction, new: Instruction, registers: Registers) -> int:
    """If `new` is `old` with the value of its second operand put in: that operand's bit. Else 0."""
    arithmetic = (Mnemonic.MOV, Mnemonic.ADD, Mnemonic.SUB, Mnemonic.AND, Mnemonic.OR, Mnemonic.XOR, Mnemonic.CMP)
    target, source = register_operand(old, 0), register_operand(old, 1)
    if old.mnemonic not in arithmetic or new.mnemonic != old.mnemonic or not target or not source:
        return 0
    value, bits = registers.value(NUMBER[source]), BITS[source]
    if value is None or value.is_address or register_operand(new, 0) != target or NUMBER[target] == NUMBER[source]:
        return 0
    if value.copied_bits:
        replacement = register_operand(new, 1)
        is_same = (
            NUMBER.get(replacement) == value.number
            and bits <= value.copied_bits
            and not registers.stale >> value.number & 1
        )
    else:
        is_same = x86.immediate_operand(new) == value.number % (1 << bits)
    return 1 << NUMBER[source] if is_same else 0


def outcome(test: Instruction, branch: Instruction, registers: Registers) -> bool | None:
    """Whether the branch is taken after this `cmp` or `test`, if the old code's values settle it."""
    first = register_operand(test, 0)
    value = registers.value(NUMBER[first]) if first else None
    if value is None or value.is_address or value.copied_bits or test.mnemonic not in (Mnemonic.CMP, Mnemonic.TEST):
        return None
    modulus = 1 << BITS[first]
    left = value.number % modulus
    right = left if register_operand(test, 1) == first else x86.immediate_operand(test)
    if right is None:
        return None
    is_compare = test.mnemonic == Mnemonic.CMP
    result = (left - right if is_compare else left & right) % modulus
    carry, zero, sign = is_compare and left < right, result == 0, result >= modulus // 2
    overflow = is_compare and (left ^ right) & (left ^ result) >= modulus // 2
    parity = (result & 0xFF).bit_count() % 2 == 0
    conditions = (overflow, carry, zero, carry or zero, sign, parity, sign != overflow, zero or sign != overflow)
    condition = x86.condition_of(branch)
    return conditions[condition >> 1] != bool(condition & 1)


def check_dead(code: CodeReader, address: int, stale: int) -> set[int]:
    """The old code from `address` on overwrites all of `stale` before it reads any. Flags do not outlive a function.

    Returns the indirect jumps that stale flags reach.
    """
    pending, seen, jumps = [(address, stale)], set(), set()
    while pending:
        address, stale = place = pending.pop()
        if not stale or place in seen:
            continue
        seen.add(place)
        instruction = code.at(address)
        kind, effects = x86.KIND[instruction.code], x86.effects(instruction)
        is_barrier = kind not in (x86.PLAIN, x86.NOP, x86.BRANCH, x86.JUMP)
        if effects.reads & stale or (is_barrier and stale & x86.REGISTERS) or len(seen) > _MAX_DEAD_STEPS:
            raise Mismatch("the old code goes on with a register or flag that has another value than before")
        if kind == x86.INDIRECT_JUMP:
            jumps.add(address)
        if kind in (x86.BRANCH, x86.JUMP):
            pending.append((instruction.near_branch_target, stale))
        if not is_barrier and kind != x86.JUMP:
            pending.append((instruction.next_ip, stale & ~effects.kills))
    return jumps
