"""Unwind rules for the copies of functions that have theirs in `.debug_frame` alone.

The passes do not see those rules, so the code is the same with or without debug data, and the program's own unwinder
finds no more frames than it did. They leave such a function's frame as it is, and inline nothing into it or from it.
So each new instruction has the rules of its origin.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.emit import Chunk
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.binary.formats.unwind.writer import NewFrame
from hotfold.binary.link.debug.stretches import COPY, instructions_of
from hotfold.binary.program import Program

_Row = tuple[int, int, cfi.State]


class FrameCopier:
    def __init__(self, program: Program) -> None:
        self._program, self._starts = program, [frame.start for frame in program.debug_frames]

    def frames_of(self, chunk: Chunk, address: int) -> Iterator[NewFrame]:
        """One for each run of instructions whose origins have rules."""
        for is_described, run in groupby(self._rows(chunk, address), lambda row: row[2] is not cfi.UNDESCRIBED):
            if is_described:
                yield _encoded(list(run))

    def _rows(self, chunk: Chunk, address: int) -> Iterator[_Row]:
        depths = {address + start: depth for start, depth in chunk.notes.depths.items()}
        copied = None
        for origin, start, end, role, *_ in instructions_of(self._program.target, chunk, address):
            has_run = role != COPY and origin == copied
            copied = origin if role == COPY or has_run else None
            try:
                yield start, end, cfi.with_deeper_stack(self._state(origin, has_run), depths.get(start, 0))
            except UnwindError:
                yield start, end, cfi.UNDESCRIBED

    def _state(self, address: int, has_run: bool) -> cfi.State:
        """Before or after the instruction there."""
        position = bisect_right(self._starts, address) - 1
        if position < 0 or address >= (frame := self._program.debug_frames[position]).end:
            return cfi.UNDESCRIBED
        if has_run:
            instruction = self._program.reader.at(address)
            if self._program.isa.KIND[instruction.code] == Kind.PLAIN and instruction.next_ip < frame.end:
                address = instruction.next_ip
        offsets, states = cfi.rows_of(frame)
        return states[bisect_right(offsets, address - frame.start) - 1]


def _encoded(rows: list[_Row]) -> NewFrame:
    instructions, first = bytearray(), rows[0][0]
    state, since = cfi.ENTRY, first
    for start, _, following in rows:
        if following is not state:
            instructions += cfi.advance(start - since) + cfi.transition(state, following)
            state, since = following, start
    return NewFrame(first, rows[-1][1] - first, bytes(instructions))
