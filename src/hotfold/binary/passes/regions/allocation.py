"""Choose registers. A value goes where it will be wanted, or else where the old code had it, or else anywhere free."""

from collections.abc import Callable, Iterable

from hotfold.binary.passes.regions.graph import Unfit
from hotfold.binary.passes.regions.needs import Demand, Wish
from hotfold.binary.passes.regions.registers import Machine
from hotfold.binary.passes.regions.values import FIRST_SLOT, LOCATIONS, NOTHING, Value, Values, locations_in

_IMPOSSIBLE = float("inf")
_WORTH_A_MOVE = 0.5
"""The chance of a wish for which another value makes room."""


class Allocator:
    """For one moment: the old code's `values`, of which those in `demand` must survive."""

    def __init__(
        self, machine: Machine, values: Values, demand: Demand, resolve: Callable[[Wish], int | None], locked: int = 0
    ) -> None:
        self._machine, self._values, self._demand, self._resolve = machine, values, demand, resolve
        self._isa = machine.target.isa
        self.locked = locked
        """The registers that hold the operands of the instruction at hand."""
        self.reusable = 0
        """Those of them that may take its result."""
        self.doomed = 0
        """Those that are about to be overwritten."""

    def wish(self, location: int) -> int | None:
        wish = self._demand.wishes.get(location)
        return self._resolve(wish) if wish else None

    def users(self) -> dict[int, list[int]]:
        """The locations whose values each register is there for."""
        machine, values, registers = self._machine, self._values, self._machine.registers
        users = {register: [each] for register, each, value in machine.kept if machine.memory.get(each) != value}
        placed, rest = {each for (each,) in users.values()}, []
        for location in locations_in(self._demand.live & ~self._isa.FLAGS):
            value = values[location]
            if value is NOTHING or (location >= FIRST_SLOT and machine.memory.get(location) == value):
                continue
            if (wish := self.wish(location)) is not None and registers[wish] == value and not self.doomed >> wish & 1:
                users.setdefault(wish, []).append(location)
            elif location not in placed or location < FIRST_SLOT:
                rest.append(location)
        for location in rest:
            if (home := self._home(location, users)) is not None:
                users.setdefault(home, []).append(location)
        return users

    def _home(self, location: int, busy: Iterable[int]) -> int | None:
        machine, value = self._machine, self._values[location]
        for register in (*busy, location) if location < FIRST_SLOT else busy:
            if machine.registers[register] == value and not self.doomed >> register & 1:
                return register
        supplier = machine.supplier(value, self.doomed)
        return machine.supplier(value) if supplier is None else supplier

    def register_for(self, location: int, may_displace: bool = False) -> int:
        """One that may now be overwritten with the location's value."""
        users, taken, wish = self.users(), self.locked & ~self.reusable | self._machine.pinned, self.wish(location)
        value = self._values[location]
        users = {
            register: each for register, each in users.items() if any(self._values[user] != value for user in each)
        }
        if wish is not None and not taken >> wish & 1:
            if wish not in users:
                return wish
            is_firm = self._demand.wishes[location].chance >= _WORTH_A_MOVE
            if may_displace and is_firm and all(self.wish(each) != wish for each in users[wish]):
                return self.vacate(wish)
        if location < FIRST_SLOT and location not in users and not taken >> location & 1:
            return location
        # A profiler may follow the frame pointer at any time.
        others = locations_in(self._isa.REGISTERS & ~taken & ~(1 << self._isa.FRAME_POINTER))
        if free := [register for register in others if register not in users]:
            wished = self._demand.awaited | sum({1 << each.register for each in self._demand.wishes.values()})
            return min(free, key=lambda register: (self._demand.awaited >> register & 1, wished >> register & 1))
        own = [location] if location < FIRST_SLOT and not taken >> location & 1 else []
        costs = {register: self._cost(register, users[register]) for register in (*own, *others)}
        if not costs or min(costs.values()) is _IMPOSSIBLE:
            raise Unfit
        return self.vacate(min(costs, key=costs.__getitem__))

    def vacate(self, register: int) -> int:
        """Keep elsewhere what depends on it. It still holds that afterwards."""
        machine, before = self._machine, (self.locked, self.doomed, self.reusable)
        if machine.pinned >> register & 1:
            raise Unfit
        self.locked, self.doomed, self.reusable = self.locked | 1 << register, self.doomed | 1 << register, 0
        for _ in range(LOCATIONS):
            if not (dependents := self._dependents(register, self.users().get(register, []))):
                self.locked, self.doomed, self.reusable = before
                return register
            location = max(dependents, key=lambda each: (self._values[each].bits, each))
            if location >= FIRST_SLOT:
                self.store(location)
            else:
                machine.make(self.register_for(location), self._values[location])
        raise Unfit

    def put(self, register: int, value: Value) -> None:
        if self._machine.registers[register] != value:
            self._machine.make(self.vacate(register), value)
        self.locked |= 1 << register

    def holding(self, location: int, bits: int = 64) -> int:
        """A register from which this many bits of a location's value can be read."""
        machine, value = self._machine, self._values[location]
        for register in (location, *range(len(machine.registers))):
            is_usable = register < FIRST_SLOT and register != self._isa.STACK_POINTER
            if is_usable and machine.registers[register].reads_as(value, bits):
                return register
        machine.make(register := self.register_for(location), value)
        return register

    def store(self, slot: int) -> None:
        machine, value = self._machine, self._values[slot]
        if value not in (NOTHING, machine.memory.get(slot)) and not machine.store(slot, value, machine.holder(value)):
            machine.store(slot, value, self.holding(slot))

    def _dependents(self, register: int, users: list[int]) -> list[int]:
        machine = self._machine
        for_unwinder = [
            each for kept, each, value in machine.kept if kept == register and machine.memory.get(each) != value
        ]
        values = ((each, self._values[each]) for each in users)
        return [
            each
            for each, value in values
            if (each in for_unwinder and each >= FIRST_SLOT)
            or (not value.is_constant and machine.supplier(value, self.doomed | 1 << register) is None)
        ]

    def _cost(self, register: int, users: list[int]) -> float:
        dependents = self._dependents(register, users)
        if any(each < FIRST_SLOT or self._values[each] != self._machine.registers[register] for each in dependents):
            return _IMPOSSIBLE
        return 2 * len(dependents) + any(each < FIRST_SLOT for each in users)
