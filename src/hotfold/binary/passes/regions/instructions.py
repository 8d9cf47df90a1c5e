"""New code for one step."""

from collections.abc import Callable

from hotfold.binary.arch.fixups import Snippet
from hotfold.binary.arch.operations import NO_REGISTER, Field, Role
from hotfold.binary.mir.pieces import Piece
from hotfold.binary.passes.regions.allocation import Allocator
from hotfold.binary.passes.regions.graph import Step, Unfit
from hotfold.binary.passes.regions.needs import Demand, Wish
from hotfold.binary.passes.regions.registers import Machine
from hotfold.binary.passes.regions.values import FIRST_SLOT, NUMBER, STACK, locations_in

_SURE = 0.9
Resolve = Callable[[Wish], int | None]


def skip(machine: Machine, step: Step, after: Demand, resolve: Resolve) -> None:
    """A move is put off, unless its value is only in a slot."""
    is_load = step.source >= FIRST_SLOT and after.live >> step.destination & 1
    if is_load and not (value := step.after[step.destination]).is_constant and machine.supplier(value) is None:
        machine.make(Allocator(machine, step.after, after, resolve).register_for(step.destination, True), value)


def catch_up(machine: Machine, demand: Demand, resolve: Resolve) -> None:
    """Before a branch, make the moves that both ways need, so that each way need not have its own."""
    for location, wish in demand.wishes.items():
        register, value = resolve(wish), machine.values[location]
        is_due = wish.chance >= _SURE and location < FIRST_SLOT and demand.live >> location & 1
        if is_due and register is not None and machine.registers[register] != value:
            users = Allocator(machine, machine.values, demand, resolve).users().get(register, ())
            if not machine.pinned >> register & 1 and all(machine.values[each] == value for each in users):
                machine.make(register, value)


class Rewrite:
    """Of an instruction that must run: it takes its operands wherever they are."""

    def __init__(self, machine: Machine, step: Step, before: Demand, after: Demand, resolve: Resolve) -> None:
        self._machine, self._step, self._operation, self._after, self._resolve = (
            machine,
            step,
            step.operation,
            after,
            resolve,
        )
        self._inputs = Allocator(machine, step.before, before, resolve)
        self._registers = [field.register for field in step.operation.fields]
        self._offsets = [0, 0]
        self._number: int | None = None

    def run(self, in_place: int) -> Piece:
        """The locations `in_place` must be where the old code has them."""
        machine, step, fixed = self._machine, self._step, self._operation.fixed
        for location in locations_in(
            in_place | fixed.reads | fixed.writes & ~fixed.kills | step.reads & -(1 << FIRST_SLOT)
        ):
            if location >= FIRST_SLOT:
                self._inputs.store(location)
            else:
                self._inputs.put(location, step.before[location])
        result = None
        for position, field in enumerate(self._operation.fields):
            if field.role in (Role.RESULT, Role.UPDATED):
                result = position
            elif not self._takes_constant(position, field):
                self._read(position, field)
        self._make_room(result, in_place)
        piece = self._emit()
        for location in locations_in(fixed.writes):
            machine.registers[location] = step.after[location]
        if result is not None:
            machine.registers[self._registers[result]] = step.after[self._operation.fields[result].register]
        for slot in locations_in(step.reads & -(1 << FIRST_SLOT)):
            machine.memory[slot] = step.after[slot]
        return piece

    def _encoded(self, registers: list[int], offsets: list[int], number: int | None) -> bytes:
        return self._machine.target.data_flow.with_operands(
            self._step.piece.data, tuple(registers), (offsets[0], offsets[1]), number
        )

    def _takes_constant(self, position: int, field: Field) -> bool:
        value = self._step.before[field.register]
        if value.base != NUMBER or self._step.piece.fixup or self._machine.holder(value) is not None:
            return False
        return self._try(position, NO_REGISTER, value.offset)

    def _try(self, position: int, register: int, number: int) -> bool:
        """`number` is what the register lacks."""
        role, registers, offsets = self._operation.fields[position].role, [*self._registers], [*self._offsets]
        registers[position], constant = register, self._number
        if role is Role.SOURCE:
            constant = number
        else:
            offsets[role is Role.INDEX] = number
        if is_possible := bool(self._encoded(registers, offsets, constant)):
            self._registers, self._offsets, self._number = registers, offsets, constant
        return is_possible

    def _read(self, position: int, field: Field) -> None:
        machine, value = self._machine, self._step.before[field.register]
        register = None
        if field.role is Role.BASE and value.base == STACK:
            register = machine.target.isa.STACK_POINTER
        elif (
            field.role is not Role.SOURCE
            and value.bits == 64
            and machine.holder(value) is None
            and not value.is_constant
        ):
            register = machine.supplier(value)
        if register is None or not self._try(position, register, value.offset - machine.registers[register].offset):
            register = self._registers[position] = self._inputs.holding(field.register, field.bits)
        self._inputs.locked |= 1 << register

    def _make_room(self, result: int | None, in_place: int) -> None:
        machine, step, operation, operands = self._machine, self._step, self._operation, self._inputs.locked
        survivors = self._after._replace(live=self._after.live & ~operation.writes & ~self._written_slots())
        field = operation.fields[result] if result is not None else None
        room = Allocator(machine, step.after, survivors, self._resolve, operands | operation.fixed.writes)
        room.doomed = operation.fixed.writes
        for register in locations_in(operation.fixed.writes):
            room.vacate(register)
        if result is None or field is None:
            return
        if in_place >> field.register & 1:
            self._registers[result] = room.vacate(field.register)
        elif field.role is Role.RESULT:
            room.reusable, room.locked = operands & ~in_place, operands | in_place
            self._registers[result] = room.register_for(field.register, may_displace=True)
        else:
            room.locked |= in_place
            self._registers[result] = self._updated(field, room)

    def _written_slots(self) -> int:
        step = self._step
        return sum(
            1 << slot for slot in locations_in(step.reads & -(1 << FIRST_SLOT)) if step.before[slot] != step.after[slot]
        )

    def _updated(self, field: Field, room: Allocator) -> int:
        """A register that holds the operand, and may be overwritten."""
        machine, value = self._machine, self._step.before[field.register]
        pinned, wish = machine.pinned, room.wish(field.register)
        holders = [
            each
            for each, held in enumerate(machine.registers)
            if held.reads_as(value, field.bits) and not pinned >> each & 1
        ]
        users = room.users()
        if free := [each for each in holders if each not in users]:
            return wish if wish in free else field.register if field.register in free else free[0]
        source = None if value.is_constant else machine.supplier(value)
        if wish in holders and wish is not None and all(room.wish(each) != wish for each in users[wish]):
            return room.vacate(wish)
        if source is not None:
            room.reusable, room.locked = ~room.locked & 1 << source, room.locked | 1 << source
        machine.make(register := room.register_for(field.register, may_displace=True), value)
        return register

    def _emit(self) -> Piece:
        old, fields = self._step.piece, self._operation.fields
        if self._registers == [field.register for field in fields] and not any(self._offsets):
            piece = self._machine.emit(Snippet(old.data, old.fixup))
            piece.is_added = old.is_added
            return piece
        data = self._encoded(self._registers, self._offsets, self._number)
        if not data:
            raise Unfit
        fixup = old.fixup and old.fixup._replace(offset=old.fixup.offset + len(data) - len(old.data))
        return self._machine.emit(Snippet(data, fixup))
