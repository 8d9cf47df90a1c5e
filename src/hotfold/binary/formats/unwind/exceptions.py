"""Exception tables (LSDA), in the format that C++, Rust, C cleanups and their relatives share.

A table maps ranges of code to a landing pad and an action. Code in no range may not throw. The actions name types by
number, and landing pads compare those numbers, so a copy of the table keeps them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.unwind import encoding
from hotfold.binary.formats.unwind.eh_frame import Frame
from hotfold.binary.formats.unwind.encoding import Cursor, UnwindError
from hotfold.support.leb128 import uleb


class Handler(NamedTuple):
    """What happens when an exception passes through a range."""

    pad: int  # The landing pad's address, or 0 to keep unwinding.
    action: int


PASS_THROUGH = Handler(0, 0)


class Actions(NamedTuple):
    """All of a table but its ranges."""

    records: bytes = b""
    type_encoding: int = encoding.OMIT
    types: tuple[int, ...] = ()  # Addresses, for numbers from 1.
    specifications: bytes = b""

    def merged(self, other: "Actions") -> "Actions | None":
        """One set that serves the ranges of both, as for a function and its cold part."""
        encodings = {self.type_encoding, other.type_encoding} - {encoding.OMIT}
        records = sorted((self.records, other.records), key=len)
        types = sorted((self.types, other.types), key=len)
        specifications = sorted((self.specifications, other.specifications), key=len)
        agree = records[1].startswith(records[0]) and specifications[1].startswith(specifications[0])
        if len(encodings) > 1 or not agree or types[1][: len(types[0])] != types[0]:
            return None
        return Actions(records[1], min(encodings, default=encoding.OMIT), types[1], specifications[1])


class ExceptionTable(NamedTuple):
    """`handlers[i]` holds from `starts[i]` up to the next start. None stands for code that may not throw."""

    starts: list[int]
    handlers: list[Handler | None]
    actions: Actions


def read_table(file: ElfFile, frame: Frame) -> ExceptionTable:
    if not frame.exception_table:
        return ExceptionTable([frame.start], [PASS_THROUGH], Actions())
    offset = file.file_offset(frame.exception_table)
    if offset is None:
        raise UnwindError("its exception table lies outside the file")
    cursor = Cursor(file.data, frame.exception_table - offset, offset)
    if cursor.byte() != encoding.OMIT:
        raise UnwindError("its landing pads have a base of their own")
    type_encoding = cursor.byte()
    types_end = 0 if type_encoding == encoding.OMIT else cursor.uleb() + cursor.position
    range_encoding = cursor.byte()
    if range_encoding >> 4:
        raise UnwindError("its ranges are not plain offsets")
    records_start = cursor.uleb() + cursor.position
    starts: list[int] = [frame.start]
    handlers: list[Handler | None] = [None]
    while cursor.position < records_start:
        start, size, pad = (cursor.number(range_encoding) for _ in range(3))
        start += frame.start
        handler = Handler(pad and frame.start + pad, cursor.uleb())
        if start < starts[-1] or size < 0 or start + size > frame.end:
            raise UnwindError("its exception ranges are out of order")
        if size:
            if start == starts[-1]:
                del starts[-1], handlers[-1]
            starts += [start, start + size]
            handlers += [handler, None]
    first_actions = {handler.action for handler in handlers if handler and handler.action}
    return ExceptionTable(
        starts, handlers, _read_actions(cursor, records_start, first_actions, type_encoding, types_end)
    )


def _read_actions(cursor: Cursor, start: int, first_actions: set[int], type_encoding: int, types_end: int) -> Actions:
    """The format gives no sizes here: they follow from what the ranges can reach."""
    pending, seen = [start + action - 1 for action in first_actions], set()
    records_end, specifications_end, type_count = start, types_end, 0
    while pending:
        cursor.position = pending.pop()
        if cursor.position < start:
            raise UnwindError("an action lies before its table")
        if cursor.position in seen:
            continue
        seen.add(cursor.position)
        selector = cursor.sleb()
        link = cursor.position
        if distance := cursor.sleb():
            pending.append(link + distance)
        records_end = max(records_end, cursor.position)
        if selector and not types_end:
            raise UnwindError("an action names a type, but there are none")
        if selector < 0:
            cursor.position = types_end - selector - 1
            selector = max(iter(cursor.uleb, 0), default=0)
            specifications_end = max(specifications_end, cursor.position)
        type_count = max(type_count, selector)
    types = []
    for number in range(1, type_count + 1):
        cursor.position = types_end - number * encoding.pointer_size(type_encoding)
        if cursor.position < records_end:
            raise UnwindError("its types overlap its actions")
        types.append(cursor.pointer(type_encoding))
    if not seen:
        return Actions()
    data = cursor.data
    return Actions(data[start:records_end], type_encoding, tuple(types), data[types_end:specifications_end])


class Range(NamedTuple):
    start: int
    size: int
    pad: int | None  # From the start of the code, 0 for none, or None if only the linker can tell.
    action: int


class EncodedTable(NamedTuple):
    data: bytes
    pad_fields: list[int]  # The offset of each 4-byte pad that was left for the linker, in order.
    type_fields: list[tuple[int, int]]  # Each 4-byte field's offset, and the address that it is the distance to.


def encode_table(ranges: Sequence[Range], actions: Actions) -> EncodedTable:
    """Pads are always counted from the start of the code: some runtimes ignore any other base."""
    is_wide = any(entry.pad is None for entry in ranges)
    body, pad_fields = bytearray(), []
    for start, size, pad, action in ranges:
        if pad is None:
            pad_fields.append(len(body) + 8)
        for value in (start, size, pad or 0):
            body += value.to_bytes(4, "little") if is_wide else uleb(value)
        body += uleb(action)
    if not any(entry.action for entry in ranges):
        actions = Actions()
    middle = bytes([encoding.UDATA4 if is_wide else encoding.ULEB128]) + uleb(len(body))
    body += actions.records
    types_end = len(body) + 4 * len(actions.types)
    if actions.type_encoding == encoding.OMIT:
        header = bytes([encoding.OMIT, encoding.OMIT]) + middle
    else:
        type_encoding = actions.type_encoding & encoding.INDIRECT | encoding.PC_RELATIVE | encoding.SDATA4
        header = bytes([encoding.OMIT, type_encoding]) + uleb(len(middle) + types_end) + middle
    data = header + body + bytes(4 * len(actions.types)) + actions.specifications
    numbered = enumerate(actions.types, 1)
    type_fields = [(len(header) + types_end - 4 * number, address) for number, address in numbered if address]
    return EncodedTable(data, [len(header) + field for field in pad_fields], type_fields)
