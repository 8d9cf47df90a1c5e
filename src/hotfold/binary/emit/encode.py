"""Encode a function's fragments, and derive their unwind rows, exception tables and address map from the pieces."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from operator import attrgetter

from hotfold.binary.arch.fixups import Fixup, Refers
from hotfold.binary.emit.relax import Jump, Placement, place_blocks
from hotfold.binary.emit.unit import FROM_FIELD_END, FROM_ZERO, Chunk, DebugNotes, Place, Unit
from hotfold.binary.formats.address_map import ADDED, COPIED, FILLER, KEPT, TableClaim
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.formats.unwind.exceptions import PASS_THROUGH, Handler, Range, encode_table
from hotfold.binary.mir.cfg import Block, External, Function, Node, Table
from hotfold.binary.mir.fragments import HOT, Fragment, Section
from hotfold.binary.mir.pieces import Piece


def emit(function: Function, constants: Sequence[bytes] = (), avoids_boundaries: bool = False) -> Unit:
    """Fixups name `constants` as they would tables."""
    return _Emitter(function, avoids_boundaries).emit(constants)


class _Emitter:
    def __init__(self, function: Function, avoids_boundaries: bool) -> None:
        self._function, self._target, self._pads_hot_branches = function, function.target, avoids_boundaries
        self._trap = function.target.isa.TRAP_BYTE * function.traps_after_transfers
        self._fixups: list[int] = []
        self._places: dict[Node, Place] = {}
        self._chunks: list[Chunk] = []

    def emit(self, constants: Sequence[bytes]) -> Unit:
        function = self._function
        fragments = [list(blocks) for _, blocks in groupby(function.blocks, attrgetter("fragment"))]
        placements = [self._place(blocks) for blocks in fragments]
        for number, placement in enumerate(placements):
            self._places |= {block: (number, offset) for block, offset in placement.offsets.items()}
        numbers = [table.number for table in function.tables] or range(len(constants))
        self._table_chunks = {number: len(fragments) + position for position, number in enumerate(numbers)}
        handlers = [self._encode(placement) for placement in placements]
        for table in function.tables:
            self._add_table(table)
        self._chunks += [Chunk(Section.CONSTANTS, data, 8) for data in constants]
        for number, blocks in enumerate(fragments):
            self._add_exception_table(number, blocks[0].fragment, handlers[number])
        entries = {**function.entries.late_calls, function.address: function.entry}
        return Unit(
            function.address,
            function.name,
            self._chunks,
            array("i", self._fixups),
            {address: self._places[block] for address, block in entries.items()},
            {address: self._places[block] for address, block in function.entries.patches.items()},
            list(dict.fromkeys(_table_claims(function))) if function.tables else [],
            function.exceptions.personality,
            function.stats,
            function.unreliable_registers,
            resumes={resume: self._places[block] for resume, block in function.entries.resumes.items()},
            resumed=list(function.resumed),
            claims={self._start_of_work(block): block.claim for block in function.blocks if block.claim},
        )

    def _start_of_work(self, block: Block) -> Place:
        """Past any padding."""
        (chunk, offset), isa = self._places[block], self._target.isa
        padding = takewhile(lambda piece: piece.data in (isa.nops(len(piece.data)), isa.HOOK_GUARD), block.pieces)
        return chunk, offset + sum(len(piece.data) for piece in padding)

    def _place(self, blocks: list[Block]) -> Placement:
        # In an exception table, offset 0 means "no landing pad".
        starts_with_pad = blocks[0] in (
            *self._function.exceptions.pads.values(),
            *self._function.exceptions.trampolines.values(),
        )
        avoids_boundaries = self._avoids_boundaries(blocks[0].fragment)
        return place_blocks(self._target, blocks, int(starts_with_pad), avoids_boundaries, len(self._trap))

    def _avoids_boundaries(self, fragment: Fragment) -> bool:
        return self._pads_hot_branches and fragment == HOT

    def _encode(self, placement: Placement) -> list[tuple[int, Handler | None]]:
        """Adds a chunk, and returns the offsets at which its handler changes."""
        number = len(self._chunks)
        code, unwind, origins = bytearray(), bytearray(), list[int]()
        handlers: list[tuple[int, Handler | None]] = []
        notes = DebugNotes()
        state, state_offset = cfi.ENTRY, 0
        handler: Handler | int | None = 0
        distance = None  # From new offsets to old addresses, while they run in step.
        for block, jumps in placement.jumps.items():
            pieces, start = block.pieces, placement.offsets[block]
            if jumps:
                pieces = [*pieces, self._jump(block, jumps[0], placement, True)]
                if len(jumps) > 1:
                    pieces.append(self._jump(block, jumps[1], placement, False))
            elif self._trap and not block.ends_in_jumps:
                pieces = [*pieces, pieces[-1].standing_for(self._trap)]
            if start > len(code):
                pieces = [_padding(block, self._target.isa.nops(start - len(code))), *pieces]
            for piece in pieces:
                offset = len(code)
                if piece.state is not state:
                    if piece.state is not cfi.UNDESCRIBED:
                        unwind += cfi.advance(offset - state_offset) + cfi.transition(state, piece.state)
                    state, state_offset = piece.state, offset
                if piece.handler is not handler and piece.handler != handler:
                    handler = piece.handler
                    handlers.append((offset, handler))
                if piece.is_added:
                    if distance is not None or not origins or origins[-2] != piece.origin:
                        origins.extend((offset, piece.origin, ADDED if piece.origin else FILLER))
                    distance = None
                elif piece.origin - offset != distance or bool(piece.views) != (origins[-1] == KEPT):
                    distance = piece.origin - offset
                    origins.extend((offset, piece.origin, KEPT if piece.views else COPIED))
                if piece.fixup:
                    self._add_fixup(number, offset, piece.fixup)
                code += piece.data
                if piece.state_in_call and piece.state_in_call is not state:
                    # An unwinder looks up a caller by the last byte of its call, and an interrupted one by the first.
                    unwind += cfi.advance(offset + 1 - state_offset) + cfi.transition(state, piece.state_in_call)
                    state, state_offset = piece.state_in_call, offset + 1
                if piece.stale or piece.views or piece.depth:
                    notes.add(offset, piece)
        fragment = next(iter(placement.jumps)).fragment
        align = max(self._function.align if fragment == HOT else 1, *(block.align for block in placement.jumps))
        align = max(align, self._target.padding.BOUNDARY_BYTES) if self._avoids_boundaries(fragment) else align
        rows = None if state is cfi.UNDESCRIBED else bytes(unwind)
        self._chunks.append(Chunk(fragment.section, bytes(code), align, rows, None, array("I", origins), notes))
        return handlers

    def _jump(self, block: Block, jump: Jump, placement: Placement, is_first: bool) -> Piece:
        snippets = self._target.snippets
        data, fixup = snippets.jump(jump.condition, jump.size == snippets.SHORT_JUMP_BYTES), None
        if (target := placement.offsets.get(jump.target)) is not None:
            data += (target - jump.end).to_bytes(jump.size - len(data), "little", signed=True)
        else:
            data, fixup = data + bytes(4), Fixup(len(data), *self._reference(jump.target, Refers.CODE))
        piece = block.end.standing_for(data, fixup)
        # A jump that replaces an old one continues its row of the address map.
        piece.is_added = not (block.jump_bytes and is_first)
        return piece

    def _reference(self, block: Node, outside_kind: Refers) -> tuple[Refers, int, int]:
        return (outside_kind, block.origin, 0) if isinstance(block, External) else (Refers.CHUNK, *self._places[block])

    def _add_fixup(self, number: int, offset: int, fixup: Fixup) -> None:
        field, kind, target, addend, relative = fixup
        if kind == Refers.TABLE:
            kind, target = Refers.CHUNK, self._table_chunks[target]
        self._fixups.extend((number, offset + field, kind, target, addend, FROM_FIELD_END if relative else FROM_ZERO))

    def _add_table(self, table: Table) -> None:
        number, anchor, width = len(self._chunks), table.new_anchor, table.new_width
        data = bytearray()
        for index, position in enumerate(table.entries):
            # An entry that was no address of code leads into the table itself, and so still faults.
            kind, target, addend = (
                (Refers.CHUNK, number, 0) if position < 0 else self._reference(table.successors[position], Refers.OLD)
            )
            self._fixups.extend((number, width * index, kind, target, addend - (anchor or 0), FROM_ZERO))
            # A fixup fills only four bytes. New code lies above every anchor.
            data += (b"\xff" if kind == Refers.OLD and target < (anchor or 0) else b"\0") * width
        self._chunks.append(Chunk(Section.CONSTANTS, bytes(data), width))

    def _add_exception_table(self, number: int, fragment: Fragment, handlers: list[tuple[int, Handler | None]]) -> None:
        if all(handler == PASS_THROUGH for _, handler in handlers):
            return
        function, chunk, table_number = self._function, self._chunks[number], len(self._chunks)
        ranges, distant_pads = [], []
        for (start, handler), (end, _) in zip(handlers, [*handlers[1:], (len(chunk.data), None)], strict=True):
            if handler is not None:
                pad: int | None = 0
                if handler.pad:
                    pad_chunk, pad = self._places[
                        function.exceptions.trampolines.get((fragment, handler.pad))
                        or function.exceptions.pads[handler.pad]
                    ]
                    if pad_chunk != number:
                        assert pad_chunk > number
                        distant_pads.append((pad_chunk, pad))
                        pad = None
                ranges.append(Range(start, end - start, pad, handler.action))
        table = encode_table(ranges, function.exceptions.actions)
        for field, (pad_chunk, offset) in zip(table.pad_fields, distant_pads, strict=True):
            self._fixups.extend((table_number, field, Refers.CHUNK, pad_chunk, offset, number))
        for field, address in table.type_fields:
            self._fixups.extend((table_number, field, Refers.OLD, address, 4, FROM_FIELD_END))
        chunk.exception_table = table_number
        self._chunks.append(Chunk(Section.EXCEPTION_TABLES, table.data))


def _table_claims(function: Function) -> Iterator[TableClaim]:
    for block in function.blocks:
        if block.access and isinstance(table := block.successors[0], Table):
            yield TableClaim(block.access.load, block.access.base_value, table.anchor or 0, len(table.entries))


def _padding(block: Block, nops: bytes) -> Piece:
    """Padding before inlined code counts as the caller's: it may never run, and gdb would break on it."""
    padding = block.start.standing_for(nops)
    return (
        replace(padding, origin=padding.inlined_at[0], inlined_at=(), views=padding.views[:1])
        if padding.inlined_at
        else padding
    )
