"""Find the jump tables that a function's indirect jumps go through.

A table is followed only if its address is the same on every path, and nothing can change it. Its size need not be
proven: where no mask or comparison bounds the index, the copy tests it and takes the old way if it lies outside.
"""

from typing import NamedTuple

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.operations import NO_REGISTER, Dispatch
from hotfold.binary.arch.target import Paths
from hotfold.binary.recover.body import Body

_MAX_ENTRIES = 1 << 16
_BYTE_VALUES = 256


class Resolved(NamedTuple):
    dispatch: Dispatch
    base_value: int
    anchor: int | None
    targets: tuple[int | None, ...]
    is_bounded: bool

    @property
    def address(self) -> int:
        return self.base_value + self.dispatch.displacement

    @property
    def end(self) -> int:
        return self.address + len(self.targets) * self.dispatch.width


class TableFinder:
    def __init__(self, body: Body) -> None:
        self._body, self._program, self._listing = body, body.program, body.listing
        self.resolved: dict[int, Resolved] = {}
        """By the index of the jump."""
        self.no_return: set[int] = set()
        """The calls that the proofs take not to return."""
        self.seen_targets: set[int] = set()
        """Those of every table that was met, followed or not."""
        self.crossed: set[int] = set()
        is_marked = any(self._program.observers.marks.within(start, end) for start, end, _ in body.parts)
        self.through_thunks = body.jumps_through_thunks() if is_marked else {}
        """The jumps through thunks, unless they are tail calls for want of labels. None is followed."""
        self._numbers: dict[tuple[int, int | None, int], int] = {}
        """Those by which the listing knows the tables."""
        self._entries: dict[tuple[int, int, int | None, int | None], tuple[tuple[int | None, ...], bool]] = {}

    def jumps(self) -> list[int]:
        kinds = self._listing.kinds
        return [index for index in self._listing.special if kinds[index] == Kind.INDIRECT_JUMP] + [*self.through_thunks]

    def discover(self) -> None:
        """Trust what the paths known so far show. Each table adds paths, so `confirm` has the last word."""
        while True:
            paths = self._paths({0})
            untried = [jump for jump in self.jumps() if jump not in self.resolved]
            found = {jump: table for jump in untried if (table := self._resolve(jump, paths))}
            if not found:
                return
            self.resolved |= found
            for jump, table in found.items():
                self._add_paths(jump, table)

    def confirm(self, entries: set[int]) -> bool:
        """Drop the tables whose proofs fail if code may also start at `entries`. True if none was dropped."""
        paths, count = self._paths(entries), len(self.resolved)
        for jump, table in list(self.resolved.items()):
            again = self._resolve(jump, paths)
            is_entered = any(index in entries for index in range(table.dispatch.load + 1, jump + 1))
            if again and again[:3] == table[:3] and _is_subset(again.targets, table.targets) and not is_entered:
                self.resolved[jump] = again
            elif again and again[:3] == table[:3] and not is_entered and None not in table.targets:
                self.resolved[jump] = table._replace(is_bounded=False)
            else:
                del self.resolved[jump]
        self.crossed = paths.crossed
        return len(self.resolved) == count

    def _paths(self, entries: set[int]) -> Paths:
        pads = {self._listing.index_at[pad] for pad in self._body.pads}
        is_fixed, unkept = not self._program.file.is_position_independent, self._program.observers.unkept_registers
        return self._program.target.paths(self._listing, entries | pads, is_fixed, self._returns, unkept)

    def _returns(self, call: int) -> bool:
        if self._program.never_returns(self._listing.instructions[call].near_branch_target):
            self.no_return.add(call)
        return call not in self.no_return

    def _add_paths(self, jump: int, table: Resolved) -> None:
        key = table.address, table.anchor, len(table.targets)
        if key not in self._numbers:
            self._numbers[key] = -1 - len(self._numbers)
            self._add_targets(self._numbers[key], table)
        self._listing.arrivals.setdefault(self._numbers[key], []).append(jump)

    def _add_targets(self, number: int, table: Resolved) -> None:
        body, listing = self._body, self._listing
        targets = [target for target in dict.fromkeys(table.targets) if target is not None]
        for target in targets:
            if target not in listing.index_at and self._is_case(target):
                body.absorb(target)
        body.settle()
        self.seen_targets.update(targets)
        for target in targets:
            if target in listing.index_at:
                listing.arrivals.setdefault(listing.index_at[target], []).append(number)

    def _resolve(self, jump: int, paths: Paths) -> Resolved | None:
        tables = self._program.target.tables
        dispatch = None if jump in self.through_thunks else tables.match_dispatch(self._listing, jump)
        if dispatch is None:
            return None
        base_value = 0 if dispatch.base == NO_REGISTER else paths.constant(dispatch.base, dispatch.load)
        anchor = paths.constant(dispatch.anchor, dispatch.add) if dispatch.is_relative else None
        if base_value is None or (dispatch.is_relative and anchor is None):
            return None
        key = (
            base_value + dispatch.displacement,
            dispatch.width,
            anchor,
            paths.maximum(dispatch.selector, dispatch.load),
        )
        if key not in self._entries:
            self._entries[key] = self._read_entries(*key)
        targets, is_bounded = self._entries[key]
        # The copy would test the index, and take the old way with other flags to wherever the rest of the table leads.
        if (
            targets
            and not is_bounded
            and self._program.is_live(self._listing.addresses[dispatch.load], self._program.isa.FLAGS)
        ):
            return None
        return Resolved(dispatch, base_value, anchor, targets, is_bounded) if targets else None

    def _read_entries(
        self, address: int, width: int, anchor: int | None, maximum: int | None
    ) -> tuple[tuple[int | None, ...], bool]:
        """The targets, and whether they cover every index up to `maximum`."""
        program = self._program
        taken = program.references.taken
        following = taken.searchsorted(address, side="right")
        limit = (int(taken[following]) - address) // width if following < len(taken) else _MAX_ENTRIES
        # A proven bound outranks the next address that code loads, which may only seem to be one.
        targets: list[int | None] = []
        for number in range(min(limit if maximum is None else maximum + 1, _MAX_ENTRIES)):
            target = self._entry(address + width * number, width, anchor)
            if target is None or not self._is_case(target, may_be_unreachable=number > 0):
                break
            targets.append(target)
        cases = [target for target in targets if target is not None and self._is_case(target)]
        is_bounded = maximum is not None and len(targets) > maximum
        if maximum is not None and not is_bounded:
            # An interpreter masks its opcode, and has fewer handlers than the mask allows.
            slots = range(address + width * len(targets), address + width * (maximum + 1), width)
            is_bounded = anchor is None and maximum < _BYTE_VALUES and all(map(self._is_plain_word, slots))
            targets = targets + [self._spare_entry(slot) for slot in slots] if is_bounded else targets[:limit]
        is_usable = cases and program.file.is_constant(address, width * len(targets))
        # A switch's table of distances has no name by which a program could get at it.
        may_change = anchor is None and program.observers.patching.may_change_table(address, address + 8 * len(targets))
        if (
            not is_usable
            or may_change
            or self._body.holds(address)
            or any(program.is_live(case, self._program.isa.FLAGS) for case in set(cases))
        ):
            self.seen_targets.update(cases)
            return (), False
        return tuple(targets), is_bounded

    def _entry(self, slot: int, width: int, anchor: int | None) -> int | None:
        relocations = self._program.relocations
        if anchor is None:
            return relocations.pointer_at(slot)
        word = self._program.file.read(slot, width)
        return (
            None
            if len(word) < width or relocations.touches(slot, slot + width)
            else anchor + int.from_bytes(word, "little", signed=True)
        )

    def _is_case(self, target: int, may_be_unreachable: bool = False) -> bool:
        """Compilers point the cases that cannot happen at the end of the function."""
        if target in self._listing.index_at:
            return target != self._body.parts[0].start or may_be_unreachable
        if may_be_unreachable and any(target == part.end for part in self._body.parts):
            return True
        part = self._program.part_at(target)
        if part is None or self._body.holds(target) or (part.frame is None) != (self._body.parts[0].frame is None):
            return False
        return not self._program.is_function(part) or not self._program.is_known_entry(part.start)

    def _is_plain_word(self, slot: int) -> bool:
        """Whether the word is constant, and either a function's start or nothing that could run."""
        program = self._program
        target = program.relocations.pointer_at(slot)
        if not program.file.is_constant(slot, 8) or (target is None and program.relocations.touches(slot, slot + 8)):
            return False
        return not program.reader.is_code(target or 0) or bool(target and program.part_starting_at(target))

    def _spare_entry(self, slot: int) -> int | None:
        target = self._program.relocations.pointer_at(slot)
        return target if target and self._program.reader.is_code(target) else None


def _is_subset(some: tuple[int | None, ...], others: tuple[int | None, ...]) -> bool:
    return some is others or set(some) <= set(others)
