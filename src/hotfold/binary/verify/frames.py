"""What the unwinder finds at an address, and the check of the index that it searches."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.unwind import cfi, encoding
from hotfold.binary.formats.unwind.eh_frame import EhFrame, Frame, Personality, read_frames
from hotfold.binary.formats.unwind.exceptions import PASS_THROUGH, Actions, Handler, read_table
from hotfold.binary.verify.failure import Mismatch

_INDEX_START = bytes([1, 0x1B, 0x03, 0x3B])  # Version 1, and the only encodings that every unwinder can search.


class Unwinding(NamedTuple):
    start: int
    end: int
    state: cfi.State
    handler: Handler | None
    actions: Actions
    personality: Personality | None


class Frames:
    def __init__(self, file: ElfFile, more: Sequence[Frame] = ()) -> None:
        """`more` are for code that `.eh_frame` does not describe."""
        self._file = file
        self.eh_frame = read_frames(file)
        self._frames = sorted([*self.eh_frame.frames, *more], key=lambda frame: frame[:2])
        self._starts = [frame.start for frame in self._frames]
        self._rows = lru_cache(maxsize=256)(self._read_rows)
        self._recent: tuple[list[int], list[Unwinding]] = [0], []

    def at(self, address: int) -> Unwinding:
        starts, rows = self._recent
        if not starts[0] <= address < starts[-1]:
            position = bisect_right(self._starts, address) - 1
            if position < 0 or address >= self._frames[position].end:
                end = self._starts[position + 1] if position + 1 < len(self._starts) else 1 << 62
                return Unwinding(address, end, cfi.UNDESCRIBED, PASS_THROUGH, Actions(), None)
            self._recent = starts, rows = self._rows(position)
        return rows[bisect_right(starts, address) - 1]

    def range_at(self, address: int) -> tuple[int, int] | None:
        """That of the unwind entry."""
        position = bisect_right(self._starts, address) - 1
        frame = self._frames[position] if position >= 0 else None
        return frame[:2] if frame and address < frame.end else None

    def _read_rows(self, position: int) -> tuple[list[int], list[Unwinding]]:
        frame = self._frames[position]
        unwind, table = cfi.rows_of(frame), read_table(self._file, frame)
        states = dict(zip((frame.start + offset for offset in unwind.offsets), unwind.states, strict=True))
        handlers = dict(zip(table.starts, table.handlers, strict=True))
        starts = [*sorted(start for start in states.keys() | handlers.keys() if start < frame.end), frame.end]
        rows, state, handler = [], unwind.states[0], table.handlers[0]
        for start, end in pairwise(starts):
            state, handler = states.get(start, state), handlers.get(start, handler)
            rows.append(Unwinding(start, end, state, handler, table.actions, frame.common.personality))
        return starts, rows


def check_same_handler(old: Unwinding, new: Unwinding) -> None:
    """The landing pads themselves are for the walk to compare."""
    if old.handler is None or new.handler is None:
        is_same = old.handler is new.handler
    else:
        is_same = old.handler.action == new.handler.action and bool(old.handler.pad) == bool(new.handler.pad)
        is_same = is_same and (not old.handler.action or _agree(old.actions, new.actions))
    if not is_same or (old.personality and old.personality != new.personality):
        raise Mismatch("an exception is handled differently")


def _agree(old: Actions, new: Actions) -> bool:
    """Each was read only as far as its own ranges reach, so compare what both have."""
    return (
        all(one == other for one, other in zip(old.records, new.records, strict=False))
        and all(one == other for one, other in zip(old.types, new.types, strict=False))
        and all(one == other for one, other in zip(old.specifications, new.specifications, strict=False))
        and not (old.types and new.types and (old.type_encoding ^ new.type_encoding) & encoding.INDIRECT)
    )


def check_unwind_index(file: ElfFile, old: EhFrame, new: EhFrame, optional: set[int]) -> None:
    """The index may leave out the code that starts at `optional`, but then all of it."""
    kept = new.frames[: len(old.frames)]
    if [frame[:5] for frame in kept] != [frame[:5] for frame in old.frames]:
        raise Mismatch("the unwind entries of the old code changed")
    if any(one.end > other.start for one, other in pairwise(new.frames[len(kept) :])):
        raise Mismatch("unwind entries of moved code overlap")
    segment = file.segment(elf.PT_GNU_EH_FRAME)
    data = file.read(segment.address, segment.file_size) if segment else b""
    listed = [frame for frame in new.frames if len(data) == 12 + 8 * len(new.frames) or frame.start not in optional]
    if not segment or not data.startswith(_INDEX_START) or len(data) != 12 + 8 * len(listed):
        raise Mismatch("the unwind index is missing or incomplete")
    section, count, *table = np.frombuffer(data, "<i4", offset=4).tolist()
    expected = sorted((frame.start, new.address + frame.offset) for frame in listed)
    is_whole = (section + segment.address + 4, count) == (new.address, len(expected))
    if not is_whole or [segment.address + word for word in table] != [word for row in expected for word in row]:
        raise Mismatch("the unwind index does not match the unwind entries")
