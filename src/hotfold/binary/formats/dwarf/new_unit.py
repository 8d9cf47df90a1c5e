"""Write one compile unit of DWARF 2 to 5, with its own abbreviations, lists and lines. It may be placed anywhere."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hotfold.binary.formats.dwarf import names as dw
from hotfold.binary.formats.dwarf.lines import LINE, LINE_STRINGS, Row, SourceFile, encode_table
from hotfold.binary.formats.dwarf.units import INFO
from hotfold.support.leb128 import uleb

_ABBREVIATIONS = ".debug_abbrev"
_RANGES, _LOCATIONS = (".debug_ranges", ".debug_rnglists"), (".debug_loc", ".debug_loclists")
_PAIR = struct.Struct("<QQ")
_LISTS_HEADER = struct.pack("<IHBBI", 0, 5, 8, 0, 0)
_FULL_UNIT, _RANGE_START_LENGTH, _LOCATION_START_LENGTH = 1, 7, 8
# Entries are made in the terms of version 4. These tables translate them.
_OLDER_FORMS = {dw.FORM_flag_present: dw.FORM_flag, dw.FORM_exprloc: dw.FORM_block, dw.FORM_sec_offset: dw.FORM_data4}
_STANDARD_TAGS = {dw.TAG_GNU_call_site: dw.TAG_call_site, dw.TAG_GNU_call_site_parameter: dw.TAG_call_site_parameter}
_OF_FUNCTIONS = {dw.AT_GNU_all_tail_call_sites: dw.AT_call_all_tail_calls}
_OF_CALL_SITES = {
    dw.AT_low_pc: dw.AT_call_return_pc,
    dw.AT_abstract_origin: dw.AT_call_origin,
    dw.AT_GNU_call_site_target: dw.AT_call_target,
    dw.AT_GNU_call_site_value: dw.AT_call_value,
    dw.AT_GNU_tail_call: dw.AT_call_tail_call,
}
Attribute = tuple[int, int, bytes]
"""Its code, its form and its bytes."""


def number(code: int, value: int) -> Attribute:
    return code, dw.FORM_udata, uleb(max(value, 0))


def address(code: int, value: int) -> Attribute:
    return code, dw.FORM_addr, value.to_bytes(8, "little")


def flag(code: int) -> Attribute:
    return code, dw.FORM_flag_present, b""


def expression(code: int, data: bytes) -> Attribute:
    return code, dw.FORM_exprloc, uleb(len(data)) + data


@dataclass(eq=False)
class NewEntry:
    tag: int
    attributes: list[Attribute]
    children: list["NewEntry"] = field(default_factory=list)
    origin: "NewEntry | None" = None
    """The entry of which this is an inlined instance."""


@dataclass
class Contribution:
    sections: dict[str, bytearray]
    offsets: list[tuple[str, int, str]]
    """The section and place of each field that holds an offset into this unit's part of a section, and that one."""
    spans: list[tuple[int, int]]


class NewUnit:
    def __init__(self, version: int, line_version: int, source: SourceFile) -> None:
        self.version, self._line_version, self._source = version, line_version, source
        self._sections: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._files: dict[SourceFile, int] = {}
        self.rows: list[Row] = []

    def file_number(self, file: SourceFile, old_number: int) -> int:
        """clang refers to a unit's own file as number 0, and GCC lists it again. Each keeps its habit."""
        if not old_number and file == SourceFile(b"", self._source.name):
            return 0
        return self._files.setdefault(file, len(self._files) + 1)

    def extent(self, spans: list[tuple[int, int]], entry: int | None = None) -> list[Attribute]:
        """Where an entry's code is. Older debuggers take the start of the first range for the way in."""
        if len(spans) == 1 and entry in (None, spans[0][0]):
            low, high = spans[0]
            size = number(dw.AT_high_pc, high - low) if self.version >= 4 else address(dw.AT_high_pc, high)
            return [address(dw.AT_low_pc, low), size]
        if entry is None or not any(start <= entry < end for start, end in spans):
            return [self._ranges(spans)]
        later = [(max(start, entry), end) for start, end in spans if end > entry]
        earlier = [(start, min(end, entry)) for start, end in spans if start < entry]
        return [address(dw.AT_entry_pc, entry), self._ranges(later + earlier)]

    def _ranges(self, spans: Iterable[tuple[int, int]]) -> Attribute:
        return self._list(dw.AT_ranges, (self._span(_RANGE_START_LENGTH, *span) for span in spans))

    def locations(self, attribute: int, places: Iterable[tuple[int, int, bytes]]) -> Attribute:
        size = uleb if self.version >= 5 else struct.Struct("<H").pack
        items = (self._span(_LOCATION_START_LENGTH, start, end) + size(len(code)) + code for start, end, code in places)
        return self._list(attribute, items)

    def _span(self, kind: int, start: int, end: int) -> bytes:
        return struct.pack("<BQ", kind, start) + uleb(end - start) if self.version >= 5 else _PAIR.pack(start, end)

    def _list(self, attribute: int, items: Iterable[bytes]) -> Attribute:
        section = self._sections[self._section_of(attribute)]
        if self.version >= 5 and not section:
            section += _LISTS_HEADER
        offset = len(section)
        section += b"".join(items) + bytes(1 if self.version >= 5 else _PAIR.size)
        if self.version >= 5:
            struct.pack_into("<I", section, 0, len(section) - 4)
        return attribute, dw.FORM_sec_offset, struct.pack("<I", offset)

    def _section_of(self, attribute: int) -> str:
        if attribute == dw.AT_stmt_list:
            return LINE
        return (_RANGES if attribute == dw.AT_ranges else _LOCATIONS)[self.version >= 5]

    def _code_in_version(self, tag: int, code: int) -> int:
        if self.version < 5:
            return code
        return (_OF_CALL_SITES if tag in _STANDARD_TAGS else _OF_FUNCTIONS).get(code, code)

    def _value_in_version(self, form: int, data: bytes) -> tuple[int, bytes]:
        if self.version < 4 and form in _OLDER_FORMS:
            return _OLDER_FORMS[form], data or b"\1"
        return form, data + bytes(4) if (self.version, form) == (2, dw.FORM_ref_addr) else data

    def finish(
        self, attributes: list[Attribute], children: Sequence[NewEntry], spans: list[tuple[int, int]]
    ) -> Contribution:
        own = [address(dw.AT_low_pc, 0), self._ranges(spans), (dw.AT_stmt_list, dw.FORM_sec_offset, bytes(4))]
        if self.version >= 5:
            info, offsets = bytearray(struct.pack("<IHBBI", 0, 5, _FULL_UNIT, 8, 0)), [(INFO, 8, _ABBREVIATIONS)]
        else:
            info, offsets = bytearray(struct.pack("<IHIB", 0, self.version, 0, 8)), [(INFO, 6, _ABBREVIATIONS)]
        codes: dict[bytes, int] = {}
        placed: dict[NewEntry, int] = {}
        references: list[tuple[int, NewEntry]] = []
        pending: list[NewEntry | None] = [NewEntry(dw.TAG_compile_unit, attributes + own, list(children))]
        while pending:
            if (entry := pending.pop()) is None:
                info.append(0)
                continue
            placed[entry] = len(info)
            values = entry.attributes
            if entry.origin:
                values = [(dw.AT_abstract_origin, dw.FORM_ref4, bytes(4)), *values]
            stored = [
                (self._code_in_version(entry.tag, code), *self._value_in_version(form, data))
                for code, form, data in values
            ]
            shape = (
                uleb(_STANDARD_TAGS.get(entry.tag, entry.tag) if self.version >= 5 else entry.tag)
                + bytes([bool(entry.children)])
                + b"".join(uleb(code) + uleb(form) for code, form, _ in stored)
            )
            info += uleb(codes.setdefault(shape, len(codes) + 1))
            if entry.origin:
                references.append((len(info), entry.origin))
            for (code, form, _), (_, _, data) in zip(values, stored, strict=True):
                if form == dw.FORM_sec_offset:
                    offsets.append((INFO, len(info), self._section_of(code)))
                info += data
            pending += [None, *reversed(entry.children)] if entry.children else []
        for position, origin in references:
            struct.pack_into("<I", info, position, placed[origin])
        info[:4] = struct.pack("<I", len(info) - 4)
        self._sections[INFO] = info
        self._sections[_ABBREVIATIONS] += (
            b"".join(uleb(code) + shape + b"\0\0" for shape, code in codes.items()) + b"\0"
        )
        table = encode_table(self._line_version, self._source, self._files, self.rows)
        self._sections[LINE] += table.data
        self._sections[LINE_STRINGS] += table.strings
        offsets += [(LINE, position, LINE_STRINGS) for position in table.string_fields]
        return Contribution(dict(self._sections), offsets, spans)


def unit_for_table(offset: int) -> Contribution:
    """An empty unit for a line table of version 5: `debugedit` leaves stale paths in a table that no unit names."""
    header = struct.pack("<HBBI", 5, _FULL_UNIT, 8, 0)
    return _empty_units(header, 8, [(dw.AT_stmt_list, dw.FORM_sec_offset, struct.pack("<I", offset))], 1)


def filler_units(count: int) -> Contribution:
    return _empty_units(struct.pack("<HIB", 4, 0, 8), 6, [], count)


def _empty_units(header: bytes, abbreviations_field: int, attributes: list[Attribute], count: int) -> Contribution:
    """Each names its producer, as `debugedit` rejects a section whose last unit is under 23 bytes."""
    attributes = [*attributes, (dw.AT_producer, dw.FORM_string, b"hotfold: no code\0")]
    body = header + b"\1" + b"".join(data for _, _, data in attributes)
    info = struct.pack("<I", len(body)) + body
    shape = [1, dw.TAG_compile_unit, 0, *(byte for code, form, _ in attributes for byte in (code, form)), 0, 0, 0]
    fields = [(INFO, number * len(info) + abbreviations_field, _ABBREVIATIONS) for number in range(count)]
    return Contribution({INFO: bytearray(info * count), _ABBREVIATIONS: bytearray(shape)}, fields, [])
