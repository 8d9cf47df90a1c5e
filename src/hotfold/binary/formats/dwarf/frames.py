"""`.debug_frame`: unwind rules that debuggers read, and the program's own unwinder does not."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from hotfold.binary.formats.dwarf.sections import DwarfError, find_section, read_section
from hotfold.binary.formats.elf.reader import MAX_ADDRESS, ElfFile
from hotfold.binary.formats.unwind import encoding
from hotfold.binary.formats.unwind.eh_frame import Common, EhFrame, Frame
from hotfold.binary.formats.unwind.encoding import Cursor, UnwindError

FRAME = ".debug_frame"
_WIDE_MARK = 0xFFFFFFFF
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
