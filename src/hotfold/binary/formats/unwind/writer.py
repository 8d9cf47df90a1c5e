"""Write one `.eh_frame` for old and new code, and its search index; and extend `.debug_frame`.

The old entries are copied, not just pointed at, because debuggers read the one section of that name.
"""

import struct
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hotfold.binary.formats.unwind import cfi, encoding
from hotfold.binary.formats.unwind.eh_frame import EhFrame, Personality
from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.support.leb128 import sleb, uleb

_RELATIVE = encoding.PC_RELATIVE | encoding.SDATA4
_FACTORS = uleb(1) + sleb(cfi.DATA_ALIGN) + bytes([cfi.RETURN_ADDRESS])


class NewFrame(NamedTuple):
    start: int
    size: int
    instructions: bytes
    personality: Personality | None = None
    exception_table: int = 0


def index_size(old: EhFrame, new_count: int) -> int:
    return 12 + 8 * (len(old.frames) + new_count)


def write_frames(
    old: EhFrame, new: Sequence[NewFrame], address: int, index_address: int, unlisted: Collection[int] = ()
) -> tuple[bytes, bytes]:
    """The section for `address`, and the index for `index_address`, which leaves out code that starts at `unlisted`.

    The old entries come last: they may hold a zero.
    """
    section = bytearray()
    commons: dict[Personality | None, int] = {}
    index: list[tuple[int, int]] = []
    for frame in new:
        if frame.personality not in commons:
            commons[frame.personality] = len(section)
            section += _common(frame.personality, address + len(section))
        index.append((frame.start, address + len(section)))
        section += _frame(frame, address + len(section), len(section) - commons[frame.personality])
    old_address = address + len(section)
    index += [(frame.start, old_address + frame.offset) for frame in old.frames]
    section += _moved(old, old_address) + bytes(4)
    index = sorted(row for row in index if row[0] not in unlisted)
    header = bytes([1, _RELATIVE, encoding.UDATA4, encoding.DATA_RELATIVE | encoding.SDATA4])
    header += struct.pack("<iI", address - (index_address + 4), len(index))
    return bytes(section), header + (np.array(index, np.int64) - index_address).astype("<i4").tobytes()


def with_debug_frames(old: bytes, frames: Iterable[NewFrame]) -> bytes:
    """A `.debug_frame` with these entries added."""
    common = b"\xff" * 4 + b"\1\0" + _FACTORS + cfi.ENTRY_INSTRUCTIONS
    entries = [struct.pack("<IQQ", len(old), frame.start, frame.size) + frame.instructions for frame in frames]
    return old + b"".join(_record(body, 8) for body in ([common, *entries] if entries else []))


def _record(body: bytes, align: int = 4) -> bytes:
    body += bytes(-(4 + len(body)) % align)
    return struct.pack("<I", len(body)) + body


def _common(personality: Personality | None, address: int) -> bytes:
    body = bytes(4) + b"\1" + (b"zPLR\0" if personality else b"zR\0") + _FACTORS
    if personality:
        body += bytes([7, _RELATIVE | (encoding.INDIRECT if personality.is_indirect else 0)])
        body += struct.pack("<iBB", personality.address - (address + 4 + len(body)), _RELATIVE, _RELATIVE)
    else:
        body += bytes([1, _RELATIVE])
    return _record(body + cfi.ENTRY_INSTRUCTIONS)


def _frame(frame: NewFrame, address: int, common_distance: int) -> bytes:
    body = struct.pack("<Iii", common_distance + 4, frame.start - (address + 8), frame.size)
    if frame.personality:
        body += struct.pack("<Bi", 4, frame.exception_table and frame.exception_table - (address + 17))
    else:
        body += b"\0"
    return _record(body + frame.instructions)


def _moved(old: EhFrame, address: int) -> bytearray:
    data = bytearray(old.data)
    shift = address - old.address
    for offset, size in old.relative_fields:
        if size < 4:
            raise UnwindError("a pointer is too narrow to move")
        value = int.from_bytes(data[offset : offset + size], "little") - shift
        data[offset : offset + size] = (value % (1 << 8 * size)).to_bytes(size, "little")
    return data
