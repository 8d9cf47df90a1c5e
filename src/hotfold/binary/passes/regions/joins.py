"""Agree on where each value is when paths meet, and state that as a claim for the verifier."""

from collections import Counter
from collections.abc import Iterator

from hotfold.binary.formats.address_map import Claim, Holding
from hotfold.binary.passes.regions.evaluation import location_at_start
from hotfold.binary.passes.regions.graph import Copy, Unfit
from hotfold.binary.passes.regions.instructions import Resolve
from hotfold.binary.passes.regions.needs import Needs
from hotfold.binary.passes.regions.registers import Machine
from hotfold.binary.passes.regions.values import (
    FIRST_SLOT,
    FIRST_SYMBOL,
    LOCATIONS,
    NOTHING,
    STACK,
    Value,
    locations_in,
    offset_of,
)


class Agreement:
    """It follows the busiest way in, so that this needs the fewest moves."""

    def __init__(self, join: Copy, arriving: Machine, needs: Needs, resolve: Resolve, stored: int) -> None:
        """The slots in `stored` are to be in memory."""
        self._join, self._isa = join, arriving.target.isa
        self.registers: dict[int, Value] = {}
        self.memory: dict[int, Value] = {}
        self._narrower: dict[int, Value] = {}
        """For registers of which only the low bits are needed."""
        self._live, self._decisive = needs.live[join], needs.decisive[join]
        self._locations = [
            location
            for location in locations_in(self._live & ~self._isa.FLAGS & ~(1 << self._isa.STACK_POINTER))
            if join.start[location] is not NOTHING
        ]
        for location in self._locations:
            is_in_memory = arriving.memory.get(location) == arriving.values[location] or stored >> location & 1
            if location >= FIRST_SLOT and (
                is_in_memory or any(each.end[location] is NOTHING for each in join.predecessors)
            ):
                self.memory[location] = join.start[location]
        kept = arriving.unwinding.kept(join.start_place, join.start)
        base = arriving.unwinding.frame_register(arriving.unwinding.built(join.start_place))
        frame = {register: join.start[location] for register, location in kept if register == base}
        self.registers = frame | {each: join.start[location] for each, location in kept if location not in self.memory}
        wishes = {each: resolve(wish) for each, wish in needs.demands[join][0].wishes.items()}
        rest = sorted(
            (each for each in self._locations if each not in self.memory), key=lambda each: -join.start[each].bits
        )
        # A loop should not make the same value again on every turn.
        exact = needs.used[join] if join.is_loop_header else 0
        rest = [each for each in rest if not self._stays_exact(each, arriving, wishes.get(each))]
        rest = [each for each in rest if not self._stays_implied(each, arriving, bool(exact >> each & 1))]
        if not all(self._add(each, arriving, wishes.get(each), bool(exact >> each & 1)) for each in rest):
            if frame and frame[base] != join.start[base] and not join.start[base].is_constant:
                raise Unfit
            self.registers = {each: join.start[each] for each in self._locations if each < FIRST_SLOT} | frame
            self.memory = {each: join.start[each] for each in self._locations if each >= FIRST_SLOT}
            self._narrower = {}

    def _stays_exact(self, location: int, arriving: Machine, wish: int | None) -> bool:
        value, found = self._join.start[location], arriving.values[location]
        holders = [each for each, held in enumerate(arriving.registers) if held == found and each not in self.registers]
        holders = [each for each in holders if each != self._isa.STACK_POINTER and found is not NOTHING]
        if wish in holders and wish is not None:
            self.registers[wish] = value
        elif holders and value not in self.registers.values():
            self.registers[location if location in holders else holders[0]] = value
        return value in self.registers.values()

    def _stays_implied(self, location: int, arriving: Machine, must_be_exact: bool) -> bool:
        value = self._join.start[location]
        if value.is_constant:
            return not must_be_exact or value.base == STACK
        if must_be_exact or value != arriving.values[location]:
            return False
        if self._is_supplied(value):
            return True
        source = arriving.supplier(value, sum(1 << each for each in self.registers))
        if source is None:
            return False
        held = arriving.registers[source]
        if value.bits < held.bits:
            kin = (self._join.start[each] for each in self._locations)
            if any(each.base == value.base and (each.offset != held.offset or each.bits > value.bits) for each in kin):
                return False
            self._narrower[source] = value
        self.registers[source] = held
        return True

    def _is_supplied(self, value: Value) -> bool:
        return any(held.supplies(value) for held in self.registers.values())

    def _add(self, location: int, arriving: Machine, wish: int | None, must_be_exact: bool) -> bool:
        """False if the registers have run out. All is then to be in its old place."""
        value, isa = self._join.start[location], self._isa
        if value in self.registers.values() or (not must_be_exact and self._is_supplied(value)):
            return True
        usable = isa.REGISTERS & ~(1 << isa.STACK_POINTER) & ~sum(1 << each for each in self.registers)
        in_place = arriving.supplier(arriving.values[location], ~usable)
        for register in (wish, in_place, location, *locations_in(usable & ~(1 << isa.FRAME_POINTER))):
            if register is not None and usable >> register & 1:
                self.registers[register] = value
                return True
        if location >= FIRST_SLOT:
            self.memory[location] = value
        return location >= FIRST_SLOT or value.is_constant or self._is_supplied(value)

    def register_of(self, location: int, value: Value) -> int | None:
        holders = [register for register, held in self.registers.items() if held == value]
        return location if location in holders else next(iter(holders), None)

    def conform(self, machine: Machine) -> None:
        def found(value: Value) -> Value:
            location = location_at_start(self._join, value)
            return value if location is None else machine.values[location]

        registers = {register: found(value) for register, value in self.registers.items()}
        registers |= {
            each: value for each, value in self._narrower.items() if machine.registers[each] != registers[each]
        }
        machine.arrange(registers, {slot: found(value) for slot, value in self.memory.items()})

    def machine(self, arriving: Machine) -> Machine:
        registers = [self.registers.get(register, NOTHING) for register in range(len(arriving.registers))]
        registers[self._isa.STACK_POINTER] = Value(STACK)
        return Machine(arriving.target, arriving.unwinding, registers, {**self.memory})

    def claim(self) -> Claim:
        join, start = self._join, self._join.start
        new = [*self.registers.items(), *self.memory.items()]
        old = [
            (location, start[location])
            for location in locations_in(~self._isa.FLAGS & ~(1 << self._isa.STACK_POINTER) & (1 << LOCATIONS) - 1)
            # Unwinding the old frames takes their frame pointers, also where nothing else reads them.
            if start[location].base == STACK or (self._decisive >> location & 1 and start[location] is not NOTHING)
        ]
        uses = Counter(value.base for _, value in (*new, *old))
        same = sum(
            1 << register
            for register, value in self.registers.items()
            if value == start[register] == Value(value.base) and uses[value.base] == 2 and value.base >= FIRST_SYMBOL
            if register in self._locations
        )
        places = [(is_new, *each) for is_new, side in ((True, new), (False, old)) for each in side]
        places.sort(key=lambda each: -each[2].bits)
        holdings = tuple(_holdings([each for each in places if not same >> each[1] & 1]))
        return Claim(
            join.block.origin, sum(join.activation.calls) % (1 << 32), same | self._live & self._isa.FLAGS, holdings
        )


def _holdings(places: list[tuple[bool, int, Value]]) -> Iterator[Holding]:
    """Each symbol first appears without an offset. Low bits alone tell nothing about another offset's."""
    whole = {value.base for _, _, value in places if value.bits == 64}
    symbols: dict[tuple[int, int], tuple[int, int]] = {}
    for is_new, location, (base, offset, bits) in places:
        if base >= FIRST_SYMBOL:
            key = base, 0 if base in whole else offset
            base, first = symbols.setdefault(key, (FIRST_SYMBOL + len(symbols), offset))
            offset -= first
        yield Holding(is_new, offset_of(location) if location >= FIRST_SLOT else location, base, offset, bits)
