"""What a target finds out about how a program uses the addresses of its own code."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import NamedTuple, Protocol

from hotfold.binary.arch.operations import Decoded, Instruction
from hotfold.binary.arch.reader import CodeReader
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.relocations import Relocations
from hotfold.binary.formats.unwind.eh_frame import Frame
from hotfold.support.sorted_addresses import Addresses

WIDEST_ACCESS = 512


class Part(NamedTuple):
    """A range of code: a function, or a part that the compiler split off one."""

    start: int
    end: int
    frame: Frame | None


class IndexedCode(Protocol):
    """What a target may ask about the file that it searches."""

    file: ElfFile
    reader: CodeReader
    relocations: Relocations
    never_returns: Callable[[int], bool]
    import_name: Callable[[int], str]
    import_slot: Callable[[int], int | None]

    @property
    def offset_tables(self) -> list[int]: ...
    @property
    def segment_end(self) -> int: ...
    @property
    def references(self) -> "CrossReferences": ...
    def part_at(self, address: int) -> Part | None: ...
    def may_return_from(self, call: Instruction) -> bool: ...
    def finds_offset_table(self, taker: Instruction) -> bool: ...


class CrossReferences(Protocol):
    """Who refers to which code."""

    called: Addresses
    jumped_to: Addresses
    taken: Addresses

    def ranges(self) -> list[tuple[int, int]]: ...
    def branches_to(self, start: int, end: int) -> Iterator[tuple[int, Instruction]]: ...
    def plain_forms(self, address: int) -> Mapping[int, Decoded]: ...
    def distant_operand(self, instruction: Decoded) -> int: ...
    def is_entered_within(self, start: int, end: int) -> bool: ...
    def is_read_within(self, start: int, end: int) -> bool: ...
    def is_addressed_within(self, start: int, end: int) -> bool: ...
    def possibly_read_from(self, starts: Addresses) -> Addresses: ...
    def wide_constants(self) -> Addresses: ...


class Use(Flag):
    NONE = 0
    SCANNED = auto()  # Memory is accessed at an unknown distance from it.
    MEASURED = auto()  # It takes part in a subtraction, or is tested for order.
    LOWER_BOUND = auto()  # It is subtracted from something, or tested for order.
    COMPARED = auto()  # It is tested for equality.
    JUMPED_PAST = auto()  # Control goes to it plus an offset.
    HANDED_OUT = auto()  # It is an argument of a function in another file.
    RETURNED = auto()
    EXPOSED = auto()  # Memory is written through it, or it is stored or masked, so that other code may write there.
    UNSEEN = auto()  # An instruction that the decoder does not know may use it, in any way.


AS_BOUND = Use.SCANNED | Use.MEASURED | Use.COMPARED | Use.UNSEEN


class Place(NamedTuple):
    """A register or, with a displacement, the stack slot that it addresses."""

    register: int
    displacement: int | None = None


Offset = int | None


@dataclass(slots=True)
class Uses:
    kinds: Use = Use.NONE
    accessed: set[tuple[int, int]] = field(default_factory=set)
    """The offset and size of each access to memory at a known distance."""
    bounding_calls: set[int] = field(default_factory=set)
    """The calls in which it serves `AS_BOUND`; 0 stands for the code that holds it."""
    returned_in: set[int] = field(default_factory=set)
    """The registers that hold it at a return."""
    stored_at: set[int] = field(default_factory=set)
    """The variables that get it."""
    loads: set[tuple[int, int]] = field(default_factory=set)
    """For the address of a table: the offset of each word that is read from its first row, and the instruction."""

    @property
    def reach_bytes(self) -> bool:
        """Whether code is read, written or entered at some distance from the address."""
        return bool(self.kinds & (Use.SCANNED | Use.JUMPED_PAST | Use.UNSEEN) or self.accessed)

    @property
    def are_telling(self) -> bool:
        """Whether the address serves as more than a function to call."""
        return self.reach_bytes or bool(self.kinds & AS_BOUND)

    def add(self, kinds: Use, call: int = 0) -> None:
        self.kinds |= kinds
        if kinds & AS_BOUND:
            self.bounding_calls.add(call)

    def access(self, offset: Offset, size: int, call: int = 0) -> None:
        if offset is None:
            self.add(Use.SCANNED, call)
        else:
            self.accessed.add((offset, size))


class ValueFlow(Protocol):
    """Follows one address forwards, and notes what the code does with it."""

    def from_place(self, address: int, place: Place) -> Uses: ...
    def from_constant(self, instruction: Decoded) -> Uses: ...
    def from_memory(self, instruction: Decoded) -> Uses: ...
    def from_return_address(self, entry: int) -> Uses: ...
    def reads_interrupted_address(self, handler: int) -> bool: ...


class Mention(NamedTuple):
    """An instruction that names an address of code, or reads a pointer to one."""

    site: int
    target: int
    uses: Uses
    is_certain: bool
    """Otherwise it is a constant of a fixed-address file, which may be just a number."""
    is_stored: bool = False
    """Whether it is read from the program's own data, rather than being a constant or an entry of the GOT."""
    row: int = 0
    """Where the pointer lies, if it is read as one row of a table."""


@dataclass
class Scan:
    mentions: list[Mention] = field(default_factory=list)
    instruction_starts: list[Addresses] = field(default_factory=list)
    return_addresses: list[Addresses] = field(default_factory=list)
    data_operands: list[Addresses] = field(default_factory=list)
    """Two rows: the addresses in the image that operands name, and the instruction that names each."""
    return_address_reads: list[tuple[int, Uses]] = field(default_factory=list)
    """Each instruction that touches its function's return address, and what becomes of that."""
    calls_before_flag_reads: list[tuple[int, int]] = field(default_factory=list)
    """Each call after which flags are read, and its callee or 0."""
    entries_that_read_flags: list[int] = field(default_factory=list)
    given_protecting_number: list[int] = field(default_factory=list)
    """The callees and slots that get the number of a system call that changes permissions; 0 for the kernel itself."""
    system_call_wrappers: list[int] = field(default_factory=list)
    saved_and_written: list[tuple[int, int, int]] = field(default_factory=list)
    accessed: list[Addresses] = field(default_factory=list)
    """The addresses in or just before code that relative operands read or write."""
    unsure_ranges: list[Addresses] = field(default_factory=list)
    """The starts of those in which the decoder may have been out of step."""
