"""The unit that describes the moved functions of one old unit."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from hotfold.binary.formats.dwarf import names as dw
from hotfold.binary.formats.dwarf.lines import SourceFile
from hotfold.binary.formats.dwarf.new_unit import Attribute, Contribution, NewEntry, NewUnit, address, flag, number
from hotfold.binary.formats.dwarf.old_unit import OldUnit
from hotfold.binary.formats.dwarf.units import Entry
from hotfold.binary.link.debug.attributes import Carrier
from hotfold.binary.link.debug.call_sites import CallSites
from hotfold.binary.link.debug.instance import Instance
from hotfold.binary.link.debug.new_lines import NewLines
from hotfold.binary.link.debug.registers import Registers
from hotfold.binary.link.debug.stretches import Span, Stretch, joined
from hotfold.binary.program import Program

_SCOPES = (dw.TAG_lexical_block, dw.TAG_inlined_subroutine)
_CONTENTS = (
    *(dw.TAG_formal_parameter, dw.TAG_variable, dw.TAG_unspecified_parameters, dw.TAG_GNU_formal_parameter_pack),
    *(dw.TAG_template_type_parameter, dw.TAG_template_value_parameter, dw.TAG_imported_module),
)
_NAMED_PARENTS = (dw.TAG_namespace, dw.TAG_module, dw.TAG_class_type, dw.TAG_structure_type, dw.TAG_union_type)
_OF_THE_UNIT = (dw.AT_name, dw.AT_comp_dir, dw.AT_producer, dw.AT_language)
# gdb forgets a block that declares nothing.
_COPY_LABEL = NewEntry(dw.TAG_label, [(dw.AT_name, dw.FORM_string, b"hotfold.copy\0"), flag(dw.AT_artificial)])


class MovedFunction(NamedTuple):
    address: int
    fragments: list[list[Stretch]]
    registers: Registers


def _address(entry: Entry, code: int, instance: Instance) -> int:
    value = instance.old.unit.address(entry.attributes[code]) if code in entry.attributes else None
    return value.number if value and value.form == dw.FORM_addr else 0


class Companion:
    def __init__(
        self, old: OldUnit, unit_at: Callable[[int], OldUnit | None], program: Program, entries: Mapping[int, int]
    ) -> None:
        """`entries` gives each moved function's new address."""
        self._old, self._unit_at, self._program, self._entries = old, unit_at, program, entries
        self._new = NewUnit(old.unit.version, old.lines.version, SourceFile(old.folder, old.name_of(old.unit.root)))
        self._carrier = Carrier(old, self._new)
        self._call_sites = CallSites(self._carrier, program.reader, entries)
        self._lines = NewLines(old, unit_at, program, self._carrier)
        self._top = NewEntry(dw.TAG_compile_unit, [])
        self._namespaces: dict[int, NewEntry] = {}
        self._abstract: dict[int, NewEntry] = {}
        self._announced: set[Attribute] = set()
        self._spans: list[Span] = []

    def add(self, function: MovedFunction) -> None:
        spans = [(fragment[0].start, fragment[-1].end) for fragment in function.fragments]
        self._spans += spans
        self._new.rows += self._lines.rows(function.fragments)
        if function.address in self._old.functions:
            offset, parents = self._old.functions[function.address]
            entry = self._old.tree_at(offset)
            # gdb looks for names in a function's namespaces only once the unit has had one.
            self._parent(self._old, self._old.unit.parents_of_function(entry))
            copy = self._function(entry, function, joined(spans))
            self._parent(self._old, parents).children.append(copy)

    def finish(self) -> Contribution:
        """Names are looked up in the current unit first, so it needs the old one's private variables."""
        old = self._old
        for offset, parents in old.variables:
            self._parent(old, parents).children.append(self._variable(old, offset))
        return self._new.finish(self._some(old, old.unit.root, _OF_THE_UNIT), self._top.children, joined(self._spans))

    def _announce(self, old: OldUnit, call: Entry, link: int = dw.AT_abstract_origin) -> None:
        """gdb opens a unit for a breakpoint on an inlined function only if the unit also names it outside its code."""
        for origin in set(self._some(old, call, [link])) - self._announced:
            self._announced.add(origin)
            stub = NewEntry(dw.TAG_subprogram, [origin, number(dw.AT_inline, 1)])
            self._parent(old, old.unit.parents_of_function(call)).children.append(stub)

    def _variable(self, old: OldUnit, offset: int) -> NewEntry:
        nowhere = Instance(old, [], Registers(self._program.isa, 0, []), self._program.reader, ())
        return NewEntry(dw.TAG_variable, self._carrier.attributes(old.unit.entry_at(offset), nowhere))

    def _some(self, old: OldUnit, entry: Entry, codes: Sequence[int]) -> list[Attribute]:
        chosen = {code: value for code, value in entry.attributes.items() if code in codes}
        return self._carrier.description(Entry(entry.tag, chosen), old)

    def _parent(self, old: OldUnit, offsets: Sequence[int]) -> NewEntry:
        """They are only there to qualify a name, so a class is a mere declaration."""
        parent = self._top
        for offset in offsets:
            if offset not in self._namespaces:
                entry, self._namespaces[offset] = old.unit.entry_at(offset, with_children=False), parent
                if entry.tag in _NAMED_PARENTS:
                    attributes = self._some(old, entry, [dw.AT_name, dw.AT_export_symbols])
                    attributes += [flag(dw.AT_declaration)] * (entry.tag != dw.TAG_namespace)
                    self._namespaces[offset] = NewEntry(entry.tag, attributes)
                    parent.children.append(self._namespaces[offset])
            parent = self._namespaces[offset]
        return parent

    def _function(self, entry: Entry, function: MovedFunction, spans: list[Span]) -> NewEntry:
        """A debugger gives a line one breakpoint in each scope. So each further copy of any code gets its own scope."""
        stretches = list(chain.from_iterable(function.fragments))
        sites = {stretch.site for stretch in stretches}
        generations: dict[int, list[Stretch]] = {}
        for stretch in stretches:
            generations.setdefault(stretch.generation, []).append(stretch)

        def instance(own: list[Stretch]) -> Instance:
            return Instance(self._old, own, function.registers, self._program.reader, sites, entry)

        whole, start = instance(stretches), self._entries[function.address]
        attributes = [*self._carrier.attributes(entry, whole), flag(dw.AT_GNU_all_tail_call_sites)]
        copy = NewEntry(entry.tag, attributes + self._new.extent(spans, start), self._contents(entry, whole))
        for generation, own in generations.items():
            scopes = self._inner_scopes(entry, instance(own), self._inlined_calls(self._old, own, function.registers))
            if generation:
                extent = self._new.extent(joined((stretch.start, stretch.end) for stretch in own))
                scopes = [NewEntry(dw.TAG_lexical_block, extent, [_COPY_LABEL, *scopes])]
            copy.children += scopes
        copy.children += self._call_sites.of(entry, whole, start)
        return copy

    def _contents(self, entry: Entry, instance: Instance) -> list[NewEntry]:
        """The children that are no scopes."""
        found: list[NewEntry] = []
        for child in entry.children:
            if child.tag in _CONTENTS:
                attributes = self._carrier.attributes(child, instance)
                found.append(NewEntry(child.tag, attributes, self._contents(child, instance)))
            elif child.tag == dw.TAG_label and (new := instance.exact.first(_address(child, dw.AT_low_pc, instance))):
                attributes = self._carrier.description(child, instance.old)
                found.append(NewEntry(child.tag, [*attributes, address(dw.AT_low_pc, new)]))
        return found

    def _inner_scopes(self, entry: Entry, instance: Instance, calls: dict[int, list[NewEntry]]) -> list[NewEntry]:
        """Each of `calls` goes into the innermost scope that holds its old address."""
        found = []
        for child in entry.children:
            if child.tag not in _SCOPES:
                continue
            old_spans = instance.old.spans(child)
            if spans := instance.scopes(old_spans):
                first = _address(child, dw.AT_entry_pc, instance) or old_spans[0][0]
                start = instance.scopes.first(first, next((end for low, end in old_spans if low <= first < end), 0))
                attributes = self._carrier.attributes(child, instance)
                if is_inlined := child.tag == dw.TAG_inlined_subroutine:
                    self._announce(instance.old, child)
                attributes += self._new.extent(spans, start if is_inlined else None)
                own = {site: calls.pop(site) for site in list(calls) if any(a <= site < b for a, b in old_spans)}
                children = self._contents(child, instance) + self._inner_scopes(child, instance, own)
                found.append(NewEntry(child.tag, attributes, children))
            elif not old_spans:
                found += self._inner_scopes(child, instance, {})
        return [*found, *chain.from_iterable(calls.values())]

    def _inlined_calls(
        self, caller: OldUnit, stretches: list[Stretch], registers: Registers
    ) -> dict[int, list[NewEntry]]:
        """By the address of the call. One that was indirect, or led to a tail call, has become several callees."""
        by_site: dict[int, dict[int, list[Stretch]]] = {}
        for stretch in stretches:
            if stretch.site:
                callees, inner = (
                    by_site.setdefault(stretch.site, {}),
                    stretch._replace(inlined_at=stretch.inlined_at[1:]),
                )
                part = self._program.part_at(inner.site or inner.origin)
                # A cold part goes with the callee before it.
                callee = part.start if part and self._program.is_known_entry(part.start) else next(reversed(callees), 0)
                callees.setdefault(callee, []).append(inner)
        return {
            site: [call for each in callees.items() if (call := self._inlined_call(caller, site, *each, registers))]
            for site, callees in by_site.items()
        }

    def _inlined_call(
        self, caller: OldUnit, site: int, callee: int, stretches: list[Stretch], registers: Registers
    ) -> NewEntry | None:
        old = self._unit_at(callee)
        if not old or callee not in old.functions:
            return None
        offset, parents = old.functions[callee]
        entry, row = old.tree_at(offset), caller.lines.row_at(site)
        # addr2line follows only one such link.
        if origin := self._some(old, entry, [dw.AT_abstract_origin]):
            self._announce(old, entry)
        elif offset not in self._abstract:
            attributes = [*self._carrier.description(entry, old), number(dw.AT_inline, 1)]
            self._abstract[offset] = NewEntry(dw.TAG_subprogram, attributes)
            self._parent(old, parents).children.append(self._abstract[offset])
            if dw.AT_specification in entry.attributes:
                self._announce(old, entry, dw.AT_specification)
        start = next((each.start for each in stretches if callee in (each.origin, *each.absorbed)), None)
        if (later := self._lines.postponed.get(start or 0)) and any(each.start == later for each in stretches):
            start = later
        attributes = [
            *origin,
            *self._new.extent(joined((stretch.start, stretch.end) for stretch in stretches), start),
            number(dw.AT_call_file, self._carrier.file(caller, row.file)),
            number(dw.AT_call_line, row.line),
            number(dw.AT_call_column, row.column),
        ]
        registers = registers.of_callee()
        instance = Instance(old, stretches, registers, self._program.reader, {each.site for each in stretches}, entry)
        calls = self._inlined_calls(old, stretches, registers)
        children = self._contents(entry, instance) + self._inner_scopes(entry, instance, calls)
        is_foreign = old.unit is not self._old.unit
        # Its unit's private variables would be hidden by ours of the same name.
        for name in sorted(old.variable_names.keys() & self._old.variable_names.keys()) if is_foreign else ():
            if all(old.name_of(child) != name for child in entry.children):
                children.append(self._variable(old, old.variable_names[name]))
        return NewEntry(dw.TAG_inlined_subroutine, attributes, children, self._abstract.get(offset))
