"""An old compile unit: its functions and lines, and the edits that keep a debugger's breakpoints out of patches.

A breakpoint is a byte written into the code. Inside a patch it would change where the jump goes.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hotfold.binary.formats.dwarf import lines
from hotfold.binary.formats.dwarf import names as dw
from hotfold.binary.formats.dwarf.lines import LineTable, Row
from hotfold.binary.formats.dwarf.lists import spans_of
from hotfold.binary.formats.dwarf.units import Entry, Unit, Value
from hotfold.support.leb128 import uleb

_TELLING = {dw.AT_name, dw.AT_external}
PatchEnds = Mapping[int, int]
"""From each address inside a patch to the address after it."""


class Edit(NamedTuple):
    section: str
    offset: int
    data: bytes
    is_appended: bool = False
    """If so, `offset` is that of the field of `.debug_info` that must point at the data."""


class Placed(NamedTuple):
    offset: int
    parents: tuple[int, ...]


class OldUnit:
    def __init__(self, unit: Unit) -> None:
        self.unit, self.lines = unit, LineTable(unit)
        self.folder = self.lines.folder
        self._trees: dict[int, Entry] = {}
        self._spans: dict[Entry, list[tuple[int, int]]] = {}
        self.functions: dict[int, Placed] = {}
        """By the start of each of their ranges."""
        self.variables: list[Placed] = []
        """Those that only this unit can name."""
        self.variable_names: dict[bytes, int] = {}
        """The offsets of those that need no qualifier."""
        for offset, entry, parents in unit.addressed_entries():
            if entry.tag == dw.TAG_subprogram:
                self.functions.update((span.start, Placed(offset, parents)) for span in spans_of(unit, entry))
            elif (entry.attributes | unit.declaration_of(entry)[1].attributes).keys() & _TELLING == {dw.AT_name}:
                self.variables.append(Placed(offset, parents))
                if not parents and (name := self.name_of(entry)):
                    self.variable_names[name] = offset

    def name_of(self, entry: Entry) -> bytes:
        return self.unit.string(entry.attributes.get(dw.AT_name))

    def tree_at(self, offset: int) -> Entry:
        if offset not in self._trees:
            self._trees[offset] = self.unit.entry_at(offset)
        return self._trees[offset]

    def spans(self, entry: Entry) -> list[tuple[int, int]]:
        if entry not in self._spans:
            self._spans[entry] = [span[:2] for span in spans_of(self.unit, entry) if span.start < span.end]
        return self._spans[entry]

    def line_edits(self, patch_ends: PatchEnds) -> Iterator[Edit]:
        table = self.lines
        if not any(row.address in patch_ends and not row.flags & lines.SEQUENCE_END for row in table.rows):
            return
        rows: list[Row] = []
        for row in reversed(table.rows):
            if row.flags & lines.SEQUENCE_END or row.address not in patch_ends:
                rows.append(row)
            elif rows and patch_ends[row.address] < rows[-1].address:
                rows.append(row._replace(address=patch_ends[row.address]))
        # Other sections hold the offsets of line programs, so none may grow where it is.
        program, room = lines.encode_rows(reversed(rows), table.coding), table.end - table.start
        if len(program) <= room:
            yield Edit(lines.LINE, table.start, program.rjust(room, lines.NO_OPERATION))
        else:
            pointer = self.unit.root.attributes[dw.AT_stmt_list]
            body = self.unit.sections[lines.LINE][pointer.number + 4 : table.start] + program
            yield Edit(lines.LINE, pointer.start, len(body).to_bytes(4, "little") + body, is_appended=True)
            yield Edit(lines.LINE, table.start, lines.NO_OPERATION * room)

    def scope_edits(self, function: Entry, patch_ends: PatchEnds) -> Iterator[Edit]:
        pending = [*function.children]
        while pending:
            entry = pending.pop()
            pending += entry.children
            for span in spans_of(self.unit, entry):
                if span.start in patch_ends:
                    step = min(patch_ends[span.start], span.end) - span.start
                    if moved := _changed(span.first, step):
                        yield moved
                    shrunk = -step * span.second_is_length if moved else span.start - span.end
                    yield from filter(None, [_changed(span.second, shrunk)])
            for attribute in (dw.AT_entry_pc, *([dw.AT_low_pc] if entry.tag == dw.TAG_label else [])):
                value = self.unit.address(entry.attributes[attribute]) if attribute in entry.attributes else None
                if value and value.form == dw.FORM_addr and value.number in patch_ends:
                    yield from filter(None, [_changed(value, patch_ends[value.number] - value.number)])


def _changed(value: Value, step: int) -> Edit | None:
    """None if the new number does not fit."""
    size, number = value.end - value.start, value.number + step
    if value.form != dw.FORM_udata:
        return Edit(value.section, value.start, number.to_bytes(size, "little")) if size else None
    if len(uleb(number)) > size:
        return None
    return Edit(
        value.section, value.start, bytes(number >> 7 * byte & 0x7F | 0x80 * (byte < size - 1) for byte in range(size))
    )
