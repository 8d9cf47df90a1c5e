"""`.debug_frame`: unwind rules that debuggers read, and the program's own unwinder does not."""

import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import pairwise

from hotfold.binary.formats.dwarf.sections import DwarfError, find_section, read_section
from hotfold.binary.formats.elf.reader import MAX_ADDRESS, ElfFile
from hotfold.binary.formats.unwind import cfi, encoding
from hotfold.binary.formats.unwind.eh_frame import Common, EhFrame, Frame
from hotfold.binary.formats.unwind.encoding import Cursor, UnwindError, sleb, uleb
from hotfold.binary.formats.unwind.writer import NewFrame

FRAME = ".debug_frame"
_COMMON_MARK = _WIDE_MARK = 0xFFFFFFFF
_NO_COLUMN = -1


def holder_of_frames(*files: ElfFile | None) -> ElfFile | None:
    return next((file for file in files if file and find_section(file, FRAME)), None)


def read_debug_frames(holder: ElfFile | None, eh_frame: EhFrame) -> list[Frame]:
    """Those for code that `eh_frame` does not describe, in order. Raises `DwarfError`."""
    try:
        frames = {frame[:2]: frame for frame in decode_frames(read_section(holder, FRAME) if holder else b"")}
    except UnwindError as error:
        raise DwarfError(str(error)) from error
    described = eh_frame.frames

    def is_described(start: int, end: int) -> bool:
        position = bisect_left(described, end, key=lambda frame: frame.start)
        return bool(position) and described[position - 1].end > start

    spans = [span for span in sorted(frames) if not is_described(*span)]
    # gold leaves an entry of discarded code at a small address, from where it may reach into others.
    return [frames[span] for span, following in pairwise([*spans, (MAX_ADDRESS, 0)]) if span[1] <= following[0]]


def decode_frames(data: bytes) -> Iterator[Frame]:
    commons: dict[int, Common] = {}
    entries: list[tuple[int, int, Cursor]] = []
    section = Cursor(data)
    while (offset := section.position) < section.end:
        length, width = section.fixed(4), 4
        if length == _WIDE_MARK:
            length, width = section.fixed(8), 8
        if length:
            record = Cursor(section.take(length))
            if (pointer := record.fixed(width)) == (1 << 8 * width) - 1:
                commons[offset] = _read_common(record)
            else:
                entries.append((offset, pointer, record))
    for offset, pointer, record in entries:
        if pointer not in commons:
            raise UnwindError("an unwind entry has no common part")
        start, size = record.fixed(8), record.fixed(8)
        if 1 < start < start + size <= MAX_ADDRESS:  # Linkers give discarded code an address that none can have.
            yield Frame(start, start + size, commons[pointer], record.data[record.position :], 0, offset)


def _read_common(record: Cursor) -> Common:
    """One of an unknown kind gets a return column that makes its rules unreadable."""
    version, augmentation = record.byte(), bytes(iter(record.byte, 0))
    is_known = version in (1, 3, 4) and not augmentation and (version < 4 or record.take(2) == b"\x08\0")
    rules = (1, 1, _NO_COLUMN, b"")
    if is_known:
        alignments = record.uleb(), record.sleb()
        rules = (*alignments, record.byte() if version == 1 else record.uleb(), record.data[record.position :])
    return Common(*rules, None, encoding.ABSOLUTE, encoding.OMIT, has_augmentation=False, is_signal_frame=False)


def with_frames(old: bytes, frames: Iterable[NewFrame]) -> bytes:
    """The section, with these entries added."""
    common = struct.pack("<I", _COMMON_MARK) + b"\1\0" + uleb(1) + sleb(cfi.DATA_ALIGN) + bytes([cfi.RETURN_ADDRESS])
    entries = [struct.pack("<IQQ", len(old), frame.start, frame.size) + frame.instructions for frame in frames]
    return old + b"".join(map(_record, [common + cfi.ENTRY_INSTRUCTIONS, *entries] if entries else []))


def _record(body: bytes) -> bytes:
    body += bytes(-(4 + len(body)) % 8)
    return struct.pack("<I", len(body)) + body
