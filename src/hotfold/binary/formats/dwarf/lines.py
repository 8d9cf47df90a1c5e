"""Read and write line programs."""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hotfold.binary.formats.dwarf import names as dw
from hotfold.binary.formats.dwarf.sections import DwarfError
from hotfold.binary.formats.dwarf.units import Unit, read_value
from hotfold.binary.formats.unwind.encoding import Cursor
from hotfold.support.leb128 import sleb, uleb

LINE, LINE_STRINGS = ".debug_line", ".debug_line_str"
STATEMENT, PROLOGUE_END, EPILOGUE_BEGIN, SEQUENCE_END = 1, 2, 4, 8
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _SET_COLUMN, _NEGATE, _BASIC_BLOCK, _CONST_ADD, _FIXED_ADVANCE = range(
    1, 10
)
_FLAG_OPCODES = {10: PROLOGUE_END, 11: EPILOGUE_BEGIN}
_END_SEQUENCE, _SET_ADDRESS, _SET_DISCRIMINATOR = 1, 2, 4
_PATH, _FOLDER = 1, 2
_OPERAND_COUNTS = bytes([0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1])
NO_OPERATION = bytes([_BASIC_BLOCK])


class Row(NamedTuple):
    address: int
    file: int
    line: int
    column: int
    flags: int
    discriminator: int = 0


class Coding(NamedTuple):
    is_statement: int = 1
    line_base: int = -5
    line_range: int = 14
    opcode_base: int = 13


class SourceFile(NamedTuple):
    """The two stay apart, since each tool that prints a path has its own way to join them."""

    folder: bytes
    """Relative to the unit's folder, unless it is absolute. Empty for the unit's folder itself."""
    name: bytes


class LineTable:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self.files: list[SourceFile] = []
        """By number."""
        self.rows: list[Row] = []
        self.coding, self.start, self.end, self.version = Coding(), 0, 0, unit.version
        self.folder = unit.string(unit.root.attributes.get(dw.AT_comp_dir))
        """The unit's own."""
        if dw.AT_stmt_list in unit.root.attributes:
            self._run(self._read_header(unit.root.number(dw.AT_stmt_list)))
        self._sorted = sorted(_live_rows(self.rows), key=lambda row: (row.address, not row.flags & SEQUENCE_END))
        self._addresses = [row.address for row in self._sorted]

    def rows_in(self, start: int, end: int) -> list[Row]:
        low, high = bisect_left(self._addresses, start), bisect_left(self._addresses, end)
        return [row for row in self._sorted[low:high] if not row.flags & SEQUENCE_END]

    def row_at(self, address: int) -> Row:
        """One that says what holds there, and starts no statement."""
        position = bisect_right(self._addresses, address) - 1
        if position < 0 or self._sorted[position].flags & SEQUENCE_END:
            return Row(address, 1, 0, 0, 0)
        return self._sorted[position]._replace(address=address, flags=0)

    def _read_header(self, offset: int) -> bytes:
        """Returns how many operands each standard opcode has."""
        data = self._unit.sections[LINE]
        length, version = struct.unpack_from("<IH", data, offset)
        self.end, self.version = min(offset + 4 + length, len(data)), version
        cursor = Cursor(data, 0, offset + 6 + 2 * (version >= 5), self.end)
        self.start = cursor.fixed(4) + cursor.position
        steps = cursor.take(1 + (version >= 4))
        self.coding = Coding(*struct.unpack("BbBB", cursor.take(4)))
        if steps[0] != 1 or not self.coding.line_range or self.coding.opcode_base < 10 or self.start > self.end:
            raise DwarfError("a line program's header is unusual")
        operand_counts = cursor.take(self.coding.opcode_base - 1)
        if version >= 5:
            folders = [path for path, _ in self._read_paths(cursor)] or [self.folder]
            self.folder, folders[0] = folders[0], b""
            files = self._read_paths(cursor)
        else:
            folders, files = [b"", *iter(lambda: read_value(cursor, dw.FORM_string).data, b"")], [(b"", 0)]
            while name := read_value(cursor, dw.FORM_string).data:
                files.append((name, [cursor.uleb() for _ in range(3)][0]))  # noqa: RUF015
        self.files = [SourceFile(folders[folder], name) for name, folder in files]
        return operand_counts

    def _read_paths(self, cursor: Cursor) -> list[tuple[bytes, int]]:
        forms = [(cursor.uleb(), cursor.uleb()) for _ in range(cursor.byte())]
        entries = ({kind: read_value(cursor, form, LINE) for kind, form in forms} for _ in range(cursor.uleb()))
        return [
            (self._unit.string(entry[_PATH]), entry[_FOLDER].number if _FOLDER in entry else 0) for entry in entries
        ]

    def _run(self, operand_counts: bytes) -> None:
        cursor = Cursor(self._unit.sections[LINE], 0, self.start, self.end)
        is_statement, line_base, line_range, opcode_base = self.coding
        address, file, line, column, flags, discriminator = initial = Row(0, 1, 1, 0, min(is_statement, STATEMENT))
        while cursor.position < self.end:
            opcode = cursor.byte()
            if opcode >= opcode_base or opcode == _COPY:
                if opcode != _COPY:
                    address += (opcode - opcode_base) // line_range
                    line += line_base + (opcode - opcode_base) % line_range
                self.rows.append(Row(address, file, line, column, flags, discriminator))
                flags, discriminator = flags & STATEMENT, 0
            elif opcode == _SET_COLUMN:
                column = cursor.uleb()
            elif opcode == _NEGATE:
                flags ^= STATEMENT
            elif opcode == _ADVANCE_LINE:
                line += cursor.sleb()
            elif opcode == _SET_FILE:
                file = cursor.uleb()
            elif opcode in (_ADVANCE_PC, _CONST_ADD, _FIXED_ADVANCE):
                address += (
                    (255 - opcode_base) // line_range
                    if opcode == _CONST_ADD
                    else cursor.uleb()
                    if opcode == _ADVANCE_PC
                    else cursor.fixed(2)
                )
            elif opcode:
                flags |= _FLAG_OPCODES.get(opcode, 0)
                for _ in range(operand_counts[opcode - 1]):
                    cursor.uleb()
            elif (extended := Cursor(cursor.take(cursor.uleb()))).byte() == _END_SEQUENCE:
                self.rows.append(Row(address, file, line, column, flags & STATEMENT | SEQUENCE_END))
                address, file, line, column, flags, discriminator = initial
            elif extended.data[0] == _SET_ADDRESS:
                address = extended.fixed(8)
            elif extended.data[0] == _SET_DISCRIMINATOR:
                discriminator = extended.uleb()


def _live_rows(rows: Sequence[Row]) -> Iterable[Row]:
    """Linkers leave the sequences of discarded code at address 0."""
    start = 0
    for position, row in enumerate(rows):
        if row.flags & SEQUENCE_END:
            if rows[start].address > 1:
                yield from (each for each in rows[start : position + 1] if each.address < row.address or each is row)
            start = position + 1


def encode_rows(rows: Iterable[Row], coding: Coding, *, names_first_file: bool = False) -> bytes:
    """Unless it `names_first_file`, a sequence that starts in file 1 does not say so."""
    is_statement, line_base, line_range, opcode_base = coding
    longest_step = (255 - opcode_base) // line_range
    initial = Row(-1, -1 if names_first_file else 1, 1, 0, min(is_statement, STATEMENT))
    program, last = bytearray(), initial
    for row in rows:
        step, lines = row.address - last.address, row.line - last.line
        if last is initial or step < 0:
            program += bytes([0, 9, _SET_ADDRESS]) + row.address.to_bytes(8, "little")
            step = 0
        if row.flags & SEQUENCE_END:
            program += (bytes([_ADVANCE_PC]) + uleb(step)) * bool(step) + bytes([0, 1, _END_SEQUENCE])
            last = initial
            continue
        if row.file != last.file:
            program += bytes([_SET_FILE]) + uleb(row.file)
        if row.column != last.column:
            program += bytes([_SET_COLUMN]) + uleb(row.column)
        if (row.flags ^ last.flags) & STATEMENT:
            program.append(_NEGATE)
        if row.flags > STATEMENT:
            program += bytes(opcode for opcode, flag in _FLAG_OPCODES.items() if row.flags & flag)
        if row.discriminator:
            program += bytes([0, len(uleb(row.discriminator)) + 1, _SET_DISCRIMINATOR]) + uleb(row.discriminator)
        if not 0 <= lines - line_base < line_range:
            program += bytes([_ADVANCE_LINE]) + sleb(lines)
            lines = 0
        special = opcode_base + lines - line_base + step * line_range
        if special > 255:
            is_near = special - longest_step * line_range <= 255 and step >= longest_step
            program += bytes([_CONST_ADD]) if is_near else bytes([_ADVANCE_PC]) + uleb(step)
            special -= (longest_step if is_near else step) * line_range
        program.append(special)
        last = row
    return bytes(program)


class EncodedTable(NamedTuple):
    data: bytes
    strings: bytes
    """For `.debug_line_str`."""
    string_fields: list[int]
    """The fields of `data` that hold an offset into `strings`."""


def encode_table(version: int, unit: SourceFile, files: Iterable[SourceFile], rows: Iterable[Row]) -> EncodedTable:
    """Files are numbered from 1. From version 5 on, number 0 is the unit's own folder and file."""
    folders: dict[bytes, int] = {}
    names = [(name or b"?", folders.setdefault(folder, len(folders) + 1) if folder else 0) for folder, name in files]
    data = bytearray(struct.pack("<IH", 0, version) + bytes([8, 0]) * (version >= 5) + bytes(4))
    header_start = len(data)
    data += bytes([1] * (1 + (version >= 4))) + struct.pack("BbBB", *Coding()) + _OPERAND_COUNTS
    strings, fields = bytearray(), []

    def add_path(path: bytes) -> None:
        """As an offset: `debugedit` cannot change a path that a table of version 5 holds itself."""
        fields.append(len(data))
        data.extend(struct.pack("<I", len(strings)))
        strings.extend(path + b"\0")

    if version >= 5:
        data += bytes([1, _PATH, dw.FORM_line_strp]) + uleb(len(folders) + 1)
        for folder in (unit.folder, *folders):
            add_path(folder)
        data += bytes([2, _PATH, dw.FORM_line_strp, _FOLDER, dw.FORM_udata]) + uleb(len(names) + 1)
        for name, number in ((unit.name or b"?", 0), *names):
            add_path(name)
            data += uleb(number)
    else:
        data += b"".join(folder + b"\0" for folder in folders) + b"\0"
        data += b"".join(name + b"\0" + uleb(number) + bytes(2) for name, number in names) + b"\0"
    struct.pack_into("<I", data, header_start - 4, len(data) - header_start)
    # In version 5, binutils 2.40 starts each sequence in file 0, and others in file 1.
    data += encode_rows(rows, Coding(), names_first_file=version >= 5)
    struct.pack_into("<I", data, 0, len(data) - 4)
    return EncodedTable(bytes(data), bytes(strings), fields)
