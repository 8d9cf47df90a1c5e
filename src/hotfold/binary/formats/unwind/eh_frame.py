"""Read `.eh_frame`: one entry (FDE) for each range of code, and the common parts (CIE) that entries share."""

import struct
from typing import NamedTuple

from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.unwind import encoding
from hotfold.binary.formats.unwind.encoding import Cursor, UnwindError
from hotfold.support.parallel import collector_paused

_RECORD_START = struct.Struct("<II")
_USUAL_RANGE = struct.Struct("<ii")
_USUAL_ENCODING = encoding.PC_RELATIVE | encoding.SDATA4


class Personality(NamedTuple):
    """The routine that interprets a function's exception table."""

    address: int
    is_indirect: bool


class Common(NamedTuple):
    code_align: int
    data_align: int
    return_column: int
    instructions: bytes
    personality: Personality | None
    address_encoding: int
    table_encoding: int
    has_augmentation: bool
    is_signal_frame: bool


class Frame(NamedTuple):
    start: int
    end: int
    common: Common
    instructions: bytes
    exception_table: int  # Its address, or 0.
    offset: int  # Of the entry, in the section.


class EhFrame:
    def __init__(self, data: bytes, address: int) -> None:
        self.address = address
        self.frames: list[Frame] = []
        self.relative_fields: list[tuple[int, int]] = []
        """The offset and size of each pointer that must change when the section moves."""
        self.terminators: list[int] = []
        self._commons: dict[int, Common] = {}
        position = 0
        while position + 8 <= len(data):
            length, common_distance = _RECORD_START.unpack_from(data, position)
            end = position + 4 + length
            if length == 0:
                self.terminators.append(position)
            elif length < 4 or end > len(data):
                raise UnwindError("an unwind entry runs past the end of its section")
            elif common_distance == 0:
                self._commons[position] = self._read_common(Cursor(data, address, position + 8, end))
            else:
                self._read_frame(Cursor(data, address, position + 8, end), position + 4 - common_distance)
            position = end
        while self.terminators and self.terminators[-1] == position - 4:
            position = self.terminators.pop()
        self.data = data[:position]
        """The records, without the zero that ends them."""
        self.frames.sort(key=lambda frame: (frame.start, frame.end))

    def _pointer(self, cursor: Cursor, pointer_encoding: int) -> int:
        position = cursor.position
        value = cursor.pointer(pointer_encoding)
        if value and encoding.is_pc_relative(pointer_encoding):
            self.relative_fields.append((position, encoding.pointer_size(pointer_encoding)))
        return value

    def _read_common(self, cursor: Cursor) -> Common:
        version = cursor.byte()
        augmentation = bytes(iter(cursor.byte, 0))
        if version not in (1, 3) or augmentation[:1] not in (b"", b"z"):
            raise UnwindError("an unwind entry has an unknown version")
        code_align, data_align = cursor.uleb(), cursor.sleb()
        return_column = cursor.byte() if version == 1 else cursor.uleb()
        personality, address_encoding, table_encoding = None, encoding.ABSOLUTE, encoding.OMIT
        if augmentation:
            size = cursor.uleb()
            end = cursor.position + size
            for letter in augmentation[1:].decode("latin-1"):
                if letter == "P":
                    form = cursor.byte()
                    personality = Personality(self._pointer(cursor, form), bool(form & encoding.INDIRECT))
                elif letter == "R":
                    address_encoding = cursor.byte()
                elif letter == "L":
                    table_encoding = cursor.byte()
                elif letter != "S":
                    raise UnwindError("an unwind entry has an unknown augmentation")
            cursor.position = end
        instructions = cursor.data[cursor.position : cursor.end]
        return Common(
            *(code_align, data_align, return_column, instructions, personality, address_encoding, table_encoding),
            has_augmentation=bool(augmentation),
            is_signal_frame=b"S" in augmentation,
        )

    def _read_frame(self, cursor: Cursor, common_offset: int) -> None:
        offset = cursor.position - 8
        common = self._commons.get(common_offset)
        if common is None:
            raise UnwindError("an unwind entry has no common part")
        if common.address_encoding == _USUAL_ENCODING:
            distance, size = _USUAL_RANGE.unpack(cursor.take(8))
            start = self.address + offset + 8 + distance
            self.relative_fields.append((offset + 8, 4))
        else:
            start, size = self._pointer(cursor, common.address_encoding), cursor.number(common.address_encoding)
        table = 0
        if common.has_augmentation and (extra := cursor.uleb()):
            end = cursor.position + extra
            if common.table_encoding != encoding.OMIT:
                table = self._pointer(cursor, common.table_encoding)
            cursor.position = end
        if size > 0 and 0 < start < start + size < 1 << 32:
            instructions = cursor.data[cursor.position : cursor.end]
            self.frames.append(Frame(start, start + size, common, instructions, table, offset))


@collector_paused()
def read_frames(file: ElfFile) -> EhFrame:
    section = file.section(".eh_frame")
    try:
        return EhFrame(file.contents(section), section.address) if section else EhFrame(b"", 0)
    except UnwindError as error:
        raise file.damaged(f"in .eh_frame, {error}") from error
