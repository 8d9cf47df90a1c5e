"""The unit that describes the moved functions of one old unit."""

import posixpath
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hotfold.binary.dwarf import names as dw
from hotfold.binary.dwarf.expressions import FRAME, carried_over
from hotfold.binary.dwarf.lines import SEQUENCE_END, Row
from hotfold.binary.dwarf.lists import locations_of, spans_of
from hotfold.binary.dwarf.new_unit import Attribute, Contribution, NewEntry, NewUnit
from hotfold.binary.dwarf.old_unit import OldUnit
from hotfold.binary.dwarf.stretches import Stretch, Translation, joined
from hotfold.binary.dwarf.units import Entry, Value
from hotfold.binary.unwind.encoding import sleb, uleb
from hotfold.binary.unwind.rules import STACK_POINTER

_SCOPES = (dw.TAG_lexical_block, dw.TAG_inlined_subroutine)
_CONTENTS = (
    *(dw.TAG_formal_parameter, dw.TAG_variable, dw.TAG_unspecified_parameters, dw.TAG_GNU_formal_parameter_pack),
    *(dw.TAG_template_type_parameter, dw.TAG_template_value_parameter, dw.TAG_imported_module),
)
_NAMED_PARENTS = (dw.TAG_namespace, dw.TAG_module, dw.TAG_class_type, dw.TAG_structure_type, dw.TAG_union_type)
_LEFT_OUT = (
    *(dw.AT_sibling, dw.AT_low_pc, dw.AT_high_pc, dw.AT_ranges, dw.AT_entry_pc, dw.AT_object_pointer),
    *dw.ATS_ABOUT_CALL_SITES,
    *dw.ATS_ABOUT_VIEWS,
)
_LOCATIONS = (dw.AT_location, dw.AT_frame_base, dw.AT_static_link)


class MovedFunction(NamedTuple):
    address: int
    fragments: list[list[Stretch]]
    unreliable: int
    """The registers, by DWARF's numbers, that may not hold what they did."""


class _Instance(NamedTuple):
    """One copy of an old function's code."""

    old: OldUnit
    scopes: Translation
    locations: Translation
    unreliable: int


class Companion:
    def __init__(self, old: OldUnit, unit_at: Callable[[int], OldUnit | None]) -> None:
        self._old, self._unit_at, self._new = old, unit_at, NewUnit()
        self._top = NewEntry(dw.TAG_compile_unit, [])
        self._namespaces: dict[int, NewEntry] = {}
        self._abstract: dict[int, NewEntry] = {}
        self._spans: list[tuple[int, int]] = []

    def add(self, function: MovedFunction) -> None:
        old = self._old
        for fragment in function.fragments:
            self._new.rows += self._rows(fragment)
            self._spans.append((fragment[0].start, fragment[-1].end))
        if function.address not in old.functions:
            return
        stretches = [stretch for fragment in function.fragments for stretch in fragment]
        inlined: dict[int, list[Stretch]] = {}
        for stretch in stretches:
            if stretch.inlined_at:
                inlined.setdefault(stretch.inlined_at, []).append(stretch)
        # To the caller's scopes, inlined code is the call.
        outer = [
            each._replace(origin=each.inlined_at, is_copy=False, is_exact=False) if each.inlined_at else each
            for each in stretches
        ]
        calls = {
            site: call for site, own in inlined.items() if (call := self._inlined_call(site, own, function.unreliable))
        }
        offset, parents = old.functions[function.address]
        if copy := self._scope(old.unit.entry_at(offset), _instance(old, outer, function.unreliable), calls):
            self._parent(parents).children.append(copy)

    def finish(self) -> Contribution:
        """Names are looked up in the current unit first, so it needs the old one's private variables."""
        old = self._old
        nowhere = _instance(old, [], 0)
        for offset, parents in old.variables:
            self._parent(parents).children.append(
                NewEntry(dw.TAG_variable, self._attributes(old.unit.entry_at(offset), nowhere))
            )
        wanted = (dw.AT_name, dw.AT_comp_dir, dw.AT_producer, dw.AT_language)
        root = Entry(
            dw.TAG_compile_unit, {code: value for code, value in old.unit.root.attributes.items() if code in wanted}
        )
        return self._new.finish(
            self._attributes(root, nowhere), [*self._abstract.values(), *self._top.children], joined(self._spans)
        )

    def _parent(self, offsets: Sequence[int]) -> NewEntry:
        """Classes become namespaces: they are only there to qualify a name."""
        parent = self._top
        for offset in offsets:
            if offset not in self._namespaces:
                entry, self._namespaces[offset] = self._old.unit.entry_at(offset, with_children=False), parent
                if entry.tag in _NAMED_PARENTS:
                    name = (
                        self._attribute(dw.AT_name, entry.attributes[dw.AT_name], self._old)
                        if dw.AT_name in entry.attributes
                        else None
                    )
                    self._namespaces[offset] = NewEntry(dw.TAG_namespace, [name] if name else [])
                    parent.children.append(self._namespaces[offset])
            parent = self._namespaces[offset]
        return parent

    def _rows(self, fragment: list[Stretch]) -> Iterator[Row]:
        previous = None
        for origin, start, end, is_copy, inlined_at, is_exact in fragment:
            old = self._unit_at(origin) if inlined_at else self._old
            if old is None:
                old, origin, is_copy, is_exact = self._old, inlined_at, False, False
            starts_anew = is_exact and (is_copy or origin != previous)
            for row in (
                old.lines.rows_for(origin, origin + (end - start if is_copy else 1))
                if starts_anew
                else [old.lines.row_at(origin)]
            ):
                yield row._replace(address=start + row.address - origin, file=self._file(old, row.file))
            previous = origin
        yield Row(fragment[-1].end, 1, 1, 0, SEQUENCE_END)

    def _file(self, old: OldUnit, number: int) -> int:
        path = old.lines.files[number] if number < len(old.lines.files) else b""
        folders = [
            each.unit.string(each.unit.root.attributes.get(dw.AT_comp_dir))
            for each in (old, self._old)
            if old is not self._old
        ]
        return self._new.file_number(posixpath.join(folders[0], path) if len(set(folders)) > 1 else path)

    def _inlined_call(self, site: int, stretches: list[Stretch], unreliable: int) -> NewEntry | None:
        old = self._unit_at(stretches[0].origin)
        start = old and max(
            (address for address in old.functions if min(each.origin for each in stretches) - address >= 0), default=0
        )
        if not old or not start:
            return None
        entry = old.unit.entry_at(old.functions[start].offset)
        instance = _instance(old, stretches, unreliable | FRAME | 1 << STACK_POINTER)
        copy = self._scope(entry, instance, {})
        if copy is None:
            return None
        if start not in self._abstract:
            described = [each for each in self._attributes(entry, instance) if each[0] not in _LOCATIONS]
            self._abstract[start] = NewEntry(dw.TAG_subprogram, [*described, _number(dw.AT_inline, 1)])
        row = self._old.lines.row_at(site)
        place = {
            dw.AT_call_file: self._file(self._old, row.file),
            dw.AT_call_line: row.line,
            dw.AT_call_column: row.column,
        }
        attributes = [copy.attributes[-1], *(_number(code, value) for code, value in place.items())]
        return NewEntry(dw.TAG_inlined_subroutine, attributes, copy.children, self._abstract[start])

    def _scope(self, entry: Entry, instance: _Instance, calls: dict[int, NewEntry]) -> NewEntry | None:
        """The last attribute is its ranges. Each of `calls` goes into the innermost scope that holds its address."""
        old_spans = [span[:2] for span in spans_of(instance.old.unit, entry)]
        spans = instance.scopes(old_spans)
        if old_spans and not spans:
            return None
        copy = NewEntry(entry.tag, self._attributes(entry, instance) + ([self._new.ranges(spans)] if spans else []))
        for child in entry.children:
            if child.tag in _SCOPES + _CONTENTS and (inner := self._scope(child, instance, calls)):
                copy.children.append(inner)
        copy.children += [
            calls.pop(site) for site in list(calls) if any(start <= site < end for start, end in old_spans)
        ]
        return copy

    def _attributes(self, entry: Entry, instance: _Instance) -> list[Attribute]:
        converted = (
            self._location(code, value, instance) if code in _LOCATIONS else self._attribute(code, value, instance.old)
            for code, value in entry.attributes.items()
            if code not in _LEFT_OUT
        )
        return [attribute for attribute in converted if attribute]

    def _location(self, code: int, value: Value, instance: _Instance) -> Attribute | None:
        unit = instance.old.unit
        if value.form in dw.BLOCKS:
            expression = carried_over(value.data, unit, instance.unreliable)
            return None if expression is None else (code, dw.FORM_exprloc, uleb(len(expression)) + expression)
        places = [
            (*span, expression)
            for old in locations_of(unit, value)
            if (expression := carried_over(old.expression, unit, instance.unreliable))
            for span in instance.locations([old[:2]])
        ]
        return self._new.locations(code, sorted(places)) if places else None

    def _attribute(self, code: int, value: Value, old: OldUnit) -> Attribute | None:
        unit, form = old.unit, value.form
        if code in (dw.AT_decl_file, dw.AT_call_file):
            return _number(code, self._file(old, value.number))
        if form in dw.UNIT_REFERENCES:
            return code, dw.FORM_ref_addr, struct.pack("<I", unit.offset + value.number)
        if form in dw.STRING_INDEXES:
            return code, dw.FORM_strp, struct.pack("<I", unit.string_offset(value))
        if form == dw.FORM_line_strp:
            return code, dw.FORM_string, unit.string(value) + b"\0"
        if form == dw.FORM_sdata:
            return code, form, sleb(value.number)
        stored = unit.sections[value.section][value.start : value.end]
        if form == dw.FORM_data16:
            return code, dw.FORM_block1, bytes([len(stored)]) + stored
        return (
            None
            if form in (dw.FORM_sec_offset, dw.FORM_loclistx, dw.FORM_rnglistx, dw.FORM_exprloc, *dw.ADDRESS_INDEXES)
            else (code, form, stored)
        )


def _instance(old: OldUnit, stretches: list[Stretch], unreliable: int) -> _Instance:
    return _Instance(old, Translation(stretches), Translation(each for each in stretches if each.is_exact), unreliable)


def _number(code: int, value: int) -> Attribute:
    return code, dw.FORM_udata, uleb(max(value, 0))
