"""Check what the address map claims about the two states at a join, and forget all else.

Each way to the join then comes to the same relation, so that what follows is compared once.
"""

from hotfold.binary.arch import terms
from hotfold.binary.arch.terms import Term
from hotfold.binary.formats.address_map import Claim, Holding
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.machine import STACK, SymbolicMachine, differing_slots
from hotfold.binary.verify.relation import Relation, Side, have_same_stack, is_return_address, unknown


def claimed_relation(claim: Claim, new: SymbolicMachine, old: SymbolicMachine) -> Relation:
    """Offsets in it are from the new stack pointer. What lies above that is no longer private."""
    pointer, level = new.isa.STACK_POINTER, new.stack_offset
    is_exposed = (new.is_exposed or old.is_exposed) and not have_same_stack(new, old)
    if new.base != old.base or any(slot >= level for slot in differing_slots(new.slots, old.slots, old.released)):
        raise Mismatch("the stack holds something else than before where paths meet")
    if new.differences(old) & claim.same or old.stack_offset > level:
        raise Mismatch("a register has another value than before where paths meet")
    same = [value for location, value in enumerate(old.values) if claim.same >> location & 1]
    forgotten = [*same, *_bound(claim.holdings, new, old)]
    is_exposed |= any(_lies_below(value, new, level) for value in forgotten) and not have_same_stack(new, old)
    # Slots that the claim leaves out stay equal if they are.
    apart = set(differing_slots(new.slots, old.slots, old.released))
    apart |= {slot for slot, value in old.slots.items() if slot not in old.released and _lies_below(value, new, level)}

    def side(machine: SymbolicMachine) -> Side:
        values = [
            unknown(each if claim.same >> each & 1 else (each, machine.is_new)) for each in range(len(old.values))
        ]
        values[pointer] = terms.add(STACK, machine.stack_offset - level)
        slots = {slot - level: unknown((slot - level, machine.is_new)) for slot in apart if slot < level}
        slots |= {
            slot - level: value for slot, value in machine.slots.items() if is_return_address(value) and slot in apart
        }
        constants = 0, STACK, machine.address(0)
        for is_new, place, symbol, offset, bits in claim.holdings:
            if is_new == machine.is_new:
                base = constants[symbol] if symbol < len(constants) else (("claimed", symbol),)
                (slots if place < 0 else values)[place] = terms.low(terms.add(base, offset), bits)
        calls = tuple(call._replace(slot=call.slot - level) for call in machine.calls)
        return Side(tuple(values), 0, tuple(sorted(slots.items())), frozenset(), is_exposed, calls)

    return Relation(side(new), side(old))


def _bound(holdings: tuple[Holding, ...], new: SymbolicMachine, old: SymbolicMachine) -> list[Term]:
    """Returns the values of the unknowns, for which all holdings are true."""
    top = new.values[new.isa.STACK_POINTER]
    symbols: dict[int, Term] = dict(enumerate((0, top, new.address(0))))
    for is_new, place, symbol, offset, bits in holdings:
        machine, slot = new if is_new else old, new.stack_offset + place
        if not -new.isa.RED_ZONE_BYTES <= place < new.isa.REGISTERS.bit_length() or symbol < 0 or not 0 < bits <= 64:
            raise Mismatch("the address map names a place that does not exist")
        if place < 0 and not is_new and slot in old.released:
            continue
        value = machine.content(terms.add(top, place)) if place < 0 else machine.values[place]
        if terms.low(terms.add(symbols.setdefault(symbol, terms.add(value, -offset)), offset), bits) != value:
            raise Mismatch("a register or slot has another value than the address map claims")
    return list(symbols.values())[3:]


def _lies_below(value: Term, machine: SymbolicMachine, level: int) -> bool:
    base, offset = terms.split(value)
    return base == machine.base and offset < level
