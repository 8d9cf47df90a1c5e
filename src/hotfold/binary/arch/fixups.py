"""New instructions, and the four-byte fields in them whose values only the linker can tell."""

from enum import IntEnum, auto
from typing import NamedTuple


class Refers(IntEnum):
    """What a fixup's target is."""

    OLD = auto()  # An address in the old image.
    CODE = auto()  # An old address of code: its copy if there is one, else itself.
    POINTER = auto()  # An old address of a function: the value that pointers to it will have.
    CHUNK = auto()  # One of this function's own chunks, by number.
    COUNTER = auto()  # One of this function's counters, by number.
    COUNTER_NUMBER = auto()  # Likewise, but the value is its number among all counters.
    DATA = auto()  # An offset in the counting runtime's memory.
    RESUME = auto()  # One of the places at which this function resumes a callee, by number.
    TABLE = auto()  # One of this function's jump tables, by number. The emitter turns it into a CHUNK.


class Fixup(NamedTuple):
    offset: int
    kind: Refers
    target: int
    addend: int = 0
    relative: bool = True
    """Whether the field holds a distance from its own end, rather than an address."""


class Snippet(NamedTuple):
    """One instruction."""

    data: bytes
    fixup: Fixup | None = None
    depth: int = 0
    """How far added code has lowered the stack pointer when it starts."""
