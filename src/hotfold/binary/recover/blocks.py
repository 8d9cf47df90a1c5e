"""Build a function's graph."""

from dataclasses import dataclass
from itertools import pairwise

from hotfold.binary.arch.fixups import Fixup, Refers
from hotfold.binary.arch.kinds import DIRECT_JUMPS, ENDS_BLOCK, Kind
from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.binary.mir.cfg import (
    Block,
    Declined,
    Entries,
    Exceptions,
    Exit,
    External,
    Function,
    Node,
    Table,
    TableAccess,
)
from hotfold.binary.mir.pieces import Piece
from hotfold.binary.program import Part, Program
from hotfold.binary.recover.body import Body, decode_body
from hotfold.binary.recover.labels import check_unmarked
from hotfold.binary.recover.patches import PatchPlanner
from hotfold.binary.recover.tables import Resolved, TableFinder

_JUMPS_THROUGH_THUNK = "it jumps to its own labels through a thunk against speculation"
_OWN_PIECES = frozenset((Kind.CALL, Kind.INDIRECT_CALL, Kind.SYSTEM_CALL, Kind.RETURN, Kind.INDIRECT_JUMP, Kind.THUNK))
_PIECE_KINDS = tuple(kind if kind in _OWN_PIECES else Kind.PLAIN for kind in Kind)


@dataclass(frozen=True)
class Recovered:
    function: Function
    body: Body
    spans: dict[Block, range]
    """The indices of each block's instructions in the listing."""


def recover(program: Program, part: Part) -> Function:
    return recover_with_listing(program, part).function


def recover_with_listing(program: Program, part: Part) -> Recovered:
    """Raises `Declined` unless the function can at least be counted."""
    try:
        body = decode_body(program, part)
        tables = TableFinder(body)
        tables.discover()
    except UnwindError as error:
        raise Declined(f"its unwind or exception table is not understood ({error})") from error
    planner = PatchPlanner(body, tables)
    patches = planner.plan()
    while not tables.confirm({0, *patches.values()}):
        patches = planner.plan()
    check_unmarked(body, tables)
    if body.keeps_parts and planner.has_labels:
        raise Declined("its runtime may tell exception tables apart, and some of its old code would still run")
    if tables.through_thunks and program.observers.flags.reach_labels(part.start):
        raise Declined(_JUMPS_THROUGH_THUNK)
    recovered = _GraphBuilder(body, tables).build(patches, planner.has_labels)
    recovered.function.entries.detours = planner.detours(patches)
    _check_returns_to_callers(recovered.function, program)
    return recovered


class _GraphBuilder:
    def __init__(self, body: Body, tables: TableFinder) -> None:
        self._body, self._tables, self._program, self._listing = body, tables, body.program, body.listing
        self._blocks: dict[int, Block] = {}
        """By the index of their first instruction."""
        self._spans: dict[Block, range] = {}
        self._externals: dict[int, External] = {}
        self._table_nodes: dict[tuple[object, ...], Table] = {}

    def build(self, patches: dict[int, int], has_labels: bool) -> Recovered:
        body, listing, blocks, address = self._body, self._listing, self._blocks, self._body.parts[0].start
        pads = {pad: listing.index_at[pad] for pad in sorted(body.pads)}
        self._cut({*patches.values(), *pads.values()})
        for block in blocks.values():
            self._connect(block)
        forbidden = frozenset(listing.addresses[index] for index in self._tables.crossed & blocks.keys())
        function = Function(
            self._program.target,
            address,
            self._program.name_of(address),
            list(blocks.values()),
            blocks[0],
            list(self._table_nodes.values()),
            [range(part.start, part.end) for part in body.parts],
            Entries(
                {each: blocks[index] for each, index in patches.items()}, forbidden=forbidden, has_labels=has_labels
            ),
            Exceptions(
                body.personality, body.actions, {pad: blocks[index] for pad, index in pads.items()}, body.keeps_parts
            ),
        )
        function.traps_after_transfers = Kind.TRAP in listing.kinds and self._has_trap_after_transfer()
        function.reason_to_stay = _JUMPS_THROUGH_THUNK if self._tables.through_thunks else None
        function.drop_unreachable()
        return Recovered(function, body, self._spans)

    def _has_trap_after_transfer(self) -> bool:
        listing, program = self._listing, self._program
        return any(
            listing.kinds[index] == Kind.TRAP
            and index not in listing.arrivals
            and listing.kinds[index - 1] in (Kind.RETURN, Kind.INDIRECT_JUMP)
            and program.file.read(listing.addresses[index], 1) == program.isa.TRAP_BYTE
            for index in listing.special
        )

    def _cut(self, entries: set[int]) -> None:
        """Make the blocks, with their pieces."""
        body, listing = self._body, self._listing
        instructions, addresses, kinds = listing.instructions, listing.addresses, listing.kinds
        states, handlers, relative = body.states, body.handlers, set(listing.relative)
        leaders = {*entries, *listing.range_starts, *listing.thunks, *(call + 1 for call in self._tables.no_return)}
        leaders.update([index for index in listing.arrivals if index >= 0])
        leaders.update([index + 1 for index in listing.special if kinds[index] in ENDS_BLOCK])
        leaders.add(len(kinds))
        # A piece has one state, one handler, and at most one fixup, which is in its last instruction.
        cuts = {*leaders, *listing.special, *states, *handlers}
        cuts.update([index + 1 for index in (*listing.special, *relative)])
        for table in self._tables.resolved.values():
            cuts.update((table.dispatch.load, table.dispatch.load + 1))
        if cuts & listing.inseparable or (listing.thunks and any(map(listing.is_inside_thunk, leaders))):
            raise Declined("its instructions overlap")
        ranges = dict(zip(listing.range_starts, zip(body.parts, body.data, strict=True), strict=True))
        pieces: list[Piece] = []
        state, handler = states[0], handlers[0]
        leader, part, data = 0, *ranges[0]
        for first, following in pairwise(sorted(cuts)):
            state, handler = states.get(first, state), handlers.get(first, handler)
            start, last = addresses[first], following - 1
            if first in leaders:
                leader, pieces = first, []
                part, data = ranges.get(first) or (part, data)
            kind = kinds[last]
            if not kind or (kind not in DIRECT_JUMPS and (kind != Kind.NOP or self._is_wanted_nop(last))):
                instruction = instructions[last]
                end = addresses[following] if kind == Kind.THUNK else instruction.next_ip
                code = data[start - part.start : end - part.start]
                piece = Piece(start, code, state, handler, _PIECE_KINDS[kind], None, following - first)
                if kind and kind == Kind.CALL:
                    piece.fixup = Fixup(len(code) - 4, Refers.CODE, instruction.near_branch_target)
                elif last in relative:
                    after = self._program.isa.bytes_after_displacement(instruction, code)
                    piece.fixup = Fixup(len(code) - after - 4, Refers.OLD, instruction.memory_displacement, -after)
                pieces.append(piece)
            if following in leaders:
                block = Block(addresses[leader], [], [], 0, pieces, Piece(addresses[last], b"", state, handler))
                self._blocks[leader], self._spans[block] = block, range(leader, following)

    def _is_wanted_nop(self, index: int) -> bool:
        """Padding is dropped. A lone byte may instead be a probe, or stand for a line of source."""
        listing = self._listing
        is_lone_byte = listing.instructions[index].len == 1 and listing.kinds[index - 1] != Kind.NOP
        return is_lone_byte or listing.addresses[index] in self._program.probes

    def _connect(self, block: Block) -> None:
        listing = self._listing
        following = self._spans[block].stop
        last = following - 1
        kind, instruction = listing.kinds[last], listing.instructions[last]
        runs_on = following in self._blocks and listing.follows(following) and last not in self._tables.no_return
        after = self._blocks[following] if runs_on else None
        if kind == Kind.BRANCH:
            block.exit, block.condition, block.jump_bytes = (
                Exit.BRANCH,
                self._program.isa.condition_of(instruction),
                instruction.len,
            )
            block.successors = [self._at(instruction.near_branch_target), after or self._old(instruction.next_ip)]
        elif kind == Kind.JUMP:
            block.jump_bytes = instruction.len
            block.successors = [self._at(instruction.near_branch_target)]
        elif last in self._tables.resolved:
            self._connect_table(block, self._tables.resolved[last])
        elif kind in (Kind.RETURN, Kind.INDIRECT_JUMP):
            block.exit = Exit.LEAVE
        elif after:
            block.end.state = self._body.states.get(following, block.end.state)
            block.end.handler = self._body.handlers.get(following, block.end.handler)
            block.successors = [after]
        else:
            block.successors = [self._old(instruction.next_ip)]
        block.counts = [0] * len(block.successors)

    def _at(self, address: int) -> Node:
        index = self._listing.index_at.get(address)
        return self._blocks[index] if index in self._blocks else self._old(address)

    def _old(self, address: int) -> External:
        if address not in self._externals:
            self._externals[address] = External(address)
        return self._externals[address]

    def _connect_table(self, block: Block, found: Resolved) -> None:
        dispatch = found.dispatch
        load = self._listing.addresses[dispatch.load]
        block.exit = Exit.DISPATCH
        block.access = TableAccess(
            load,
            dispatch.base,
            found.base_value,
            dispatch.selector,
            dispatch.loaded,
            dispatch.destination,
            found.is_bounded,
        )
        changed = dispatch.selector if dispatch.destination < 0 else None, dispatch.loaded, dispatch.destination
        key = found.address, found.anchor, len(found.targets), dispatch.width, changed, block.end.state
        if key not in self._table_nodes:
            positions = {target: position for position, target in enumerate(dict.fromkeys(filter(None, found.targets)))}
            successors, counts = [self._at(target) for target in positions], [0] * len(positions)
            entries = [positions.get(target or 0, -1) for target in found.targets]
            self._table_nodes[key] = Table(
                found.address,
                successors,
                counts,
                0,
                block.end,
                block.access,
                found.anchor,
                list(found.targets),
                entries,
            )
        block.successors = [self._table_nodes[key]]


def _check_returns_to_callers(function: Function, program: Program) -> None:
    """`call; ret` with more code after it is how split stacks grow: the callee returns past the `ret`.

    The stack is misaligned there, so a compiler does that otherwise only for a callee that it can see.
    """
    ends = {part.stop for part in function.parts}
    for block in function.blocks:
        if len(block.pieces) > 1 and (last := block.pieces[-1]).kind == Kind.RETURN:
            call = block.pieces[-2]
            is_import = call.kind == Kind.CALL and call.fixup and program.import_slot(call.fixup.target)
            if (is_import or call.kind == Kind.INDIRECT_CALL) and last.origin + len(last.data) not in ends:
                raise Declined("it calls code that may return past the next instruction, as for split stacks")
