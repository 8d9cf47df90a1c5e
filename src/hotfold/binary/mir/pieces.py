"""A piece is a run of old instructions, or one new one.

It carries its origin, unwind state and exception handler, from which the emitter derives all tables.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from hotfold.binary.arch.fixups import Fixup, Snippet
from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.formats.unwind.cfi import UNDESCRIBED, State, with_deeper_stack
from hotfold.binary.formats.unwind.exceptions import Handler


class Moved(NamedTuple):
    """A stale register's value is the low `bits` of another, which may be `NO_REGISTER`, plus `offset`."""

    register: int
    holder: int
    offset: int
    bits: int


class View(NamedTuple):
    """What a debugger finds of one frame's registers."""

    stale: int
    moved: tuple[Moved, ...] = ()
    frame: tuple[int, int] | None = None
    """If it is not built: its address above the stack pointer, and how many bytes below that hold what they did."""


@dataclass(slots=True, eq=False)
class Piece:
    """Never changed once made, so copies of a block share their pieces. One without data marks a place."""

    origin: int
    data: bytes
    state: State
    handler: Handler | None
    kind: Kind = Kind.PLAIN
    """A piece of any other kind is one instruction."""
    fixup: Fixup | None = None
    """It lies in the last instruction."""
    instructions: int = 1
    is_added: bool = False
    """Whether the bytes stand for the instruction at `origin`, rather than being a copy of what is there."""
    inlined_at: tuple[int, ...] = ()
    """The calls that it was inlined at, the outermost first."""
    stale: int = 0
    """The registers that do not hold what they did at `origin`, which a debugger must not show."""
    absorbed: tuple[int, ...] = ()
    """The old instructions that were dropped just before it. Their breakpoints stop here."""
    views: tuple[View, ...] = ()
    """Only in a region: for the function's own frame, and then for each that was inlined."""
    state_in_call: State | None = None
    """For a call: the unwind state that holds while the callee runs, if that is another."""
    depth: int = 0
    """How far added code has lowered the stack pointer, where there is no unwind state to say so."""

    @property
    def is_in_region(self) -> bool:
        return bool(self.views)

    def standing_for(self, data: bytes, fixup: Fixup | None = None, kind: Kind = Kind.PLAIN) -> "Piece":
        """A new instruction in this one's place, or before it."""
        place = self.inlined_at, self.stale, (), self.views
        return Piece(self.origin, data, self.state, self.handler, kind, fixup, 1, True, *place)

    def in_state(self, state: State) -> "Piece":
        return replace(self, state=state)


def added(snippets: Iterable[Snippet], place: Piece, last_kind: Kind = Kind.PLAIN) -> list[Piece]:
    """New instructions, with the origin, unwind state and handler of `place`."""
    pieces = []
    for data, fixup, depth in snippets:
        pieces.append(piece := place.standing_for(data, fixup))
        if depth:
            piece.state = with_deeper_stack(place.state, depth)
            piece.depth = depth if place.state is UNDESCRIBED else 0
    if last_kind:
        pieces[-1].kind = last_kind
    return pieces


def single_instructions(piece: Piece, isa: InstructionSet) -> list[Piece]:
    if piece.instructions == 1:
        return [piece]
    singles = []
    for each in isa.decode(piece.data):
        single = piece.standing_for(piece.data[each.ip : each.next_ip])
        single.origin, single.is_added = piece.origin + each.ip, False
        singles.append(single)
    if piece.fixup:
        singles[-1].fixup = piece.fixup._replace(offset=piece.fixup.offset - (singles[-1].origin - piece.origin))
    return singles
