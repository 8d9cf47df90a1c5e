"""What a register or stack slot is known to hold.

A location is a register's number, or that of a word in the red zone. They share one mask with the flags.
"""

from functools import lru_cache
from typing import NamedTuple

from hotfold.binary.arch.terms import as_signed

WORD_BYTES = 8
FIRST_SLOT, SLOTS = 24, 16
LOCATIONS = FIRST_SLOT + SLOTS
_MAX_OFFSET = 1 << 30  # So that the difference of two fits an instruction.

NUMBER, STACK, IMAGE, UNDEFINED, FIRST_SYMBOL = range(5)
"""Bases. `STACK` is the stack pointer where the region starts. Each symbol stands for a value that is not known."""


class Value(NamedTuple):
    """The low `bits` of `base` plus `offset`."""

    base: int
    offset: int = 0
    bits: int = 64

    @property
    def is_constant(self) -> bool:
        """Whether it can be made from nothing."""
        return self.base < UNDEFINED

    @property
    def is_in_red_zone(self) -> bool:
        return self.base == STACK and self.offset < 0

    def moved(self, offset: int, bits: int) -> "Value | None":
        """The low `bits` of this plus `offset`, if a `Value` can say that."""
        total = self.offset + offset
        if self.base == NUMBER:
            return Value(NUMBER, as_signed(total % (1 << bits)))
        if not offset and bits >= self.bits:
            return self
        if self.base == IMAGE or (self.base == STACK and bits < 64) or (offset and self.bits < 64):
            return None
        return None if (total and bits < 32) or abs(total) >= _MAX_OFFSET else Value(self.base, total, bits)

    def supplies(self, other: "Value") -> bool:
        """Whether one instruction makes `other` from this."""
        if self.base != other.base or self.base < FIRST_SYMBOL or self.bits < other.bits:
            return self == other
        return self.offset == other.offset or (self.bits == 64 and other.bits >= 32)

    def reads_as(self, other: "Value", bits: int) -> bool:
        return self[:2] == other[:2] and min(self.bits, bits) == min(other.bits, bits)


NOTHING = Value(UNDEFINED)
"""That of a slot that was not written, or of a register that holds nothing of use."""
Values = list[Value]
"""By location."""


def slot_at(offset: int) -> int:
    """The location that holds the byte at this negative offset from `STACK`."""
    return FIRST_SLOT + ~offset // WORD_BYTES


def offset_of(slot: int) -> int:
    return (FIRST_SLOT - 1 - slot) * WORD_BYTES


def slots_between(low: int, high: int) -> int:
    """The mask of those that overlap these offsets."""
    low, high = max(low, -SLOTS * WORD_BYTES), min(high, 0)
    return (2 << slot_at(low)) - (1 << slot_at(high - 1)) if low < high else 0


def slots_in_use(values: Values) -> int:
    return sum(1 << slot for slot in range(FIRST_SLOT, LOCATIONS) if values[slot] is not NOTHING)


@lru_cache(maxsize=1 << 14)
def locations_in(mask: int) -> tuple[int, ...]:
    return tuple(location for location in range(mask.bit_length()) if mask >> location & 1)
