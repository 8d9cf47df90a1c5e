"""Addresses of code that reach their use by way of a getter, a variable or the later rows of a table."""

from collections.abc import Iterator
from itertools import islice

from hotfold.binary.arch.evidence import Mention, Place, Use, ValueFlow
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.program.code_index import CodeIndex
from hotfold.binary.program.observers.scan import Operands

_MAX_GETTER_BYTES = 64
_MAX_READERS = 16
_MAX_ROWS, _MAX_ROW_BYTES = 64, 64


def indirect_mentions(code: CodeIndex, mentions: list[Mention], operands: Operands) -> Iterator[Mention]:
    flow = code.target.value_flow(code)
    for mention in mentions:
        if Use.RETURNED in mention.uses.kinds:
            yield from _at_callers(code, flow, mention)
        for variable in sorted(mention.uses.stored_at):
            for site in operands.sites_naming(variable, variable + 1)[:_MAX_READERS]:
                if not code.isa.takes_address(instruction := code.reader.at(site)):
                    yield mention._replace(site=site, uses=flow.from_memory(instruction))
        if mention.row:
            yield from _in_later_rows(code, mention, operands)


def _at_callers(code: CodeIndex, flow: ValueFlow, mention: Mention) -> Iterator[Mention]:
    part = code.part_at(mention.site)
    if part and part.end - part.start <= _MAX_GETTER_BYTES:
        for _, call in islice(code.references.branches_to(part.start, part.start + 1), _MAX_READERS):
            if code.isa.KIND[call.code] == Kind.CALL:
                yield mention._replace(site=call.ip, uses=flow.from_place(call.next_ip, Place(code.isa.RESULT)))


def _in_later_rows(code: CodeIndex, mention: Mention, operands: Operands) -> Iterator[Mention]:
    """The table is taken to end at the next address that code names beyond its first row."""
    slots, targets = code.relocations.code_slots
    first, previous = int(slots.searchsorted(mention.row, side="right")), mention.row
    for slot, target in zip(*(column[first : first + _MAX_ROWS].tolist() for column in (slots, targets)), strict=True):
        named = operands.sites_naming(previous + 1, slot + 1)
        if slot - previous > _MAX_ROW_BYTES or any(code.part_at(site) != code.part_at(mention.site) for site in named):
            return
        previous = slot
        yield mention._replace(target=target)
