"""What a target tells about one instruction.

A register is given by its number. A set of registers and flags is a mask, with bit `number` for each register.
"""

from enum import IntEnum, auto
from typing import Any, NamedTuple, Protocol

NO_REGISTER = -1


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


class Move(NamedTuple):
    """Of a constant or a register into a register."""

    register: int
    bits: int
    constant: int | None
    source: int  # A register, unless there is a constant.
    sets: int  # The register, and any flags that this encoding changes.

    @property
    def source_mask(self) -> int:
        return 1 << self.source if self.constant is None else 0

    @property
    def mask(self) -> int:
        return self.sets | self.source_mask


class Slot(NamedTuple):
    """Memory at a fixed distance from the stack pointer, as it was before the instruction."""

    offset: int
    size: int
    is_written: bool


class Operation(NamedTuple):
    """Of a call or a return, only its own effects on registers: not those of the code that it leads to."""

    reads: int
    writes: int
    kills: int
    stack_change: int | None = 0
    """What it adds to the stack pointer, if that is known. A call counts together with its return."""
    slot: Slot | None = None
    exposes_stack: bool = False
    """Whether it uses the stack pointer for more than `slot` and `stack_change`."""
    move: Move | None = None
    saves: int = NO_REGISTER
    """The register that it pushes."""
    restores: int = NO_REGISTER
    """The register that it pops."""
    only_moves_stack: bool = False
    """Whether it does nothing but `stack_change`, and perhaps write flags."""


class Dispatch(NamedTuple):
    """A jump through a table. Instructions are given by their index in a listing."""

    load: int
    add: int  # The load again if entries are whole addresses.
    jump: int
    base: int
    selector: int  # The register that holds the index.
    displacement: int
    loaded: int  # The register that receives the entry: none if the jump reads the table itself.
    anchor: int  # The register that entries are relative to: none if they are whole addresses.
    destination: int  # The register that the jump reads.

    @property
    def is_relative(self) -> bool:
        return self.anchor != NO_REGISTER
