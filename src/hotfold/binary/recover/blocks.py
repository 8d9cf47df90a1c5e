"""Build a function's graph."""

import zlib
from itertools import pairwise

import numpy as np

from hotfold.binary.arch import fixups
from hotfold.binary.arch.fixups import Fixup
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.binary.mir import cfg
from hotfold.binary.mir.cfg import Block, Declined, Function, Piece, Table, TableJump
from hotfold.binary.program import Part, Program
from hotfold.binary.recover.body import Body
from hotfold.binary.recover.labels import check_unmarked
from hotfold.binary.recover.patches import PatchPlanner
from hotfold.binary.recover.tables import Resolved, TableFinder
from hotfold.profile.shapes import FunctionShape

_PIECE_KINDS = {
    x86.CALL: cfg.CALL,
    x86.INDIRECT_CALL: cfg.INDIRECT_CALL,
    x86.SYSTEM_CALL: cfg.SYSTEM_CALL,
    x86.RETURN: cfg.RETURN,
    x86.INDIRECT_JUMP: cfg.INDIRECT_JUMP,
}
# Jumps and padding depend on where the code lies, so they are no part of a block's shape.
_SHAPE_BYTE = bytes(
    0 if kind in (x86.NOP, x86.BRANCH, x86.JUMP) else 1 + code % 251 for code, kind in enumerate(x86.KIND)
)


class Recovery:
    """Raises `Declined` unless the function can be moved."""

    def __init__(self, program: Program, part: Part) -> None:
        try:
            self._body = body = Body(program, part)
            self._tables = TableFinder(body)
            self._tables.discover()
        except UnwindError as error:
            raise Declined(f"its unwind or exception table is not understood ({error})") from error
        self._program, self._listing = program, body.listing
        planner = PatchPlanner(body, self._tables)
        patches = planner.plan()
        while not self._tables.confirm({0, *patches.values()}):
            patches = planner.plan()
        check_unmarked(body, self._tables)
        if body.keeps_parts and planner.has_labels:
            raise Declined("its runtime may tell exception tables apart, and some of its old code would still run")
        self._outside: dict[int, Block] = {}
        self._table_blocks: dict[tuple[object, ...], Block] = {}
        self._spans: dict[Block, tuple[int, int]] = {}
        pads = {pad: self._listing.index_at[pad] for pad in sorted(body.pads)}
        self._blocks = self._cut({*patches.values(), *pads.values()})
        for block in self._blocks.values():
            self._connect(block)
        self.function = Function(
            address=part.start,
            name=program.name_of(part.start),
            blocks=list(self._blocks.values()),
            tables=list(self._table_blocks.values()),
            entry=self._blocks[0],
            pads={pad: self._blocks[index] for pad, index in pads.items()},
            patches={address: self._blocks[index] for address, index in patches.items()},
            personality=body.personality,
            actions=body.actions,
            parts=[(start, end) for start, end, _ in body.parts],
            has_labels=planner.has_labels,
            keeps_parts=body.keeps_parts,
            closed=frozenset(self._listing.addresses[index] for index in self._tables.crossed & self._blocks.keys()),
        )
        self.function.drop_unreachable()
        _check_returns_to_callers(self.function, program)

    def shape(self) -> FunctionShape:
        codes = bytes(map(_SHAPE_BYTE.__getitem__, self._listing.codes))
        rows = [
            (block.origin, block.site, zlib.crc32(codes[slice(*self._spans[block])].replace(b"\0", b"")))
            for block in self.function.blocks
        ]
        return FunctionShape(self._program.names.get(self.function.address, ""), np.array(rows, np.uint32))

    def without_live_flags(self) -> set[int]:
        """The starts of blocks at which the flags are plainly dead. It spares most searches for that."""
        listing, dead = self._listing, set[int]()
        callees = {listing.instructions[index].near_branch_target for index in listing.special}
        flags, has_jump = self._program.observers.flags, x86.INDIRECT_JUMP in listing.kinds
        if not all(flags.are_conventional_in(part, callees, has_jump) for part in self._body.parts):
            return dead
        uses = bytes(map(x86.FLAG_USE.__getitem__, listing.codes))
        for block in reversed(self.function.blocks):
            start, end = self._spans[block]
            is_dead_after = all(each.origin in dead for each in block.successors)
            if _ends_flags(uses[start:end], is_dead_after):
                dead.add(block.origin)
        return dead

    def _cut(self, entries: set[int]) -> dict[int, Block]:
        """Blocks with their pieces, by the index of their first instruction."""
        body, listing = self._body, self._listing
        instructions, addresses, kinds = listing.instructions, listing.addresses, listing.kinds
        states, handlers, relative = body.states, body.handlers, set(listing.relative)
        leaders = {*entries, *listing.range_starts, *(call + 1 for call in self._tables.no_return)}
        leaders.update([index for index in listing.arrivals if index >= 0])
        leaders.update([index + 1 for index in listing.special if kinds[index] >= x86.BRANCH])
        leaders.add(len(kinds))
        # A piece has one state, one handler, and at most one fixup, which is in its last instruction.
        cuts = {*leaders, *listing.special, *states, *handlers}
        cuts.update([index + 1 for index in (*listing.special, *relative)])
        for table in self._tables.resolved.values():
            cuts.update((table.dispatch.load, table.dispatch.load + 1))
        if cuts & listing.inseparable:
            raise Declined("its instructions overlap")
        ranges = dict(zip(listing.range_starts, zip(body.parts, body.data, strict=True), strict=True))
        blocks: dict[int, Block] = {}
        state, handler = states[0], handlers[0]
        block, leader, part, data = Block(0, cfg.GOTO, state), 0, *ranges[0]
        for first, following in pairwise(sorted(cuts)):
            state, handler = states.get(first, state), handlers.get(first, handler)
            start, last = addresses[first], following - 1
            if first in leaders:
                blocks[first] = block = Block(start, cfg.GOTO, state)
                leader = first
                part, data = ranges.get(first) or (part, data)
            kind = kinds[last]
            if kind != x86.BRANCH and kind != x86.JUMP and (kind != x86.NOP or self._is_wanted_nop(last)):
                instruction = instructions[last]
                code = data[start - part.start : instruction.next_ip - part.start]
                piece = Piece(start, code, state, handler, _PIECE_KINDS.get(kind, cfg.RUN), None, following - first)
                if kind == x86.CALL:
                    piece.fixup = Fixup(len(code) - 4, fixups.CODE, instruction.near_branch_target)
                elif last in relative:
                    after = x86.bytes_after_displacement(instruction, code)
                    piece.fixup = Fixup(len(code) - after - 4, fixups.OLD, instruction.memory_displacement, -after)
                block.pieces.append(piece)
            if following in leaders:
                block.state, block.handler, block.site = state, handler, addresses[last]
                self._spans[block] = leader, following
        return blocks

    def _is_wanted_nop(self, index: int) -> bool:
        """Padding is dropped. A lone byte may instead be a probe, or stand for a line of source."""
        listing = self._listing
        is_lone_byte = listing.instructions[index].len == 1 and listing.kinds[index - 1] != x86.NOP
        return is_lone_byte or listing.addresses[index] in self._program.probes

    def _connect(self, block: Block) -> None:
        listing = self._listing
        following = self._spans[block][1]
        last = following - 1
        kind, instruction = listing.kinds[last], listing.instructions[last]
        runs_on = following in self._blocks and listing.follows(following) and last not in self._tables.no_return
        after = self._blocks[following] if runs_on else None
        if kind == x86.BRANCH:
            block.exit, block.condition, block.jump_bytes = cfg.BRANCH, x86.condition_of(instruction), instruction.len
            block.successors = [self._at(instruction.near_branch_target), after or self._old(instruction.next_ip)]
        elif kind == x86.JUMP:
            block.jump_bytes = instruction.len
            block.successors = [self._at(instruction.near_branch_target)]
        elif last in self._tables.resolved:
            self._connect_table(block, self._tables.resolved[last])
        elif kind in (x86.RETURN, x86.INDIRECT_JUMP):
            block.exit = cfg.END
        elif after:
            block.state, block.handler = (
                self._body.states.get(following, block.state),
                self._body.handlers.get(following, block.handler),
            )
            block.successors = [after]
        else:
            block.successors = [self._old(instruction.next_ip)]
        block.counts = [0] * len(block.successors)

    def _at(self, address: int) -> Block:
        index = self._listing.index_at.get(address)
        return self._blocks[index] if index in self._blocks else self._old(address)

    def _old(self, address: int) -> Block:
        if address not in self._outside:
            self._outside[address] = Block(address, cfg.OUTSIDE, cfi.ENTRY, site=address)
        return self._outside[address]

    def _connect_table(self, block: Block, found: Resolved) -> None:
        dispatch = found.dispatch
        load = self._listing.addresses[dispatch.load]
        block.exit = cfg.DISPATCH
        block.jump = TableJump(
            load,
            dispatch.base,
            found.base_value,
            dispatch.selector,
            dispatch.loaded,
            dispatch.destination,
            found.is_bounded,
        )
        scratch = dispatch.selector if dispatch.loaded < 0 else dispatch.loaded
        key = found.address, found.anchor, len(found.targets), scratch, dispatch.destination, block.state
        if key not in self._table_blocks:
            positions = {target: position for position, target in enumerate(dict.fromkeys(filter(None, found.targets)))}
            table = Table(
                found.address,
                found.anchor,
                list(found.targets),
                [positions.get(target or 0, -1) for target in found.targets],
            )
            successors = [self._at(target) for target in positions]
            self._table_blocks[key] = Block(
                found.address,
                cfg.TABLE,
                block.state,
                block.handler,
                [],
                successors,
                [0] * len(successors),
                block.site,
                jump=block.jump,
                table=table,
            )
        block.successors = [self._table_blocks[key]]


def _ends_flags(uses: bytes, is_dead_after: bool) -> bool:
    """Whether the flags are dead before a run of instructions with these `FLAG_USE` values."""
    first = uses.lstrip(b"\0")
    return first[0] == x86.ENDS_FLAGS if first else is_dead_after


def _check_returns_to_callers(function: Function, program: Program) -> None:
    """`call; ret` before any frame exists is how split stacks grow: the callee returns past the `ret`.

    The stack is misaligned there, so a compiler does that otherwise only for a callee that it can see.
    """
    for block in function.blocks:
        if len(block.pieces) > 1 and block.pieces[-1].kind == cfg.RETURN:
            call = block.pieces[-2]
            is_import = call.kind == cfg.CALL and call.fixup and program.import_slot(call.fixup.target)
            has_no_frame = call.state is cfi.ENTRY or call.state is cfi.UNDESCRIBED
            if has_no_frame and (is_import or call.kind == cfg.INDIRECT_CALL):
                raise Declined("it calls code that may return past the next instruction, as for split stacks")


def recover(program: Program, part: Part) -> Function:
    return Recovery(program, part).function
