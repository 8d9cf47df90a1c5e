"""Add counters to a function.

Every edge is known afterwards. One edge of a block without calls needs no counter, since it takes whatever entered and
did not leave by the other. A block with a call may be left never or twice, so all its edges are counted.
"""

from array import array
from collections import Counter
from enum import Enum, auto

from hotfold.binary.arch.fixups import Refers, Snippet
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.mir.cfg import Block, Exit, Function, Node, Table
from hotfold.binary.mir.pieces import Piece, added
from hotfold.binary.program import Program
from hotfold.profile.counters import CALL_SITE
from hotfold.profile.counts import CALLED, RESUMED

_CALLS = (Kind.CALL, Kind.INDIRECT_CALL, Kind.SYSTEM_CALL)


class Increments(Enum):
    LOCKED = auto()  # Loses no count.
    BY_PROCESS = auto()  # Forked children have counters of their own, under a lock. Only threads lose counts.
    PLAIN = auto()  # Forked children lose some too, but the copy takes a third less time to make.


class EdgeCounters:
    def __init__(self, function: Function, program: Program, increments: Increments, dead_flags: set[int]) -> None:
        """`dead_flags` are some of the addresses at which no flag is live."""
        self._function, self._program = function, program
        self._isa, self._runtime = program.isa, program.target.counters
        self._exact, self._has_two_counters = increments is Increments.LOCKED, increments is Increments.BY_PROCESS
        self.counted, self.derived = array("I"), array("I")
        """Flat rows of a `CounterPlan`, with this function's blocks numbered from 1."""
        self._shared: dict[Piece, Piece] = {}
        """For each increment, the one that a forked child runs instead."""
        self._live_flags = dict.fromkeys(dead_flags, False)

    def add(self) -> None:
        function = self._function
        with_calls = {block for block in function.blocks for piece in block.pieces if piece.kind in _CALLS}
        self._free_edges = self._choose_free_edges(with_calls)
        self._numbers = {block: number for number, block in enumerate(self._free_edges, 1)}
        in_degree = Counter[Node]([successor for block in function.blocks for successor in block.successors])
        in_degree.update([*function.roots(), *(case for table in function.tables for case in table.successors * 2)])
        self._has_one_predecessor = {block for block in function.blocks if in_degree[block] == 1}
        blocks = []
        for block in function.blocks:
            if block in with_calls or block.exit is Exit.LEAVE:
                self._watch_calls(block)
            blocks += [block, *self._count_edges(block)]
        for table in function.tables:
            blocks += self._count_edges(table)
        function.blocks = blocks
        self._count_entries()
        if self._has_two_counters:
            self._divert_children()

    def _choose_free_edges(self, with_calls: set[Block]) -> dict[Node, int]:
        """Only edges that lead forwards, so that the counts can be worked out in order."""
        free, passed = dict[Node, int](), set[Node]()
        for block in self._function.blocks:
            passed.add(block)
            if block.ends_in_jumps and block not in with_calls:
                for position, successor in enumerate(block.successors):
                    if successor not in passed:
                        free[block] = position
                        break
        return free

    def _counter(self, source: int, leaves: int, target: Node, place: Piece) -> list[Piece]:
        number = len(self.counted) // 4
        row = source, target.origin, leaves, self._numbers.get(target, 0)
        self.counted.extend(row * 2 if self._has_two_counters else row)
        increment, are_flags_live = (
            self._runtime.count(number, is_locked=self._exact),
            self._are_flags_live(target.origin),
        )
        steps = [self._runtime.test_first_process(), increment] if self._has_two_counters else [increment]
        pieces = added(self._runtime.keeping_flags(steps) if are_flags_live else steps, place)
        if self._has_two_counters:
            own = next(piece for piece in pieces if piece.fixup == increment.fixup) if are_flags_live else pieces[-1]
            data, fixup, _ = self._runtime.count(number + 1, is_locked=True)
            self._shared[own] = own.standing_for(data, fixup)
        return pieces

    def _divert_children(self) -> None:
        """A forked child's increments lie after the function, so that the first process takes no jump for them."""
        blocks, diverted = [], []
        for block in self._function.blocks:
            tails: list[Block] = []
            for position in reversed([index for index, piece in enumerate(block.pieces) if piece in self._shared]):
                rest = block.split_after(position)
                increment = block.pieces.pop()
                own = rest.lead_in([increment], 0, increment)
                shared = rest.lead_in([self._shared[increment]], 0, increment)
                block.branch(self._isa.EQUAL, shared, 0, own, 0)
                tails[:0] = own, rest
                diverted.append(shared)
            blocks += [block, *tails]
        self._function.blocks = blocks + diverted

    def _are_flags_live(self, address: int) -> bool:
        if address not in self._live_flags:
            self._live_flags[address] = self._program.is_live(address, self._isa.FLAGS)
        return self._live_flags[address]

    def _count_edges(self, block: Block | Table) -> list[Block]:
        """Returns the stubs that hold the counters."""
        if isinstance(block, Block) and block.exit is Exit.DISPATCH:
            return []
        stubs, free, number = [], self._free_edges.get(block), self._numbers.get(block, 0)
        for position, successor in enumerate(block.successors):
            if position == free:
                self.derived.extend((block.site, successor.origin, 0, self._numbers.get(successor, 0)))
            elif isinstance(block, Block) and block.exit is Exit.GOTO:
                block.pieces += self._counter(block.site, number, successor, block.end)
            elif isinstance(successor, Block) and successor in self._has_one_predecessor:
                successor.pieces[:0] = self._counter(block.site, number, successor, successor.start)
            else:
                stubs.append(successor.lead_in(self._counter(block.site, number, successor, block.end), 0, block.end))
                block.successors[position] = stubs[-1]
        return stubs

    def _watch_calls(self, block: Block) -> None:
        """Record where indirect calls go."""
        pieces: list[Piece] = []
        for piece in block.pieces:
            if not piece.kind:
                pieces.append(piece)
                continue
            is_tail_call = (
                piece.kind == Kind.INDIRECT_JUMP and block.exit is Exit.LEAVE and not self._function.entries.has_labels
            )
            name = self._imported_name(piece)
            if (
                (piece.kind == Kind.INDIRECT_CALL or is_tail_call)
                and not name
                and not self._are_flags_live(piece.origin)
            ):
                number = len(self.counted) // 4
                self.counted.extend((piece.origin, CALL_SITE, 0, 0))
                pieces += added(
                    self._runtime.record_target(Snippet(piece.data, piece.fixup), number, is_tail_call, self._exact),
                    piece,
                )
            pieces.append(piece)
        block.pieces = pieces

    def _imported_name(self, piece: Piece) -> str:
        if piece.fixup is None:
            return ""
        if piece.fixup.kind == Refers.CODE:
            return self._program.callee_name(piece.fixup.target)
        return self._program.import_name(piece.fixup.target)

    def _count_entries(self) -> None:
        function, body = self._function, self._function.entry
        function.entry = body.lead_in(self._counter(CALLED, 0, body, body.start), 0, body.start)
        first, last = [function.entry], []
        resumed = {
            block: block.lead_in(self._counter(RESUMED, 0, block, block.start), 0, block.start)
            for block in dict.fromkeys((*function.exceptions.pads.values(), *function.entries.patches.values()))
            if block in function.exceptions.pads.values() or not self._is_entry(block)
        }
        function.exceptions.pads = {address: resumed[block] for address, block in function.exceptions.pads.items()}
        for address, block in function.entries.patches.items():
            target = function.entry if self._is_entry(block) else resumed[block]
            if not self._are_flags_live(address):
                slow = target.lead_in(added(self._runtime.call_attach(), block.start), 0, block.start)
                target = target.lead_in(added([self._runtime.test_attached()], block.start), 0, block.start)
                target.branch(self._isa.NOT_EQUAL, slow, 0, target.successors[0], 0)
                last.append(slow)
                (first if self._is_entry(block) else last).insert(0, target)
            function.entries.patches[address] = target
        function.blocks = [*first, *function.blocks, *resumed.values(), *last]

    def _is_entry(self, block: Block) -> bool:
        address = self._function.address
        return (
            block.origin == address
            or self._program.file.read(address, block.origin - address) == self._isa.LANDING_MARK
        )
