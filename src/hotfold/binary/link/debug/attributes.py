"""Carry the attributes of old entries over to a new unit."""

import posixpath
import struct

from hotfold.binary.formats.dwarf import names as dw
from hotfold.binary.formats.dwarf.expressions import carried_over
from hotfold.binary.formats.dwarf.lines import SourceFile
from hotfold.binary.formats.dwarf.lists import locations_of
from hotfold.binary.formats.dwarf.new_unit import Attribute, NewUnit, expression, number
from hotfold.binary.formats.dwarf.old_unit import OldUnit
from hotfold.binary.formats.dwarf.units import FORM_WIDE_REFERENCE, Entry, Value
from hotfold.binary.link.debug.instance import Instance
from hotfold.support.leb128 import sleb

_ALL_CODE = (0, 1 << 32)
_LOCATIONS = (dw.AT_location, dw.AT_frame_base, dw.AT_static_link)
_LEFT_OUT = frozenset(
    (
        *(dw.AT_sibling, dw.AT_low_pc, dw.AT_high_pc, dw.AT_ranges, dw.AT_entry_pc, dw.AT_object_pointer),
        *_LOCATIONS,
        *dw.ATS_ABOUT_CALL_SITES,
        *dw.ATS_ABOUT_VIEWS,
    )
)
_OF_THE_OLD_UNIT = frozenset(
    (dw.FORM_sec_offset, dw.FORM_loclistx, dw.FORM_rnglistx, dw.FORM_exprloc, *dw.ADDRESS_INDEXES)
)


class Carrier:
    def __init__(self, own_unit: OldUnit, new: NewUnit) -> None:
        self._own_unit, self._new = own_unit, new
        self._files: dict[tuple[int, int], int] = {}

    def file(self, old: OldUnit, old_number: int) -> int:
        key = old.unit.offset, old_number
        if key not in self._files:
            file = old.lines.files[old_number] if 0 <= old_number < len(old.lines.files) else SourceFile(b"", b"")
            if old.folder != self._own_unit.folder:
                file = file._replace(folder=posixpath.join(old.folder, file.folder) if file.folder else old.folder)
            self._files[key] = self._new.file_number(file, old_number)
        return self._files[key]

    def description(self, entry: Entry, old: OldUnit) -> list[Attribute]:
        """The attributes that do not depend on where the code is."""
        found = (self._plain(code, value, old) for code, value in entry.attributes.items() if code not in _LEFT_OUT)
        return [attribute for attribute in found if attribute]

    def attributes(self, entry: Entry, instance: Instance) -> list[Attribute]:
        """All but the addresses of its code."""
        found = (self._location(code, entry.attributes.get(code), instance) for code in _LOCATIONS)
        return [*self.description(entry, instance.old), *filter(None, found)]

    def _location(self, code: int, value: Value | None, instance: Instance) -> Attribute | None:
        unit = instance.old.unit
        if value is None or value.form in dw.BLOCKS:
            whole = carried_over(value.data, unit) if value and code == dw.AT_location else None
            if not whole or not instance.has_gaps(whole):
                return single_expression(code, value, instance)
            places = sorted(instance.places(_ALL_CODE, whole))
            return self._new.locations(code, places) if places else None
        places = [
            place
            for old in locations_of(unit, value)
            if old.start < old.end and (new := carried_over(old.expression, unit))
            for place in instance.places(old[:2], new)
        ]
        return self._new.locations(code, sorted(places)) if places else None

    def _plain(self, code: int, value: Value, old: OldUnit) -> Attribute | None:
        unit, form = old.unit, value.form
        if code in (dw.AT_decl_file, dw.AT_call_file):
            return number(code, self.file(old, value.number))
        if form in dw.UNIT_REFERENCES:
            return code, dw.FORM_ref_addr, struct.pack("<I", unit.offset + value.number)
        if form == FORM_WIDE_REFERENCE:
            return code, dw.FORM_ref_addr, struct.pack("<I", value.number)
        if form in dw.STRING_INDEXES:
            return code, dw.FORM_strp, struct.pack("<I", unit.string_offset(value))
        if form == dw.FORM_line_strp and self._new.version < 5:
            return code, dw.FORM_string, unit.string(value) + b"\0"
        if form == dw.FORM_sdata:
            return (code, form, sleb(value.number)) if value.number < 0 else number(code, value.number)
        stored = unit.sections[value.section][value.start : value.end]
        if form == dw.FORM_data16:
            return code, dw.FORM_block1, bytes([len(stored)]) + stored
        return None if form in _OF_THE_OLD_UNIT else (code, form, stored)


def single_expression(code: int, value: Value | None, instance: Instance) -> Attribute | None:
    new = carried_over(value.data, instance.old.unit) if value else None
    return expression(code, new.data) if new and instance.is_reliable(new) else None
