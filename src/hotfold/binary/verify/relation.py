"""How the states of the two sides are related at a pair of addresses.

A relation forgets how each value came about, and keeps which places hold the same one. So only a few can arise at any
pair, and a loop closes on one that was seen.
"""

from enum import Enum, auto
from typing import Any, NamedTuple

from hotfold.binary.arch import terms
from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.arch.terms import Term
from hotfold.binary.verify.machine import IMAGE, STACK, Call, Names, SymbolicMachine, differing_slots

INDEX: Term = ("index",)
"""Of the jump table that is being read."""


class Detail(Enum):
    """What a relation keeps, besides equalities and addresses in the stack."""

    NONE = auto()
    CONSTANTS = auto()
    TABLE_ENTRIES = auto()  # Where the sides differ: constants, and what follows from `INDEX` alone.


class Side(NamedTuple):
    values: tuple[Term, ...]
    floor: int = 0
    slots: tuple[tuple[int, Term], ...] = ()
    released: frozenset[int] = frozenset()
    is_exposed: bool = False
    calls: tuple[Call, ...] = ()


class Relation(NamedTuple):
    new: Side
    old: Side

    def machines(self, isa: InstructionSet, is_fixed: bool, stale: int = 0) -> tuple[SymbolicMachine, SymbolicMachine]:
        """Nothing is known of what the new side has in the `stale` registers and flags."""
        names, unknowns = Names(), [unknown(location) for location in range(isa.FLAGS.bit_length())]
        unknowns[isa.STACK_POINTER] = STACK

        def machine(side: Side, is_new: bool) -> SymbolicMachine:
            values, floor, slots, released, is_exposed, calls = side
            state = [*(values or unknowns)], STACK, floor, dict(slots), released, is_exposed, calls
            return SymbolicMachine(isa, is_new, is_fixed, *state, names)

        new = machine(self.new, True)
        for location in range(stale.bit_length()):
            if stale >> location & 1:
                new.values[location] = (("stale", location),)
        return new, machine(self.old, False)

    def indexed(self) -> list[Term]:
        """The values that depend on `INDEX`."""
        return [term for side in self for term in side.values if INDEX in terms.unknowns_in(term)]

    def replaced(self, values: dict[Term, Term]) -> "Relation":
        sides = (side._replace(values=tuple(map(values.get, side.values, side.values))) for side in self)
        return Relation(*sides) if values else self


IDENTITY = Relation(Side(()), Side(()))


def unknown(place: int | tuple[int, bool]) -> Term:
    return (("first in", place),)


def have_same_stack(new: SymbolicMachine, old: SymbolicMachine) -> bool:
    pointer = new.isa.STACK_POINTER
    is_level = new.values[pointer] == old.values[pointer] and new.calls == old.calls == ()
    return is_level and not differing_slots(new.slots, old.slots, old.released)


def relation_between(new: SymbolicMachine, old: SymbolicMachine, detail: Detail = Detail.CONSTANTS) -> Relation:
    if new.values == old.values and have_same_stack(new, old):
        return IDENTITY
    registers, unknowns = new.isa.REGISTERS.bit_length(), dict[Term, Term]()

    def general(term: Term, place: Any, is_kept: bool) -> Term:
        base, offset = terms.split(term)
        if base == old.base:
            return terms.add(STACK, offset - old.floor)
        if is_kept and (base in (None, IMAGE) or (detail is Detail.TABLE_ENTRIES and _follows_from_index(term))):
            return term
        if is_kept and isinstance(term, tuple) and term[0] == "low":
            return terms.low(general(term[1], place, is_kept), term[2])
        return unknowns.setdefault(term, unknown(place))

    def side(machine: SymbolicMachine) -> Side:
        values = []
        for location, (term, *pair) in enumerate(zip(machine.values, new.values, old.values, strict=True)):
            is_shared = pair[0] == pair[1]
            is_kept = location < registers and (
                detail is Detail.CONSTANTS or (detail is Detail.TABLE_ENTRIES and not is_shared)
            )
            values.append(general(term, location if is_shared else (location, machine.is_new), is_kept))
        shift, keeps_slots = old.floor, detail is Detail.CONSTANTS
        slots = [
            (
                slot - shift,
                term if is_return_address(term) else general(term, (slot - shift, machine.is_new, "slot"), keeps_slots),
            )
            for slot, term in sorted(machine.slots.items())
        ]
        released = frozenset(slot - shift for slot in machine.released)
        calls = tuple(call._replace(slot=call.slot - shift) for call in machine.calls)
        return Side(tuple(values), machine.floor - shift, tuple(slots), released, machine.is_exposed, calls)

    return Relation(side(new), side(old))


def forget_all_but_entries(new: SymbolicMachine, old: SymbolicMachine) -> int:
    """Returns the mask of the other differences, so that all jumps through a table come to the same relation."""
    stale = 0
    for location, pair in enumerate(zip(new.values, old.values, strict=True)):
        differs = pair[0] != pair[1]
        if location != new.isa.STACK_POINTER and not (differs and any(map(_follows_from_index, pair))):
            new.values[location] = old.values[location] = (("forgotten", location),)
            stale |= differs << location
    return stale


def _follows_from_index(term: Term) -> bool:
    return terms.unknowns_in(term) <= {INDEX, IMAGE} and INDEX in terms.unknowns_in(term)


def is_return_address(term: Term) -> bool:
    return isinstance(term, tuple) and isinstance(term[0], tuple) and term[0][0] == "return address"
