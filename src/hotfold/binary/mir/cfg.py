"""One function as a graph. Counting and every pass edit only this.

Direct jumps are no pieces: the emitter makes them from the edges.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple

from hotfold.binary.arch.fixups import Snippet
from hotfold.binary.arch.operations import NO_REGISTER, Operation
from hotfold.binary.arch.target import Target
from hotfold.binary.formats.address_map import Claim
from hotfold.binary.formats.unwind.eh_frame import Personality
from hotfold.binary.formats.unwind.exceptions import Actions
from hotfold.binary.mir.fragments import HOT, Fragment
from hotfold.binary.mir.pieces import Piece, single_instructions
from hotfold.binary.mir.resumes import Inlining, Resume


class Declined(Exception):
    """A function cannot be shown safe to move. The message says why."""


class Exit(Enum):
    """How a block ends."""

    GOTO = auto()
    BRANCH = auto()  # To the first successor if its condition holds, else to the second.
    LEAVE = auto()  # Its last piece returns, or jumps where we cannot tell.
    DISPATCH = auto()  # Its last piece jumps through the table that is its one successor.


class TableAccess(NamedTuple):
    """How a block reads its table."""

    load: int  # The address of the instruction that reads the entry.
    base: int  # Like the other registers, it may be `NO_REGISTER`.
    base_value: int
    selector: int  # The register that holds the index.
    loaded: int
    destination: int
    is_bounded: bool  # Whether the index is known to lie inside the table.


class Instruction(NamedTuple):
    piece: Piece
    operation: Operation


@dataclass(slots=True, eq=False)
class Node:
    origin: int
    successors: list["Node"]
    counts: list[int]
    """For each successor."""
    count: int

    @property
    def site(self) -> int:
        """The old address that names its edges in a profile."""
        return self.origin

    @property
    def instructions(self) -> int:
        return 0

    @property
    def falls_through(self) -> bool:
        return isinstance(self, Block) and self.exit is Exit.GOTO and not self.jump_bytes

    @property
    def is_dead_end(self) -> bool:
        """Whether it would run off the end of its function, after a call that does not return."""
        return self.falls_through and not isinstance(self.successors[0], Block)

    def edges(self) -> Iterator[tuple["Node", int]]:
        return zip(self.successors, self.counts, strict=True)

    def lead_in(self, pieces: list[Piece], count: int, place: Piece) -> "Block":
        """A new block at `place` that runs `pieces`, and then comes here."""
        fragment = self.fragment if isinstance(self, Block) else HOT
        return Block(place.origin, [self], [count], count, pieces, place, fragment=fragment)


class External(Node):
    """An old address outside the function, such as another function's."""

    __slots__ = ()

    def __init__(self, address: int, count: int = 0) -> None:
        super().__init__(address, [], [], count)


@dataclass(slots=True, eq=False)
class Table(Node):
    """A jump table, at `origin`. Several blocks may share it."""

    end: Piece
    """Like `access`, that of the first block to use it."""
    access: TableAccess
    anchor: int | None
    """What its entries are relative to, unless they are whole addresses."""
    targets: list[int | None]
    """The old address for each index. None for a word that can be no address."""
    entries: list[int]
    """For each index, a position among the successors, or -1."""
    number: int = 0
    """By which fixups name its copy."""
    new_anchor: int | None = None
    """What the entries of its copy are relative to."""

    @property
    def site(self) -> int:
        return self.end.origin

    @property
    def is_added_as_read(self) -> bool:
        """Whether one instruction reads an entry and adds it to the anchor, as in the large code model."""
        return self.anchor is not None and self.access.loaded == NO_REGISTER

    @property
    def new_width(self) -> int:
        """Of the entries of its copy."""
        return 8 if self.new_anchor is None or self.is_added_as_read else 4


@dataclass(slots=True, eq=False)
class Block(Node):
    pieces: list[Piece]
    end: Piece
    """The place of its last old instruction, where the emitter puts its jumps. Its data is not used."""
    exit: Exit = Exit.GOTO
    condition: int = 0
    jump_bytes: int = 0
    """The size of the old direct jump that ended it, if one did."""
    access: TableAccess | None = None
    fragment: Fragment = HOT
    align: int = 1
    claim: Claim | None = None
    """How its state corresponds to the old code's, if it is an entry or a join of a region."""
    is_resume: bool = False
    """Then it must go on to the entry that it has, which is where the verifier expects it."""

    @property
    def site(self) -> int:
        return self.end.origin

    @property
    def size(self) -> int:
        """Without its jumps."""
        size = 0
        for piece in self.pieces:  # Most blocks have one or two, for which `sum` takes three times as long.
            size += len(piece.data)
        return size

    @property
    def instructions(self) -> int:
        return sum([piece.instructions for piece in self.pieces]) + bool(self.jump_bytes)

    @property
    def ends_in_jumps(self) -> bool:
        """Whether the emitter makes them from its edges."""
        return self.exit in _DIRECT_EXITS

    @property
    def start(self) -> Piece:
        return self.pieces[0] if self.pieces else self.end

    def copy(self) -> "Block":
        copy = Block(*_BLOCK_FIELDS(self))  # `dataclasses.replace` takes five times as long.
        copy.pieces, copy.successors, copy.counts = [*self.pieces], [*self.successors], [*self.counts]
        return copy

    def go_to(self, successor: Node, count: int = 0) -> "Block":
        self.exit, self.successors, self.counts = Exit.GOTO, [successor], [count]
        return self

    def branch(self, condition: int, taken: Node, taken_count: int, other: Node, other_count: int) -> None:
        self.exit, self.condition = Exit.BRANCH, condition
        self.successors, self.counts = [taken, other], [taken_count, other_count]

    def split_before(self, position: int) -> "Block":
        """Keep the pieces before `position`. Returns a new block with the rest, which this one runs into."""
        return self._split(position, self.pieces[position])

    def split_after(self, position: int) -> "Block":
        """For a call, which leaves the unwind state as it was."""
        call = self.pieces[position]
        rest = self._split(position + 1, call)
        rest.origin = rest.origin if call.is_added else call.origin + len(call.data)
        return rest

    def _split(self, position: int, place: Piece) -> "Block":
        rest = self.copy()
        del rest.pieces[:position], self.pieces[position:]
        rest.origin = rest.start.origin
        self.end, self.access, self.jump_bytes = place, None, 0
        self.go_to(rest, self.count)
        return rest


_BLOCK_FIELDS = attrgetter(*(each.name for each in fields(Block)))
_DIRECT_EXITS = (Exit.GOTO, Exit.BRANCH)


@dataclass(eq=False)
class Exceptions:
    personality: Personality | None = None
    actions: Actions = field(default_factory=Actions)
    pads: dict[int, Block] = field(default_factory=dict)
    """By their old addresses, which handlers name."""
    keeps_parts: bool = False
    """Whether the runtime may tell exception tables apart by address, so that each part must stay one fragment."""
    trampolines: dict[tuple[Fragment, int], Block] = field(default_factory=dict)
    """By the calling fragment and the landing pad."""


@dataclass(eq=False)
class Entries:
    """Where control may come in other than by an exception, each by its old address."""

    patches: dict[int, Block] = field(default_factory=dict)
    """The old code gets a jump there."""
    late_calls: dict[int, Block] = field(default_factory=dict)
    """Callers that inlined the start of the function go on there."""
    resumes: dict[Resume, Block] = field(default_factory=dict)
    """The stubs that they call for that."""
    forbidden: frozenset[int] = frozenset()
    """No further one may lie there: what is known of a jump table depends on the paths to it."""
    has_labels: bool = False
    """Whether an indirect jump that we could not follow may stay inside the function."""
    detours: dict[int, float] = field(default_factory=dict)
    """For a patch: about how many old instructions run between such a jump and it."""


@dataclass(eq=False)
class Function:
    target: Target
    address: int
    name: str
    blocks: list[Block]
    """In the order in which they will be emitted."""
    entry: Block
    """Where moved callers go."""
    tables: list[Table] = field(default_factory=list)
    parts: list[range] = field(default_factory=list)
    """Its old code."""
    entries: Entries = field(default_factory=Entries)
    exceptions: Exceptions = field(default_factory=Exceptions)
    dispatching: set[int] = field(default_factory=set)
    """The old addresses at which a jump through a table starts or ends, once it has been lowered."""
    unreliable_registers: int = 0
    """Those that may not hold what they did where nothing reads them, which a debugger must not show."""
    traps_after_transfers: bool = False
    """Whether a trap follows each return and indirect jump, which keeps the CPU from running on past them."""
    reason_to_stay: str | None = None
    """Why it may only be counted: the verifier could not prove a copy."""
    align: int = 1
    stats: Counter[str] = field(default_factory=Counter)
    inlined: dict[int, Inlining] = field(default_factory=dict)
    """By the callee's address."""
    resumed: dict[Resume, int] = field(default_factory=dict)
    """The stubs that it calls, with the numbers by which fixups name them."""

    @property
    def nodes(self) -> list[Node]:
        return [*self.blocks, *self.tables]

    def graph(self) -> tuple[list[Node], list[list[int]]]:
        """Its nodes and the places that it leaves to, and their successors by position."""
        own = self.nodes
        nodes = list(dict.fromkeys([*own, *(successor for node in own for successor in node.successors)]))
        number = {node: index for index, node in enumerate(nodes)}
        return nodes, [[number[successor] for successor in node.successors] for node in nodes]

    def roots(self) -> list[Block]:
        entries, pads = self.entries, self.exceptions.pads
        return [
            self.entry,
            *entries.patches.values(),
            *pads.values(),
            *entries.late_calls.values(),
            *entries.resumes.values(),
        ]

    def call_to(self, resume: Resume) -> Snippet:
        return self.target.snippets.call_resume(self.resumed.setdefault(resume, len(self.resumed)))

    def insert_after(self, block: Block, rest: Block) -> None:
        self.blocks.insert(self.blocks.index(block) + 1, rest)

    def past_landing_mark(self) -> Block:
        """The block at which its work starts."""
        entry = self.entry
        if not entry.pieces or not entry.pieces[0].data.startswith(self.target.isa.LANDING_MARK):
            return entry
        if len(self.instructions(entry)) > 1:
            self.insert_after(entry, entry.split_before(1))
        following = entry.successors[0] if entry.exit is Exit.GOTO else None
        return following if isinstance(following, Block) else entry

    def redirect_callers(self, start: Block, block: Block) -> None:
        """From `start`, which is `past_landing_mark`. Jumps within the function still lead there."""
        patches = self.entries.patches
        patches |= {address: block for address, each in patches.items() if each is start}
        if start is self.entry:
            self.entry, self.blocks = block, [block, *(each for each in self.blocks if each is not block)]
        else:
            self.entry.successors = [block]

    def instructions(self, block: Block) -> list[Instruction]:
        """Takes the block apart for good, so that positions in the result are those of its pieces.

        Code that no pass looks at stays in long pieces, which cost far less.
        """
        isa, describe = self.target.isa, self.target.data_flow.describe
        block.pieces = [single for piece in block.pieces for single in single_instructions(piece, isa)]
        return [Instruction(piece, describe(piece.data)) for piece in block.pieces]

    def dissolve(self) -> None:
        """Cut its loops, so that it is freed at once. The cycle collector takes much longer."""
        for node in self.nodes:
            node.successors.clear()

    def drop_unreachable(self) -> None:
        reached = reachable(self.roots())
        self.blocks = [block for block in self.blocks if block in reached]
        self.tables = [table for table in self.tables if table in reached]


def reachable(roots: Iterable[Node]) -> set[Node]:
    seen = set(roots)
    pending = list(seen)
    while pending:
        for successor in pending.pop().successors:
            if successor not in seen:
                seen.add(successor)
                pending.append(successor)
    return seen
