"""What a worker hands back for one function."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from hotfold.binary.formats.address_map import Claim, TableClaim
from hotfold.binary.formats.unwind.eh_frame import Personality
from hotfold.binary.mir.fragments import Section
from hotfold.binary.mir.resumes import Resume

# A fixup row: the field's chunk and offset, the target's kind, the target, an addend, and what to subtract.
FIXUP_COLUMNS = 6
FROM_FIELD_END, FROM_ZERO = -1, -2
"""What to subtract, other than the address of a chunk."""

Place = tuple[int, int]
"""A chunk's number, and an offset in it."""


class Annotation(NamedTuple):
    start: int
    end: int
    value: int


class Inlined(NamedTuple):
    start: int
    end: int
    calls: tuple[int, ...]


@dataclass(slots=True)
class Chunk:
    section: Section
    data: bytes
    align: int = 1
    unwind: bytes | None = None
    """The call-frame instructions of a chunk of code, if its original has any."""
    exception_table: int | None = None
    origins: "array[int]" = field(default_factory=lambda: array("I"))
    """Rows of the address map, with offsets for new addresses."""
    inlined: list[Inlined] = field(default_factory=list)
    """Code from another function, with the addresses of the calls that it replaces."""
    stale: list[Annotation] = field(default_factory=list)
    """Code in which some registers do not hold what they did, with their mask."""
    absorbed: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """For some offsets, the old instructions that were dropped there."""


@dataclass(slots=True)
class Unit:
    address: int
    name: str
    chunks: list[Chunk]
    fixups: "array[int]"
    entries: dict[int, Place]
    patches: dict[int, Place]
    table_claims: list[TableClaim]
    personality: Personality | None
    stats: Counter[str]
    unreliable_registers: int
    counters: int = 0
    resumes: dict[Resume, Place] = field(default_factory=dict)
    resumed: list[Resume] = field(default_factory=list)
    """Those of other units that its fixups name."""
    claims: dict[Place, Claim] = field(default_factory=dict)
