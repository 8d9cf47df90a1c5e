"""What a target tells about one instruction.

A register is given by its number. A set of registers and flags is a mask, with bit `number` for each register.
"""

from collections.abc import Hashable
from enum import IntEnum, auto
from typing import Any, NamedTuple, Protocol

NO_REGISTER = -1
MEMORY, IMAGE_ADDRESS = -2, -3
"""In a `Move`: the word that is accessed, and the address that a fixup names."""


class Instruction(Protocol):
    """The part of a decoded instruction that is the same for every target. The names are those of iced."""

    ip: int
    next_ip: int
    len: int
    memory_displacement: int
    """For an operand that is relative to the program counter, the address that it names."""

    @property
    def code(self) -> int:
        """Its form, by which the target's tables are indexed."""

    @property
    def near_branch_target(self) -> int:
        """0 unless it is a direct call or jump."""

    @property
    def is_ip_rel_memory_operand(self) -> bool: ...


Decoded = Any
"""An `Instruction` that goes back to the target that decoded it."""


class Effects(NamedTuple):
    reads: int
    writes: int  # What may change.
    kills: int  # What certainly gets a whole new value.


class FlagUse(IntEnum):
    IGNORES = 0  # So does whatever may leave a flag as it was.
    READS = auto()
    ENDS = auto()  # It overwrites them all, or is a transfer that by convention carries none.


class Role(IntEnum):
    """What a register is to an instruction."""

    SOURCE = auto()
    RESULT = auto()  # Its old value plays no part.
    UPDATED = auto()  # It is read, and then written.
    BASE = auto()  # Of an address, like the next. The displacement can make up for a number that is added to it.
    INDEX = auto()


class Field(NamedTuple):
    """A register that an instruction names, and where it could name any other."""

    register: int
    role: Role
    bits: int
    """How many of its low bits are read."""


class Access(NamedTuple):
    """Of memory. Unless it is indexed, its address is `displacement` plus what `base` holds before the instruction."""

    base: int
    displacement: int
    size: int
    is_indexed: bool = False
    is_written: bool = False


class Move(NamedTuple):
    """The destination becomes the low `bits` of the source plus `offset`."""

    destination: int  # A register, or `MEMORY`.
    source: int  # Likewise; or `NO_REGISTER` for zero, or `IMAGE_ADDRESS`.
    offset: int = 0
    bits: int = 64


class Operation(NamedTuple):
    """Of a call or a return, only its own effects on registers: not those of the code that it leads to."""

    reads: int
    writes: int
    kills: int
    fields: tuple[Field, ...] = ()
    """At most one is written."""
    fixed: Effects = Effects(0, 0, 0)
    """Those on registers that are no fields."""
    shape: Hashable = None
    """It is the same for instructions that differ only in their fields."""
    access: Access | None = None
    is_pure: bool = False
    """Whether it only computes integer registers and flags from others."""
    result_bits: int = 64
    """The field that it writes is zero above them."""
    move: Move | None = None
    """All that it does, besides `stack_move` and writing flags."""
    stack_move: Move | None = None
    """What it does to the stack pointer, if that is known. A call counts together with its return."""
    is_delicate: bool = False
    """Whether it must stay in its place and frame as it is, like the load of a stack protector's value."""


class Thunk(NamedTuple):
    """A return or an indirect jump that cannot be steered by the CPU's guesses: a call over a trap, which catches the
    guess; an instruction that drops or replaces the call's return address; and a return."""

    start: int
    target: int  # Of the call.
    end: int
    instead_of: bytes  # The return or the jump.


class Dispatch(NamedTuple):
    """A jump through a table. Instructions are given by their index in a listing."""

    load: int
    add: int  # The load again if entries are whole addresses.
    jump: int
    base: int
    selector: int  # The register that holds the index.
    displacement: int
    loaded: int  # The register that receives the entry: none if the jump or the addition reads the table itself.
    anchor: int  # The register that entries are relative to: none if they are whole addresses.
    destination: int  # The register that the jump reads.
    width: int = 8  # Of an entry.

    @property
    def is_relative(self) -> bool:
        return self.anchor != NO_REGISTER
