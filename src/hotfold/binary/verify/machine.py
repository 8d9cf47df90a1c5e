"""The symbolic state of one side: registers, flags, and the stack slots that are private.

A slot is private if it lies below `floor`, where the stack pointer stood when the two sides last agreed, and no pointer
to such a slot has been put to an unknown use since. Accesses to all other memory are events, which both sides must
make alike and in the same order.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hotfold.binary.arch import terms
from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.arch.terms import Term
from hotfold.binary.verify.failure import Mismatch

IMAGE: Term = ("load address",)
STACK: Term = ("stack",)
WORD_BYTES = 8
LOAD = "load"


class Event(NamedTuple):
    action: Term
    slots: dict[int, Term]
    """The private slots that it could reach."""


class Call(NamedTuple):
    """One that has not returned yet."""

    site: int
    returns_to: int
    slot: int


class Names(dict[Term, Term]):
    """Gives each distinct result a short name, so that no term grows with the length of a path."""

    def of(self, term: Term) -> Term:
        return self.setdefault(term, (("result", len(self)),))


def _unobserved(event: Event) -> Term:
    raise AssertionError("The machine is not running.")


@dataclass(slots=True)
class SymbolicMachine:
    isa: InstructionSet
    is_new: bool
    is_fixed: bool
    values: list[Term]
    base: Term | None = STACK
    """What `floor` and the keys of `slots` are offsets from."""
    floor: int = 0
    slots: dict[int, Term] = field(default_factory=dict)
    released: frozenset[int] = frozenset()
    """The slots that were popped, and not written since."""
    is_exposed: bool = False
    calls: tuple[Call, ...] = ()
    names: Names = field(default_factory=Names)
    """Shared with the other side."""
    observe: Callable[[Event], Term] = _unobserved
    read_constant: Callable[[Term, int], Term] | None = None
    """While set, it answers loads, which are then no events."""
    version: int = 0
    """It changes with anything that an unwinder could read."""

    def copy(self) -> "SymbolicMachine":
        state = [*self.values], self.base, self.floor, {**self.slots}, self.released, self.is_exposed, self.calls
        return SymbolicMachine(self.isa, self.is_new, self.is_fixed, *state, self.names)

    @property
    def stack_offset(self) -> int:
        return terms.split(self.values[self.isa.STACK_POINTER])[1]

    def address(self, in_image: int) -> Term:
        return terms.add(0 if self.is_fixed else IMAGE, in_image)

    def in_image(self, term: Term) -> int | None:
        base, offset = terms.split(term)
        return offset if base == (None if self.is_fixed else IMAGE) else None

    def value(self, location: int) -> Term:
        return self.values[location]

    def operand(self, location: int) -> Term:
        return self._given_away(self.values[location])

    def applied(self, function: Hashable, arguments: Sequence[Term]) -> Term:
        return self.names.of((function, *arguments))

    def assign(self, location: int, value: Term) -> None:
        if location == self.isa.STACK_POINTER:
            self._move_stack(value)
        self.values[location] = value
        self.version += self.isa.CALLEE_SAVED >> location & 1

    def load(self, address: Term, size: int) -> Term:
        if self.read_constant:
            return self.read_constant(address, size)
        if self._private_slot(address, size) is not None:
            return self.content(address)
        return terms.low(self.observe(Event(((LOAD, size), address), self._reached(address, size))), 8 * size)

    def store(self, address: Term, size: int, value: Term) -> None:
        if (slot := self._private_slot(address, size)) is not None:
            self._write_slot(slot, value)
        else:
            self.observed(("store", size), [self._given_away(value)], address, size, True)

    def observed(
        self, action: Hashable, inputs: Sequence[Term], address: Term | None, size: int, is_written: bool
    ) -> Term:
        base, offset = terms.split(0 if address is None else address)
        if address is not None and not size:
            self._given_away(address)
        result = self.observe(Event((action, address or 0, *inputs), self._reached(address or 0, size)))
        if base == self.base and is_written:
            # The event has compared what is left of their old contents.
            for slot in range(offset - offset % WORD_BYTES, min(offset + size, self.floor), WORD_BYTES):
                self._write_slot(slot, self.applied(slot, [result]))
        return result

    def call(self, site: int, returns_to: int) -> None:
        self.calls += (Call(site, returns_to, self.stack_offset),)
        self._write_slot(self.stack_offset, (("return address", self.is_new, returns_to),))

    def returned(self) -> Term:
        top = self.values[self.isa.STACK_POINTER]
        if not self.calls:
            return self.load(top, WORD_BYTES)
        call, self.calls = self.calls[-1], self.calls[:-1]
        if self.content(top) != (("return address", self.is_new, call.returns_to),):
            raise Mismatch("code that was inlined depends on its return address")
        return self.address(call.returns_to)

    def release_red_zone(self) -> None:
        """Where a function starts or ends."""
        top = self.stack_offset
        self.released |= {*range(top - self.isa.RED_ZONE_BYTES - WORD_BYTES, top, WORD_BYTES)}
        self.released |= {slot for slot in self.slots if slot < top}

    def content(self, address: Term) -> Term:
        return content(self.slots, self.base, address)

    def differences(self, other: "SymbolicMachine") -> int:
        """The mask of registers and flags that hold something else there."""
        return sum(1 << location for location, value in enumerate(self.values) if value != other.values[location])

    def agree(self) -> None:
        """Both sides have the same stack, so nothing in it is private any more."""
        self.floor, self.slots, self.released, self.is_exposed = self.stack_offset, {}, frozenset(), False
        self.version += 1

    def substitute(self, values: dict[Term, Term]) -> None:
        self.values = terms.all_substituted(self.values, values)
        self.slots = dict(zip(self.slots, terms.all_substituted(self.slots.values(), values), strict=True))
        self.version += 1

    def _given_away(self, term: Term) -> Term:
        base, offset = terms.split(term)
        self.is_exposed |= base == self.base and offset < self.floor
        return term

    def _private_slot(self, address: Term, size: int) -> int | None:
        base, offset = terms.split(address)
        is_private = base == self.base and offset < self.floor and not self.is_exposed
        return offset if is_private and size == WORD_BYTES and offset % WORD_BYTES == 0 else None

    def _reached(self, address: Term, size: int) -> dict[int, Term]:
        base, offset = terms.split(address)
        if base == self.base and size:
            return {slot: each for slot, each in self.slots.items() if offset - WORD_BYTES < slot < offset + size}
        return self._without_return_addresses() if self.is_exposed else {}

    def _without_return_addresses(self) -> dict[int, Term]:
        return {slot: each for slot, each in self.slots.items() if all(slot != call.slot for call in self.calls)}

    def _write_slot(self, slot: int, value: Term) -> None:
        self.slots[slot], self.released = value, self.released - {slot}
        self.version += 1
        self._forget_beyond_red_zone(self.stack_offset)

    def _forget_beyond_red_zone(self, stack_offset: int) -> None:
        for slot in self.slots if self.is_new else ():
            if slot < stack_offset - self.isa.RED_ZONE_BYTES:
                self.slots[slot] = ("what a signal left",)

    def _move_stack(self, value: Term) -> None:
        base, offset = terms.split(value)
        if base == self.base:
            self.released |= {slot for slot in self.slots if self.stack_offset <= slot < offset}
            self.floor = max(self.floor, offset)
            self._forget_beyond_red_zone(offset)
        elif self.calls:
            raise Mismatch("code that was inlined switches stacks")
        else:
            self.observe(Event(("switch of stacks", value), {**self.slots}))
            self.base, self.floor, self.slots, self.released, self.is_exposed = base, offset, {}, frozenset(), False


def content(slots: dict[int, Term], base: Term | None, address: Term) -> Term:
    """What a word holds, without an event. The keys of `slots` are offsets from `base`."""
    own_base, offset = terms.split(address)
    return slots.get(offset, ("content", address)) if own_base == base else ("content", address)


def differing_slots(new: dict[int, Term], old: dict[int, Term], released: frozenset[int]) -> list[int]:
    """What the old code has popped holds nothing."""
    return [slot for slot in new.keys() | old.keys() if new.get(slot) != old.get(slot) and slot not in released]
