"""The calls that moved code makes, from which a debugger recovers arguments that the callee no longer holds."""

from collections.abc import Iterator, Mapping

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.reader import CodeReader
from hotfold.binary.formats.dwarf import names as dw
from hotfold.binary.formats.dwarf.expressions import address_expression
from hotfold.binary.formats.dwarf.new_unit import NewEntry, address, expression, flag
from hotfold.binary.formats.dwarf.units import Entry
from hotfold.binary.link.debug.attributes import Carrier, single_expression
from hotfold.binary.link.debug.instance import Instance

_TAGS = (dw.TAG_call_site, dw.TAG_GNU_call_site)


class CallSites:
    """They are made with GNU's codes, which a unit of version 5 turns into its own."""

    def __init__(self, carrier: Carrier, reader: CodeReader, entries: Mapping[int, int]) -> None:
        """`entries` gives each moved function's new address."""
        self._carrier, self._reader, self._entries = carrier, reader, entries

    def of(self, function: Entry, instance: Instance, entry_address: int) -> Iterator[NewEntry]:
        """Tail calls may lead back to a function, with other arguments than its caller passed. One entry says so."""
        pending, may_leave = [function], function.attributes.keys().isdisjoint(dw.ATS_ABOUT_CALL_SITES)
        while pending:
            entry = pending.pop()
            if entry.tag not in _TAGS:
                pending += reversed(entry.children)
            elif _is_tail_call(entry):
                may_leave = True
            else:
                yield from self._copies(entry, instance)
        if may_leave:
            yield NewEntry(dw.TAG_GNU_call_site, [address(dw.AT_low_pc, entry_address), flag(dw.AT_GNU_tail_call)])

    def _copies(self, site: Entry, instance: Instance) -> Iterator[NewEntry]:
        unit, attributes = instance.old.unit, site.attributes
        returns_to = attributes.get(dw.AT_call_return_pc) or attributes.get(dw.AT_low_pc)
        if not site.children or not returns_to:
            return
        old_address = unit.address(returns_to).number
        call = self._reader.at(old_address - self._reader.isa.JUMP_BYTES)
        if self._reader.isa.KIND[call.code] == Kind.CALL and call.near_branch_target in self._entries:
            code = address_expression(self._entries[call.near_branch_target])
            callee = [expression(dw.AT_GNU_call_site_target, code)]
        elif origin := attributes.get(dw.AT_call_origin) or attributes.get(dw.AT_abstract_origin):
            callee = self._carrier.description(Entry(site.tag, {dw.AT_abstract_origin: origin}), instance.old)
        else:
            return
        arguments = [argument for child in site.children if (argument := _argument(child, instance))]
        for new_address in instance.return_addresses(old_address) if arguments else ():
            yield NewEntry(dw.TAG_GNU_call_site, [address(dw.AT_low_pc, new_address), *callee], arguments)


def _is_tail_call(entry: Entry) -> bool:
    return dw.AT_call_tail_call in entry.attributes or dw.AT_GNU_tail_call in entry.attributes


def _argument(parameter: Entry, instance: Instance) -> NewEntry | None:
    attributes = parameter.attributes
    place = attributes.get(dw.AT_location)
    old_value = attributes.get(dw.AT_call_value) or attributes.get(dw.AT_GNU_call_site_value)
    value = single_expression(dw.AT_GNU_call_site_value, old_value, instance)
    if not place or not value:
        return None
    return NewEntry(dw.TAG_GNU_call_site_parameter, [expression(dw.AT_location, place.data), value])
