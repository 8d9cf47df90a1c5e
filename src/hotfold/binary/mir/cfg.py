"""One function as blocks of pieces. Counting and every pass edit only this.

A piece is a run of old instructions, or one new one. It carries its origin, unwind state and exception handler, from
which the emitter derives all tables. Direct jumps are no pieces: the emitter makes them from the edges.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import NamedTuple

from hotfold.binary.arch.fixups import Fixup
from hotfold.binary.formats.unwind.cfi import State
from hotfold.binary.formats.unwind.eh_frame import Personality
from hotfold.binary.formats.unwind.exceptions import Actions, Handler

# What a piece is. All but `RUN` are one instruction.
RUN, CALL, INDIRECT_CALL, SYSTEM_CALL, RETURN, INDIRECT_JUMP = range(6)

# How a block ends.
GOTO = 0
BRANCH = 1  # To the first successor if its condition holds, else to the second.
END = 2  # Its last piece leaves the function, or goes where we cannot tell.
DISPATCH = 3  # Its last piece jumps through the table that is its one successor.
TABLE = 4  # Not code: it stands for a jump table, which several blocks may share.
OUTSIDE = 5  # Not code: it stands for an old address, such as another function's.


# Fragments. Strategies that make more of them number on from `COLD`.
HOT, WARM, COLD = range(3)


class Declined(Exception):
    """A function cannot be shown safe to move. The message says why."""


@dataclass(slots=True, eq=False)
class Piece:
    """Never changed once made, so copies of a block share their pieces."""

    origin: int
    data: bytes
    state: State
    handler: Handler | None
    kind: int = RUN
    fixup: Fixup | None = None
    instructions: int = 1
    is_added: bool = False
    """Whether the bytes stand for the instruction at `origin`, rather than being a copy of what is there."""
    inlined_at: int = 0

    def standing_for(self, data: bytes, fixup: Fixup | None = None, kind: int = RUN) -> "Piece":
        """A new instruction in this one's place, or before it."""
        return Piece(self.origin, data, self.state, self.handler, kind, fixup, 1, True, self.inlined_at)


class TableJump(NamedTuple):
    """How a block reads its table. Registers are given by number, and are -1 where there is none."""

    load: int  # The address of the instruction that reads the entry.
    base: int
    base_value: int
    selector: int  # The register that holds the index.
    loaded: int
    destination: int
    is_bounded: bool  # Whether the index is known to lie inside the table.


@dataclass(slots=True, eq=False)
class Table:
    address: int
    anchor: int | None  # What its entries are relative to, unless they are whole addresses.
    targets: list[int | None]  # The old address for each index. None for a word that can be no address.
    entries: list[int]  # For each index, a position among the successors of the table's block.
    number: int = 0  # By which fixups name it.
    new_anchor: int | None = None  # What the entries of its copy are relative to.


@dataclass(slots=True, eq=False)
class Block:
    origin: int
    exit: int
    state: State
    """At its end, where the emitter puts its jumps."""
    handler: Handler | None = None
    pieces: list[Piece] = field(default_factory=list)
    successors: list["Block"] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    """For each successor."""
    site: int = 0
    """The address of its last instruction, which names its edges in a profile."""
    condition: int = 0
    jump_bytes: int = 0
    """The size of the old direct jump that ended it, if one did."""
    count: int = 0
    fragment: int = 0
    align: int = 1
    max_padding: int = 0
    jump: TableJump | None = None
    table: Table | None = None
    inlined_at: int = 0

    @property
    def size(self) -> int:
        """Without its jumps."""
        size = 0
        for piece in self.pieces:  # Most blocks have one or two, for which `sum` takes three times as long.
            size += len(piece.data)
        return size

    @property
    def is_code(self) -> bool:
        return self.exit < TABLE

    @property
    def instructions(self) -> int:
        return sum([piece.instructions for piece in self.pieces]) + bool(self.jump_bytes)

    def copy(self) -> "Block":
        copy = Block(*_BLOCK_FIELDS(self))  # `dataclasses.replace` takes five times as long.
        copy.pieces, copy.successors, copy.counts = [*self.pieces], [*self.successors], [*self.counts]
        return copy

    def go_to(self, successor: "Block", count: int = 0) -> "Block":
        self.exit, self.successors, self.counts = GOTO, [successor], [count]
        return self

    def branch(self, condition: int, taken: "Block", taken_count: int, other: "Block", other_count: int) -> None:
        self.exit, self.condition = BRANCH, condition
        self.successors, self.counts = [taken, other], [taken_count, other_count]

    def split_before(self, position: int) -> "Block":
        """Keep the pieces before `position`. Returns a new block with the rest, which this one runs into."""
        return self._split(position, self.pieces[position])

    def split_after(self, position: int) -> "Block":
        """For a call, which leaves the unwind state as it was."""
        return self._split(position + 1, self.pieces[position])

    def _split(self, position: int, like: Piece) -> "Block":
        rest = self.copy()
        del rest.pieces[:position], self.pieces[position:]
        rest.origin = rest.start().origin
        self.state, self.handler, self.site, self.inlined_at = like.state, like.handler, like.origin, like.inlined_at
        self.jump, self.jump_bytes = None, 0
        self.go_to(rest, self.count)
        return rest

    def start(self) -> Piece:
        """A piece that tells the unwind state and handler with which the block starts."""
        return self.pieces[0] if self.pieces else Piece(self.site, b"", self.state, self.handler)

    def lead_in(self, pieces: list[Piece], count: int = 0, like: Piece | None = None) -> "Block":
        """A new block that runs `pieces` and then goes to this one."""
        like = like or self.start()
        block = Block(like.origin, GOTO, like.state, like.handler, pieces, [self], [count], like.origin)
        block.count, block.fragment, block.inlined_at = count, self.fragment, like.inlined_at
        return block


_BLOCK_FIELDS = attrgetter(*(each.name for each in fields(Block)))


@dataclass(eq=False)
class Function:
    address: int
    name: str
    blocks: list[Block]
    """The code, in the order in which it will be emitted."""
    tables: list[Block]
    entry: Block
    """Where moved callers go."""
    pads: dict[int, Block]
    patches: dict[int, Block]
    """The old addresses that get a jump, and where it goes."""
    personality: Personality | None
    actions: Actions
    parts: list[tuple[int, int]]
    has_labels: bool = False
    """Whether an indirect jump that we could not follow may stay inside the function."""
    keeps_parts: bool = False
    """Whether its runtime may tell exception tables apart by address, so that each part must stay one fragment."""
    closed: frozenset[int] = frozenset()
    """Old addresses where no further entry may lie: what is known of a jump table depends on the way there."""
    side_entries: dict[int, Block] = field(default_factory=dict)
    """Further old addresses at which moved callers may enter."""
    table_jumps: list[tuple[int, int, int, int]] = field(default_factory=list)
    """What the address map tells the verifier about each."""
    trampolines: dict[tuple[int, int], Block] = field(default_factory=dict)
    """By the calling fragment and the landing pad."""
    unreliable_registers: int = 0
    """Those that may not hold what they did where nothing reads them, which a debugger must not show."""
    align: int = 1
    avoids_boundaries: bool = False
    stats: Counter[str] = field(default_factory=Counter)

    def roots(self) -> list[Block]:
        return [self.entry, *self.patches.values(), *self.pads.values(), *self.side_entries.values()]

    def predecessors(self) -> dict[Block, list[Block]]:
        found: dict[Block, list[Block]] = {block: [] for block in self.blocks}
        for block in (*self.blocks, *self.tables):
            for successor in block.successors:
                found.setdefault(successor, []).append(block)
        return found

    def dissolve(self) -> None:
        """Cut its loops, so that it is freed at once. The cycle collector takes much longer."""
        for block in (*self.blocks, *self.tables):
            block.successors.clear()

    def drop_unreachable(self) -> None:
        reached = set(reachable(self.roots()))
        self.blocks = [block for block in self.blocks if block in reached]
        self.tables = [table for table in self.tables if table in reached]


def reachable(roots: list[Block]) -> Iterator[Block]:
    pending = list(dict.fromkeys(roots))
    seen = set(pending)
    while pending:
        block = pending.pop()
        yield block
        for successor in block.successors:
            if successor not in seen:
                seen.add(successor)
                pending.append(successor)
