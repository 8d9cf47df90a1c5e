"""Jumps through tables: a load from constant memory is no event, and each index gives a pair to go on from.

The address map claims each table's size and the values of its registers. They are taken as true while the function is
compared, and proven afterwards, once all paths through the new code are known.
"""

from functools import cache
from typing import Any, NamedTuple

from hotfold.binary.arch import terms
from hotfold.binary.arch.operations import NO_REGISTER
from hotfold.binary.arch.terms import Term
from hotfold.binary.formats.unwind.cfi import State
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.machine import IMAGE, WORD_BYTES
from hotfold.binary.verify.pairs import Pairs
from hotfold.binary.verify.proofs import Code
from hotfold.binary.verify.relation import INDEX, Relation

_MAX_ENTRIES = 1 << 16
_ENTRY = "entry"


class Assumption(NamedTuple):
    """About a register before a new instruction."""

    address: int
    register: int
    number: int
    old_address: int
    old_register: int
    """Where the old code has the same value, if it does."""


class TableJump(NamedTuple):
    """Its terms depend on nothing but `INDEX`."""

    new_target: Term
    old_target: Term
    entries_read: tuple[Term, ...]
    size: int
    relation: Relation
    state: State


class Tables:
    def __init__(self, pairs: Pairs) -> None:
        self._pairs, self._files = pairs, pairs.files
        self._image: Term = 0 if pairs.files.is_fixed else IMAGE
        self.constants: set[Assumption] = set()
        """The register holds that address."""
        self.bounds: set[Assumption] = set()
        """The register is less than that number."""
        self._jumps: dict[int, list[int]] = {}
        self._targets: dict[TableJump, tuple[list[int], list[int]]] = {}
        self._stale: dict[TableJump, int] = {}

    def entry(self, is_new: bool, address: Term, size: int) -> Term:
        return self._fold(((_ENTRY, is_new, size), address))

    def follow(self, address: int, old_address: int, jump: TableJump, stale: int) -> None:
        if jump.size > _MAX_ENTRIES:
            raise Mismatch("a table is too large")
        if jump not in self._targets or stale & ~self._stale[jump]:
            self._stale[jump], indexed = stale | self._stale.get(jump, 0), jump.relation.indexed()
            pairs = [pair for index in range(jump.size) if (pair := self._pair_entry(jump, indexed, index))]
            self._targets.setdefault(jump, ([*{new: 0 for new, _ in pairs}], [*{old: 0 for _, old in pairs}]))
        new, old = self._targets[jump]
        known = self._jumps.setdefault(address, new), self._pairs.old_paths.table_jumps.setdefault(old_address, old)
        if known != (new, old):
            raise Mismatch("a jump goes through different tables")

    def prove(self, entries: list[tuple[int, int]]) -> None:
        """The old code will do too: its registers have the same values, and no inlined code renames or saves them."""
        new, old = cache(lambda: self._new_code(entries)), cache(lambda: self._old_code(entries))
        for assumptions, check in ((self.constants, Code.check_constant), (self.bounds, Code.check_below)):
            for address, register, number, old_address, old_register in sorted(assumptions):
                try:
                    check(new(), address, register, number)
                except Mismatch:
                    self._pairs.new_address = address
                    if old_register == NO_REGISTER or not self._files.old_frames.range_at(old_address):
                        raise
                    check(old(), old_address, old_register, number)

    def _new_code(self, entries: list[tuple[int, int]]) -> Code:
        pairs, starts = self._pairs, [*(new for new, _ in entries), *sorted(self._pairs.pads)]
        return Code(self._files, self._files.new_code, starts, self._jumps, pairs.is_own, pairs.old_paths.late_calls)

    def _old_code(self, entries: list[tuple[int, int]]) -> Code:
        """As far as the new code stands for it."""
        pairs, paths, frames = self._pairs, self._pairs.old_paths, self._files.old_frames
        ranges = set(map(frames.range_at, paths.addresses | pairs.old_addresses()))
        leaving = {
            call
            for call, returns in paths.returns.items()
            if all(each and isinstance(pairs.next_new(each, []), int) for each in returns)
        }
        starts = [*(old for _, old in entries), *sorted(paths.pads)]
        return Code(
            self._files,
            self._files.old_code,
            starts,
            paths.table_jumps,
            lambda each: frames.range_at(each) in ranges,
            (),
            leaving,
        )

    def _pair_entry(self, jump: TableJump, indexed: list[Term], index: int) -> tuple[int, int] | None:
        """Returns the new target and the old, unless both sides fault."""
        files, wanted = self._files, [jump.new_target, jump.old_target, *indexed, *jump.entries_read]
        new_target, old_target, *values = terms.all_substituted(wanted, {INDEX: index}, self._fold)
        if any(map(_is_unread, values[len(indexed) :])):
            raise Mismatch("a table's address is not known")
        new, old = self._in_image(new_target), self._in_image(old_target)
        if old is None or not files.old_code.is_code(old):
            if new is not None and files.is_executable(new):
                raise Mismatch(f"entry {index} of a table led to no code before")
            return None
        if new is None:
            raise Mismatch(f"entry {index} of a table leads to no code")
        self._pairs.check_indirect_target(new, old)
        self._pairs.push(
            new, old, jump.relation.replaced(dict(zip(indexed, values, strict=False))), jump.state, self._stale[jump]
        )
        return new, old

    def _in_image(self, term: Term) -> int | None:
        """None for a plain number, in a file that may be loaded anywhere."""
        base, offset = terms.split(term)
        if base not in (None, IMAGE):
            raise Mismatch("where a jump through a table goes is not known")
        return offset if (base or 0) == self._image else None

    def _fold(self, term: tuple[Any, ...]) -> Term:
        """Read an entry, once its address is known."""
        if not _is_unread(term):
            return term
        (_, is_new, size), (base, slot), files = term[0], terms.split(term[1]), self._files
        if (base or 0) != self._image:
            return term
        file, relocations = (files.new, files.new_relocations) if is_new else (files.old, files.old_relocations)
        pointer = relocations.pointer_at(slot) if size == WORD_BYTES else None
        if not file.is_constant(slot, size) or (pointer is None and relocations.touches(slot, slot + size)):
            raise Mismatch(f"the entry at {slot:#x} of a table is not known before the program runs")
        return int.from_bytes(file.read(slot, size), "little") if pointer is None else terms.add(self._image, pointer)


def _is_unread(term: Term) -> bool:
    return isinstance(term, tuple) and isinstance(term[0], tuple) and term[0][0] == _ENTRY
