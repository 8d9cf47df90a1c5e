"""The line rows of moved code."""

from collections.abc import Callable, Iterator
from itertools import takewhile

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.formats.dwarf.lines import PROLOGUE_END, SEQUENCE_END, STATEMENT, Row
from hotfold.binary.formats.dwarf.old_unit import OldUnit
from hotfold.binary.link.debug.attributes import Carrier
from hotfold.binary.link.debug.stretches import COPY, GLUE, Role, Stretch
from hotfold.binary.program import Program


def _of_one_file(rows: list[Row], address: int) -> tuple[list[Row], list[Row]]:
    """gdb keeps the statements of only one file at an address. Returns the rows to write, and those that wait."""
    here = [row for row in rows if row.address == address]
    kept = list(takewhile(lambda row: row.file == here[0].file, here))
    if len(kept) == len(here):
        return rows, []
    waiting = [row for row in here[len(kept) :] if row.flags & STATEMENT]
    return [*kept, here[-1]._replace(flags=0), *rows[len(here) :]], waiting


class NewLines:
    def __init__(
        self, own_unit: OldUnit, unit_at: Callable[[int], OldUnit | None], program: Program, carrier: Carrier
    ) -> None:
        self._own_unit, self._unit_at, self._program, self._carrier = own_unit, unit_at, program, carrier
        self.postponed: dict[int, int] = {}
        """From an address whose statements had to wait, to the next."""

    def rows(self, fragments: list[list[Stretch]]) -> Iterator[Row]:
        return (row for fragment in fragments for row in self._sequence(fragment))

    def _sequence(self, fragment: list[Stretch]) -> Iterator[Row]:
        started = None  # The old address whose statements have just been given a place.
        postponed: list[Row] = []
        for stretch, following in zip(fragment, [*fragment[1:], None], strict=True):
            origin, start, end, kind, _, _, absorbed = stretch
            lost = [row._replace(address=start) for row in postponed]
            lost += self._of_dropped([each for each in absorbed if each != started], start)
            old = self._unit_at(origin) if stretch.site else self._own_unit
            if old is None:
                old, origin, kind = self._own_unit, stretch.site, GLUE
            rows = [] if kind == GLUE else old.lines.rows_in(origin, origin + (end - start if kind == COPY else 1))
            if origin == started:
                rows = [row for row in rows if row.address > origin]
            if not rows or rows[0].address > origin:
                rows.insert(0, old.lines.row_at(origin))
            started = started if kind == GLUE else origin
            after = origin + end - start
            if kind == COPY and not (following and following.origin == after and following.kind != GLUE):
                adopted = self._adopted(old, origin, after)
                rows, started = rows + adopted, after if adopted else started
            rows, postponed = [*lost, *self._placed(old, rows, start - origin)], []
            if lost and following and self._runs_on(origin, kind):
                rows, postponed = _of_one_file(rows, start)
                self.postponed |= {start: end} if postponed else {}
            yield from rows
        yield Row(fragment[-1].end, 1, 1, 0, SEQUENCE_END)

    def _of_dropped(self, addresses: list[int], start: int) -> Iterator[Row]:
        for address in addresses:
            if unit := self._unit_at(address):
                yield from self._placed(unit, self._statements(unit, address), start - address)

    def _runs_on(self, origin: int, role: Role) -> bool:
        return role != GLUE and self._program.isa.KIND[self._program.reader.at(origin).code] == Kind.PLAIN

    def _adopted(self, old: OldUnit, origin: int, after: int) -> list[Row]:
        """A statement that began with a jump that is gone now begins an instruction earlier, for breakpoints.

        The last row at an address is what tools show, and that stays the instruction's own.
        """
        lost = self._statements(old, after)
        if not lost or self._program.isa.KIND[self._program.reader.at(after).code] != Kind.JUMP:
            return []
        last = self._program.isa.decode(self._program.file.read(origin, after - origin), origin)[-1]
        if self._program.isa.KIND[last.code] != Kind.PLAIN:
            return []
        own = old.lines.row_at(last.ip)._replace(flags=STATEMENT | lost[0].flags & PROLOGUE_END)
        return [*(row._replace(address=last.ip) for row in lost), own]

    def _statements(self, old: OldUnit, address: int) -> list[Row]:
        return [row for row in old.lines.rows_in(address, address + 1) if row.flags & STATEMENT]

    def _placed(self, old: OldUnit, rows: list[Row], distance: int) -> Iterator[Row]:
        file = self._carrier.file
        return (Row(row.address + distance, file(old, row.file), *row[2:]) for row in rows)
