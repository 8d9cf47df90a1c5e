"""What integer instructions give for constants. All numbers are unsigned."""

from collections.abc import Callable, Sequence

from iced_x86 import Mnemonic

from hotfold.binary.arch.terms import as_signed

COMPARISONS = (Mnemonic.CMP, Mnemonic.TEST)
_RESULTS: dict[int, Callable[..., int]] = {
    Mnemonic.ADD: lambda bits, left, right: left + right,
    Mnemonic.SUB: lambda bits, left, right: left - right,
    Mnemonic.AND: lambda bits, left, right: left & right,
    Mnemonic.OR: lambda bits, left, right: left | right,
    Mnemonic.XOR: lambda bits, left, right: left ^ right,
    Mnemonic.INC: lambda bits, value: value + 1,
    Mnemonic.DEC: lambda bits, value: value - 1,
    Mnemonic.NEG: lambda bits, value: -value,
    Mnemonic.NOT: lambda bits, value: ~value,
    Mnemonic.SHL: lambda bits, value, count: value << count % bits,
    Mnemonic.SHR: lambda bits, value, count: value >> count % bits,
    Mnemonic.SAR: lambda bits, value, count: as_signed(value, bits) >> count % bits,
}


def result(mnemonic: int, bits: int, inputs: Sequence[int]) -> int | None:
    """Only for results that replace a whole register."""
    return _RESULTS[mnemonic](bits, *inputs) % (1 << bits) if mnemonic in _RESULTS and bits >= 32 else None


def holds(condition: int, mnemonic: int, bits: int, left: int, right: int) -> bool:
    """After one of the `COMPARISONS`."""
    is_compare, sign_bit = mnemonic == Mnemonic.CMP, 1 << bits - 1
    value = (left - right if is_compare else left & right) % (1 << bits)
    carry, zero, sign = is_compare and left < right, value == 0, value >= sign_bit
    overflow = is_compare and (left ^ right) & (left ^ value) >= sign_bit
    parity = (value & 0xFF).bit_count() % 2 == 0
    return _condition(condition, overflow, carry, zero, sign, parity)


def flags_say(flags: int, condition: int) -> bool:
    """`flags` are the bits of the CPU's register."""
    return _condition(condition, *[bool(flags >> bit & 1) for bit in (11, 0, 6, 7, 2)])


def _condition(condition: int, overflow: bool, carry: bool, zero: bool, sign: bool, parity: bool) -> bool:
    outcomes = overflow, carry, zero, carry or zero, sign, parity, sign != overflow, zero or sign != overflow
    return outcomes[condition >> 1] != bool(condition & 1)
