"""Encode a function's fragments, and derive their unwind rows, exception tables and address map from the pieces."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from hotfold.binary.arch import fixups
from hotfold.binary.arch.fixups import Fixup
from hotfold.binary.arch.x86 import snippets
from hotfold.binary.arch.x86.instructions import nops
from hotfold.binary.arch.x86.padding import BOUNDARY_BYTES
from hotfold.binary.emit import unit
from hotfold.binary.emit.relax import Jump, Placement
from hotfold.binary.emit.unit import FROM_FIELD_END, FROM_ZERO, Chunk, Place, Unit
from hotfold.binary.formats.address_map import ADDED, COPIED, FILLER
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.formats.unwind.exceptions import PASS_THROUGH, Handler, Range, encode_table
from hotfold.binary.mir import cfg
from hotfold.binary.mir.cfg import Block, Function, Piece


def emit(function: Function, constants: Sequence[bytes] = ()) -> Unit:
    """Fixups name `constants` as they would tables."""
    return _Emitter(function, constants).unit


class _Emitter:
    def __init__(self, function: Function, constants: Sequence[bytes]) -> None:
        self._function = function
        self._fixups: list[int] = []
        fragments = [list(blocks) for _, blocks in groupby(function.blocks, attrgetter("fragment"))]
        placements = [self._place(blocks) for blocks in fragments]
        self._places: dict[Block, Place] = {
            block: (number, offset)
            for number, placement in enumerate(placements)
            for block, offset in placement.offsets.items()
        }
        numbers = [block.table.number for block in function.tables if block.table] or range(len(constants))
        self._table_chunks = {number: len(fragments) + position for position, number in enumerate(numbers)}
        codes = [self._encode(number, placement) for number, placement in enumerate(placements)]
        self._chunks = [chunk for chunk, _ in codes]
        for table in function.tables:
            self._add_table(table)
        self._chunks += [Chunk(unit.CONSTANTS, data, 8) for data in constants]
        for number, (_, handlers) in enumerate(codes):
            self._add_exception_table(number, fragments[number][0].fragment, handlers)
        entries = {**function.side_entries, function.address: function.entry}
        self.unit = Unit(
            function.address,
            function.name,
            self._chunks,
            array("i", self._fixups),
            {address: self._places[block] for address, block in entries.items()},
            {address: self._places[block] for address, block in function.patches.items()},
            function.table_jumps,
            function.personality,
            function.stats,
            function.unreliable_registers,
        )

    def _place(self, blocks: list[Block]) -> Placement:
        # In an exception table, offset 0 means "no landing pad".
        starts_with_pad = blocks[0] in (*self._function.pads.values(), *self._function.trampolines.values())
        return Placement(blocks, int(starts_with_pad), self._avoids_boundaries(blocks[0].fragment))

    def _avoids_boundaries(self, fragment: int) -> bool:
        return self._function.avoids_boundaries and fragment == cfg.HOT

    def _encode(self, number: int, placement: Placement) -> tuple[Chunk, list[tuple[int, Handler | None]]]:
        """The chunk, and the offsets at which its handler changes."""
        code, unwind, origins = bytearray(), bytearray(), list[int]()
        handlers: list[tuple[int, Handler | None]] = []
        inlined: list[tuple[int, int, int]] = []
        state, state_offset = cfi.ENTRY, 0
        handler: Handler | int | None = 0
        distance = None  # From new offsets to old addresses, while they run in step.
        for (block, start), jumps in zip(placement.offsets.items(), placement.jumps, strict=True):
            pieces = block.pieces
            if jumps:
                pieces = [*pieces, self._jump(block, jumps[0], placement, True)]
                if len(jumps) > 1:
                    pieces.append(self._jump(block, jumps[1], placement, False))
            if start > len(code):
                pieces = [_padding(block, start - len(code)), *pieces]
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
                elif piece.origin - offset != distance:
                    distance = piece.origin - offset
                    origins.extend((offset, piece.origin, COPIED))
                if piece.fixup:
                    self._add_fixup(number, offset, piece.fixup)
                code += piece.data
                if piece.inlined_at:
                    inlined.append((offset, len(code), piece.inlined_at))
        fragment = next(iter(placement.offsets)).fragment
        align = max(self._function.align if fragment == cfg.HOT else 1, *(block.align for block in placement.offsets))
        align = max(align, BOUNDARY_BYTES) if self._avoids_boundaries(fragment) else align
        rows = None if state is cfi.UNDESCRIBED else bytes(unwind)
        return Chunk(min(fragment, unit.COLD), bytes(code), align, rows, None, array("I", origins), inlined), handlers

    def _jump(self, block: Block, jump: Jump, placement: Placement, is_first: bool) -> Piece:
        data, fixup = snippets.jump(jump.condition, jump.is_short), None
        if (target := placement.offsets.get(jump.target)) is not None:
            data += (target - jump.end).to_bytes(jump.size - len(data), "little", signed=True)
        else:
            data, fixup = data + bytes(4), Fixup(len(data), *self._target(jump.target, fixups.CODE))
        # A jump that replaces an old one continues its row of the address map.
        is_added = not (block.jump_bytes and is_first)
        return Piece(block.site, data, block.state, block.handler, cfg.RUN, fixup, 1, is_added, block.inlined_at)

    def _target(self, block: Block, outside_kind: int) -> tuple[int, int, int]:
        return (outside_kind, block.origin, 0) if block.exit == cfg.OUTSIDE else (fixups.CHUNK, *self._places[block])

    def _add_fixup(self, number: int, offset: int, fixup: Fixup) -> None:
        field, kind, target, addend, relative = fixup
        if kind == fixups.TABLE:
            kind, target = fixups.CHUNK, self._table_chunks[target]
        self._fixups.extend((number, offset + field, kind, target, addend, FROM_FIELD_END if relative else FROM_ZERO))

    def _add_table(self, block: Block) -> None:
        assert block.table
        number, anchor = len(self._chunks), block.table.new_anchor
        width = 8 if anchor is None else 4
        for index, position in enumerate(block.table.entries):
            # An entry that was no address of code leads into the table itself, and so still faults.
            target = (fixups.CHUNK, number, 0) if position < 0 else self._target(block.successors[position], fixups.OLD)
            self._fixups.extend((number, width * index, *target[:2], target[2] - (anchor or 0), FROM_ZERO))
        self._chunks.append(Chunk(unit.CONSTANTS, bytes(width * len(block.table.entries)), width))

    def _add_exception_table(self, number: int, fragment: int, handlers: list[tuple[int, Handler | None]]) -> None:
        if all(handler == PASS_THROUGH for _, handler in handlers):
            return
        function, chunk, table_number = self._function, self._chunks[number], len(self._chunks)
        ranges, distant_pads = [], []
        for (start, handler), (end, _) in zip(handlers, [*handlers[1:], (len(chunk.data), None)], strict=True):
            if handler is not None:
                pad: int | None = 0
                if handler.pad:
                    home, pad = self._places[
                        function.trampolines.get((fragment, handler.pad)) or function.pads[handler.pad]
                    ]
                    if home != number:
                        assert home > number
                        distant_pads.append((home, pad))
                        pad = None
                ranges.append(Range(start, end - start, pad, handler.action))
        table = encode_table(ranges, function.actions)
        for field, (home, offset) in zip(table.pad_fields, distant_pads, strict=True):
            self._fixups.extend((table_number, field, fixups.CHUNK, home, offset, number))
        for field, address in table.type_fields:
            self._fixups.extend((table_number, field, fixups.OLD, address, 4, FROM_FIELD_END))
        chunk.exception_table = table_number
        self._chunks.append(Chunk(unit.EXCEPTION_TABLES, table.data))


def _padding(block: Block, size: int) -> Piece:
    """That before inlined code belongs to the caller: it may never run, and gdb breaks at a callee's lowest address."""
    padding = block.start().standing_for(nops(size))
    return replace(padding, origin=padding.inlined_at, inlined_at=0) if padding.inlined_at else padding
