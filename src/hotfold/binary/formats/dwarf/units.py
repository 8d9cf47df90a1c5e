"""Read compile units and their entries. Values remember where they are stored, so that they can be edited in place."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hotfold.binary.formats.dwarf import names as dw
from hotfold.binary.formats.dwarf.sections import DwarfError, Sections
from hotfold.binary.formats.unwind.encoding import Cursor

INFO = ".debug_info"
FORM_WIDE_REFERENCE = -dw.FORM_ref_addr
"""Stands for `DW_FORM_ref_addr` in version 2, where that has the size of an address."""
_COMPILE_UNITS = {1: 0, 3: 0, 4: 8}  # By type: the bytes that follow the common header.
_SIZES = {
    **dict.fromkeys((dw.FORM_flag_present, dw.FORM_implicit_const), 0),
    **dict.fromkeys((dw.FORM_data1, dw.FORM_flag, dw.FORM_ref1, dw.FORM_strx1, dw.FORM_addrx1), 1),
    **dict.fromkeys((dw.FORM_data2, dw.FORM_ref2, dw.FORM_strx2, dw.FORM_addrx2), 2),
    **dict.fromkeys((dw.FORM_strx3, dw.FORM_addrx3), 3),
    **dict.fromkeys((dw.FORM_data4, dw.FORM_ref4, dw.FORM_strx4, dw.FORM_addrx4, dw.FORM_strp, dw.FORM_line_strp), 4),
    **dict.fromkeys((dw.FORM_ref_addr, dw.FORM_sec_offset, dw.FORM_GNU_ref_alt, dw.FORM_ref_sup4), 4),
    **dict.fromkeys(dw.SHARED_STRINGS, 4),
    **dict.fromkeys((dw.FORM_addr, dw.FORM_data8, dw.FORM_ref8, dw.FORM_ref_sig8, dw.FORM_ref_sup8), 8),
    dw.FORM_data16: 16,
    FORM_WIDE_REFERENCE: 8,
}
_VARIABLE = (
    dw.FORM_udata,
    dw.FORM_ref_udata,
    dw.FORM_strx,
    dw.FORM_addrx,
    dw.FORM_loclistx,
    dw.FORM_rnglistx,
    dw.FORM_GNU_addr_index,
)
_LENGTH_SIZES = {dw.FORM_block1: 1, dw.FORM_block2: 2, dw.FORM_block4: 4}
_MAX_DEPTH = 400


class Value(NamedTuple):
    form: int
    number: int
    section: str
    start: int
    end: int
    data: bytes = b""  # Of a string or block.


@dataclass(slots=True, eq=False)
class Entry:
    tag: int
    attributes: dict[int, Value]
    children: list["Entry"] = field(default_factory=list)

    def number(self, attribute: int, default: int = 0) -> int:
        return self.attributes[attribute].number if attribute in self.attributes else default


class _Abbreviation(NamedTuple):
    tag: int
    has_children: bool
    forms: list[tuple[int, int, int]]  # An attribute, its form, and its value if that is implicit.
    size: int | None  # Of all values, if that is fixed.
    has_addresses: bool


def read_value(cursor: Cursor, form: int, section: str = INFO) -> Value:
    start = cursor.position
    if form in _SIZES:
        return Value(form, cursor.fixed(_SIZES[form]), section, start, cursor.position)
    if form in _VARIABLE or form == dw.FORM_sdata:
        return Value(form, cursor.sleb() if form == dw.FORM_sdata else cursor.uleb(), section, start, cursor.position)
    if form == dw.FORM_string:
        data = cursor.take(cursor.data.find(b"\0", start) + 1 - start or cursor.end)[:-1]
    elif form in dw.BLOCKS:
        data = cursor.take(cursor.fixed(_LENGTH_SIZES[form]) if form in _LENGTH_SIZES else cursor.uleb())
    elif form == dw.FORM_indirect and (actual := cursor.uleb()) != form:
        return read_value(cursor, actual, section)
    else:
        raise DwarfError(f"form {form:#x}")
    return Value(form, 0, section, start, cursor.position, data)


class Unit:
    def __init__(self, sections: Sections, offset: int, version: int, table_offset: int, cursor: Cursor) -> None:
        self.sections, self.offset, self.version = sections, offset, version
        self._table_offset, self._first, self._end = table_offset, cursor.position, cursor.end
        self._abbreviations = self._read_abbreviations(cursor.uleb())
        self.root = self.entry_at(self._first, with_children=False)
        self._abbreviations = {}
        self._function_parents: dict[int, tuple[int, ...]] = {}

    def addressed_entries(self) -> Iterator[tuple[int, Entry, tuple[int, ...]]]:
        """Functions with code, and variables outside functions: each with its offset and those of its parents."""
        self._abbreviations = self._abbreviations or self._read_abbreviations()
        cursor = Cursor(self.sections[INFO], 0, self._first, self._end)
        parents: tuple[int, ...] = ()
        function_depth = _MAX_DEPTH
        while cursor.position < self._end:
            offset = cursor.position
            if not (code := cursor.uleb()):
                parents = parents[:-1]
                function_depth = function_depth if len(parents) > function_depth else _MAX_DEPTH
                continue
            tag, has_children, forms, size, has_addresses = self._abbreviations[code]
            is_wanted = tag == dw.TAG_subprogram or (tag == dw.TAG_variable and function_depth == _MAX_DEPTH)
            if tag == dw.TAG_subprogram:
                self._function_parents[offset] = parents
            if has_addresses and is_wanted:
                yield offset, Entry(tag, self._read_attributes(cursor, forms)), parents[1:]
            elif size is None:
                for _, form, _ in forms:
                    cursor.position = cursor.position + _SIZES[form] if form in _SIZES else read_value(cursor, form).end
            else:
                cursor.position += size
            if has_children:
                function_depth = min(function_depth, len(parents)) if tag == dw.TAG_subprogram else function_depth
                parents += (offset,)
                if len(parents) >= _MAX_DEPTH:
                    raise DwarfError("entries nest too deeply")

    def declaration_of(self, entry: Entry) -> tuple[int, Entry]:
        """The first entry of this unit that describes the same thing, and its offset, or 0 if that is `entry`."""
        offset = 0
        for code in (dw.AT_abstract_origin, dw.AT_specification):
            if code in entry.attributes and entry.attributes[code].form in dw.UNIT_REFERENCES:
                offset = self.offset + entry.number(code)
                entry = self.entry_at(offset, with_children=False)
        return offset, entry

    def parents_of_function(self, entry: Entry) -> tuple[int, ...]:
        """Those of its declaration, once `addressed_entries` has passed it."""
        return self._function_parents.get(self.declaration_of(entry)[0], ())[1:]

    def entry_at(self, offset: int, with_children: bool = True) -> Entry:
        cursor = Cursor(self.sections[INFO], 0, offset, self._end)
        top, open_entries = None, list[Entry]()
        while top is None or (open_entries and with_children):
            if not (code := cursor.uleb()):
                open_entries.pop()
                continue
            abbreviation = self._abbreviations[code]
            entry = Entry(abbreviation.tag, self._read_attributes(cursor, abbreviation.forms))
            top = top or entry
            if open_entries:
                open_entries[-1].children.append(entry)
            if abbreviation.has_children:
                open_entries.append(entry)
        return top

    def word(self, section: str, offset: int, form: int) -> Value:
        return read_value(Cursor(self.sections[section], 0, offset), form, section)

    def indexed_address(self, index: int) -> Value:
        base = self.root.number(dw.AT_addr_base) or self.root.number(dw.AT_GNU_addr_base)
        return self.word(".debug_addr", base + 8 * index, dw.FORM_addr)

    def address(self, value: Value) -> Value:
        return self.indexed_address(value.number) if value.form in dw.ADDRESS_INDEXES else value

    def string_offset(self, value: Value) -> int:
        """In `.debug_str`."""
        if value.form not in dw.STRING_INDEXES:
            return value.number
        return self.word(
            ".debug_str_offsets", self.root.number(dw.AT_str_offsets_base) + 4 * value.number, dw.FORM_sec_offset
        ).number

    def string(self, value: Value | None) -> bytes:
        """Nothing for a string in another file."""
        if value is None or value.form in (dw.FORM_string, *dw.SHARED_STRINGS):
            return value.data if value else b""
        section = ".debug_line_str" if value.form == dw.FORM_line_strp else ".debug_str"
        return self.word(section, self.string_offset(value), dw.FORM_string).data

    def _read_attributes(self, cursor: Cursor, forms: list[tuple[int, int, int]]) -> dict[int, Value]:
        return {
            attribute: Value(dw.FORM_sdata, constant, INFO, 0, 0)
            if form == dw.FORM_implicit_const
            else read_value(cursor, form)
            for attribute, form, constant in forms
        }

    def _read_abbreviations(self, until: int = 0) -> dict[int, _Abbreviation]:
        cursor, table = Cursor(self.sections[".debug_abbrev"], 0, self._table_offset), dict[int, _Abbreviation]()
        while until not in table and (code := cursor.uleb()):
            tag, has_children, forms = cursor.uleb(), bool(cursor.byte()), []
            while any(pair := (cursor.uleb(), cursor.uleb())):
                form = FORM_WIDE_REFERENCE if (self.version, pair[1]) == (2, dw.FORM_ref_addr) else pair[1]
                forms.append((pair[0], form, cursor.sleb() if form == dw.FORM_implicit_const else 0))
            size = sum(_SIZES[form] for _, form, _ in forms) if all(form in _SIZES for _, form, _ in forms) else None
            has_addresses = any(attribute in (dw.AT_low_pc, dw.AT_ranges, dw.AT_location) for attribute, _, _ in forms)
            table[code] = _Abbreviation(tag, has_children, forms, size, has_addresses)
        return table


def count_type_units(sections: Sections) -> int:
    """Those of version 4, which have a section of their own."""
    types, offset, count = sections.get(".debug_types", b""), 0, 0
    while offset < len(types):
        offset, count = offset + 4 + struct.unpack_from("<I", types, offset)[0], count + 1
    return count


def read_units(sections: Sections) -> Iterator[Unit]:
    info, offset = sections[INFO], 0
    while offset < len(info):
        length, version = struct.unpack_from("<IH", info, offset)
        if length >= 0xFFFFFFF0 or not 2 <= version <= 5:
            raise DwarfError("it is 64-bit DWARF, or of an unknown version")
        cursor = Cursor(info, 0, offset + 6, min(offset + 4 + length, len(info)))
        kind, address_size = (cursor.byte(), cursor.byte()) if version == 5 else (1, 0)
        table_offset, address_size = cursor.fixed(4), address_size or cursor.byte()
        if kind in _COMPILE_UNITS and address_size == 8:
            cursor.take(_COMPILE_UNITS[kind])
            yield Unit(sections, offset, version, table_offset, cursor)
        offset += 4 + length
