"""Four-byte fields whose values only the linker can tell."""

from typing import NamedTuple

# What a fixup's target is.
OLD = 0  # An address in the old image.
CODE = 1  # An old address of code: its copy if there is one, else itself.
POINTER = 2  # An old address of a function: the value that pointers to it will have.
CHUNK = 3  # One of this function's own chunks, by number.
COUNTER = 4  # One of this function's counters, by number.
COUNTER_NUMBER = 5  # Likewise, but the value is its number among all counters.
DATA = 6  # An offset in the counting runtime's memory.
TABLE = 7  # One of this function's jump tables, by number. The emitter turns it into a CHUNK.


class Fixup(NamedTuple):
    offset: int
    kind: int
    target: int
    addend: int = 0
    relative: bool = True
    """Whether the field holds a distance from its own end, rather than an address."""
