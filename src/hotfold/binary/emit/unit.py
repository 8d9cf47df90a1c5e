"""What a worker hands back for one function."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from typing import TypeVar

from hotfold.binary.formats.address_map import Claim, TableClaim
from hotfold.binary.formats.unwind.eh_frame import Personality
from hotfold.binary.mir.fragments import Section
from hotfold.binary.mir.pieces import Piece, View
from hotfold.binary.mir.resumes import Resume

# A fixup row: the field's chunk and offset, the target's kind, the target, an addend, and what to subtract.
FIXUP_COLUMNS = 6
FROM_FIELD_END, FROM_ZERO = -1, -2
"""What to subtract, other than the address of a chunk."""

Place = tuple[int, int]
"""A chunk's number, and an offset in it."""


Value = TypeVar("Value")
Spans = list[tuple[int, int, Value]]


@dataclass(slots=True)
class DebugNotes:
    """By offset, the fields of the same names of a chunk's pieces."""

    inlined_at: Spans[tuple[int, ...]] = field(default_factory=list)
    stale: Spans[int] = field(default_factory=list)
    views: Spans[tuple[View, ...]] = field(default_factory=list)
    absorbed: dict[int, tuple[int, ...]] = field(default_factory=dict)
    depths: dict[int, int] = field(default_factory=dict)

    def add(self, offset: int, piece: Piece) -> None:
        end = offset + len(piece.data)
        _extend(self.inlined_at, offset, end, piece.inlined_at)
        _extend(self.stale, offset, end, piece.stale)
        _extend(self.views, offset, end, piece.views)
        if piece.absorbed:
            self.absorbed[offset] = piece.absorbed
        if piece.depth:
            self.depths[offset] = piece.depth


def _extend(spans: Spans[Value], start: int, end: int, value: Value) -> None:
    if value:
        spans.append((spans.pop()[0] if spans and spans[-1][1:] == (start, value) else start, end, value))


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
    notes: DebugNotes = field(default_factory=DebugNotes)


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
