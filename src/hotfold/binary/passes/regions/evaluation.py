"""Run a region on symbolic values, to find what each location holds at each instruction and which branches are settled.

Loops are taken to change nothing until a sweep shows otherwise. Where paths that meet bring different values, each
different combination gets a symbol, so locations that are equal on all paths stay so.
"""

from collections.abc import Hashable
from typing import NamedTuple

from hotfold.binary.arch.fixups import Refers
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.operations import IMAGE_ADDRESS, MEMORY, NO_REGISTER, Move, Operation, Role
from hotfold.binary.arch.target import Target
from hotfold.binary.mir.pieces import Piece
from hotfold.binary.passes.regions.graph import Copy, Key, Place, Step, Unfit, in_order
from hotfold.binary.passes.regions.unwinding import Unwinding
from hotfold.binary.passes.regions.values import (
    FIRST_SYMBOL,
    IMAGE,
    LOCATIONS,
    NOTHING,
    NUMBER,
    SLOTS,
    STACK,
    WORD_BYTES,
    Value,
    Values,
    locations_in,
    slot_at,
    slots_between,
)

_MAX_SWEEPS = 12
_SYMBOLS_PER_COPY = 1 << 24
_RED_ZONE_START = -SLOTS * WORD_BYTES


class _Test(NamedTuple):
    """The comparison that set the flags."""

    data: bytes
    shape: Hashable
    inputs: tuple[Value, ...]


class Knowledge(NamedTuple):
    values: Values
    test: _Test | None = None
    outcomes: dict[Hashable, bool] = {}  # noqa: RUF012  It is never changed.
    """Of the branches since the last join."""


def symbol_at_start(copy: Copy, location: int) -> Value:
    return Value(FIRST_SYMBOL + copy.number * _SYMBOLS_PER_COPY + location)


def location_at_start(copy: Copy, value: Value) -> int | None:
    """For a symbol that was made where the copy starts: the location that it was made for."""
    location = value.base - symbol_at_start(copy, 0).base
    return location if 0 <= location < LOCATIONS else None


class Evaluator:
    def __init__(self, target: Target, unwinding: Unwinding) -> None:
        self._isa, self._data_flow, self._unwinding = target.isa, target.data_flow, unwinding
        self.leaving: dict[Copy, list[Knowledge]] = {}
        """For each successor."""

    def evaluate(self, entries: list[Copy]) -> list[Copy]:
        """Returns the copies that can be reached, in order."""
        for copy in self.leaving:
            copy.outcome = None
        order, self.leaving = in_order(entries), {}
        arrived: dict[Copy, Knowledge] = {}
        for _ in range(_MAX_SWEEPS):
            unfit, has_changed = list[Key](), False
            for copy in order:
                known = self._arriving(copy)
                if known != arrived.get(copy):
                    has_changed = True
                    self._update(copy, known, arrived, unfit)
            if unfit:
                raise Unfit(*unfit)
            if not has_changed or not any(copy.is_loop_header for copy in order):
                return in_order(entries)
        raise Unfit(*(copy.key for copy in order if copy.is_loop_header))

    def _update(self, copy: Copy, known: Knowledge | None, arrived: dict[Copy, Knowledge], unfit: list[Key]) -> None:
        self.leaving.pop(copy, None)
        arrived.pop(copy, None)
        try:
            if known:
                arrived[copy], self.leaving[copy] = known, self.run(copy, known)
        except Unfit:
            unfit.append(copy.key)

    def _arriving(self, copy: Copy) -> Knowledge | None:
        if copy.is_entry:
            values = [
                symbol_at_start(copy, each) if self._isa.REGISTERS >> each & 1 else NOTHING for each in range(LOCATIONS)
            ]
            values[self._isa.STACK_POINTER] = Value(STACK)
            return Knowledge(values)
        arrivals = [
            known
            for source in dict.fromkeys(copy.predecessors)
            for position, known in enumerate(self.leaving.get(source, ()))
            if source.successors[position] is copy and source.outcome in (None, position)
        ]
        if len(arrivals) < 2:
            return arrivals[0] if arrivals else None
        symbols: dict[Hashable, Value] = {}
        return Knowledge(
            [
                each[0]
                if each.count(each[0]) == len(each)
                else symbols.setdefault(location if NOTHING in each else each, symbol_at_start(copy, location))
                for location, each in enumerate(zip(*(known.values for known in arrivals), strict=True))
            ]
        )

    def _without(self, values: Values, locations: int) -> Values:
        for location in locations_in(locations):
            values[location] = NOTHING
        return values

    def run(self, copy: Copy, known: Knowledge) -> list[Knowledge]:
        """Notes the steps and the outcome on the copy. Returns what is known at each successor."""
        values, test, outcomes = known
        copy.start, copy.steps, copy.outcome = values, [], None
        instructions = [] if copy.is_entry else copy.activation.function.instructions(copy.block)
        symbol, checked = symbol_at_start(copy, LOCATIONS).base, None
        for piece, operation in instructions:
            if piece.state is not checked:
                self._check_frame(Place(copy.activation, checked := piece.state), values)
            if piece.kind:
                step = self._transfer(copy, piece, operation, values)
            else:
                step = self._move(copy, piece, operation, values) or self._other_step(
                    copy, piece, operation, values, symbol
                )
                self._check_kept(copy, step)
            if operation.writes & self._isa.FLAGS:
                is_test = operation.is_pure and not operation.writes & self._isa.REGISTERS and not piece.fixup
                inputs = tuple(values[each.register] for each in operation.fields)
                test = _Test(piece.data, operation.shape, inputs) if is_test and inputs else None
            copy.steps.append(step)
            values, symbol = step.after, symbol + LOCATIONS
        for successor in copy.successors:
            if successor.activation.caller is copy.activation.caller:
                successor.activation.top = copy.activation.top  # For a tail call.
        self._check_frame(copy.end_place, values)
        if len(copy.successors) < 2 or test is None or not copy.block.jump_bytes:
            return [Knowledge(values, test, outcomes)] * len(copy.successors)
        return self._branch(copy, Knowledge(values, test, outcomes), test)

    def _branch(self, copy: Copy, known: Knowledge, test: _Test) -> list[Knowledge]:
        condition = copy.block.condition
        question, is_inverted = (test.shape, test.inputs, condition & ~1), bool(condition & 1)
        holds = known.outcomes.get(question)
        if all(value.base == NUMBER for value in test.inputs):
            holds = self._data_flow.condition_after(test.data, [each.offset for each in test.inputs], condition & ~1)
        copy.outcome = None if holds is None else int(holds == is_inverted)
        return [known._replace(outcomes=known.outcomes | {question: each}) for each in (not is_inverted, is_inverted)]

    def _check_frame(self, place: Place, values: Values) -> None:
        if values[self._isa.STACK_POINTER].base != STACK:
            raise Unfit
        if place.activation.path and not self._unwinding.is_true(place, values):
            raise Unfit

    def _check_kept(self, copy: Copy, step: Step) -> None:
        """Hand-written rules may leave out that a register was saved."""
        written = step.operation.writes & self._isa.CALLEE_SAVED & ~(1 << self._isa.STACK_POINTER)
        activation = copy.activation
        if written:
            place = Place(activation, step.piece.state)
            kept = self._unwinding.kept(place, step.before, -1 if activation.path else None)
            if place.has_pad or any(each == at and step.before[each] != step.after[each] for each, at in kept):
                raise Unfit

    def _transfer(self, copy: Copy, piece: Piece, operation: Operation, values: Values) -> Step:
        activation, after, pointer = copy.activation, [*values], self._isa.STACK_POINTER
        offset, dead = values[pointer].offset, slots_between(_RED_ZONE_START, values[pointer].offset)
        if piece.kind is Kind.CALL:
            copy.successors[0].activation.top, after[pointer] = offset, Value(STACK, offset - WORD_BYTES)
        elif offset + WORD_BYTES != activation.top:
            raise Unfit
        elif activation.caller:
            after[pointer] = Value(STACK, activation.top)
        return Step(piece, operation, values, self._without(after, dead), 0, dead, True)

    def _private_address(self, copy: Copy, piece: Piece, operation: Operation, values: Values) -> int | None:
        """The offset that an instruction accesses, if it lies in a frame that is not built."""
        access = operation.access
        if access is None or access.base == NO_REGISTER or values[access.base].base != STACK:
            return None
        offset = values[access.base].offset + access.displacement
        if offset >= 0:
            return None
        if access.is_indexed or offset < _RED_ZONE_START or not (copy.activation.path or piece.is_added):
            raise Unfit
        tops = (each.top for each, _ in copy.start_place.frames() if each.caller)
        if any(top - WORD_BYTES - access.size < offset < top for top in tops):
            raise Unfit  # There is no return address.
        return offset

    def _move(self, copy: Copy, piece: Piece, operation: Operation, values: Values) -> Step | None:
        """The step, if it is optional."""
        pointer, move, stack_move = self._isa.STACK_POINTER, operation.move, operation.stack_move
        assert stack_move
        moves_stack = bool(operation.writes >> pointer & 1)
        if not moves_stack and not move:
            return Step(piece, operation, values, values, 0, 0, True) if operation.is_delicate else None
        after, kills, destination, source = [*values], operation.kills & self._isa.FLAGS, NO_REGISTER, NO_REGISTER
        if move:
            offset = self._private_address(copy, piece, operation, values)
            slot = NO_REGISTER if offset is None or offset % WORD_BYTES else slot_at(offset)
            destination, source = (slot if each == MEMORY else each for each in move[:2])
            value = None if operation.access and slot == NO_REGISTER else self._moved(piece, move, source, values)
            if value is None:
                if moves_stack:
                    raise Unfit
                return None
            after[destination], kills = value, kills | 1 << destination
            if piece.is_added and source == slot != NO_REGISTER:
                after[slot], kills = NOTHING, kills | 1 << slot  # A guard has got back the register that it borrowed.
        if moves_stack:
            top = values[stack_move.source].moved(stack_move.offset, 64)
            if top is None or top.base != STACK or top.offset > copy.activation.top - WORD_BYTES:
                raise Unfit
            released = slots_between(values[pointer].offset, top.offset)
            after, kills = self._without(after, released), kills | released
            after[pointer] = top
        source = max(source, NO_REGISTER)
        return Step(piece, operation, values, after, operation.reads, kills, True, destination, source)

    def _moved(self, piece: Piece, move: Move, source: int, values: Values) -> Value | None:
        if source == IMAGE_ADDRESS:
            is_plain = piece.fixup and piece.fixup.kind is Refers.OLD
            return Value(IMAGE, piece.fixup.target) if piece.fixup and is_plain else None
        if source == NO_REGISTER:
            return Value(NUMBER, move.offset)
        if values[source] is NOTHING:
            raise Unfit
        return values[source].moved(move.offset, move.bits)

    def _other_step(self, copy: Copy, piece: Piece, operation: Operation, values: Values, symbol: int) -> Step:
        after, access, registers = [*values], operation.access, self._isa.REGISTERS
        reads = operation.reads | operation.writes & ~operation.kills & registers
        self._check_inputs(operation, values, reads & registers)
        for register in locations_in(operation.writes & registers):
            after[register] = Value(symbol + register, 0, operation.result_bits)
        if access and (offset := self._private_address(copy, piece, operation, values)) is not None:
            slots = slots_between(offset, offset + access.size)
            reads |= slots
            for slot in locations_in(slots):
                if values[slot].is_in_red_zone or (values[slot] is NOTHING and not access.is_written):
                    raise Unfit
                after[slot] = Value(symbol + slot) if access.is_written else values[slot]
        if not operation.is_pure and has_pad(copy, piece):
            reads |= self._isa.CALLEE_SAVED
        if (number := self._folded(piece, operation, values)) is not None:
            destination = locations_in(operation.writes & registers)[0]
            after[destination] = Value(NUMBER).moved(number, 64) or NOTHING
            return Step(piece, operation, values, after, reads, operation.kills, True, destination)
        return Step(piece, operation, values, after, reads, operation.kills, False)

    def _check_inputs(self, operation: Operation, values: Values, registers: int) -> None:
        """Once the address of a slot is put to an unknown use, any access might reach that slot."""
        for register in locations_in(registers):
            if values[register].is_in_red_zone:
                roles = [each.role for each in operation.fields if each.register == register]
                is_plain = operation.access and not operation.access.is_indexed
                if not is_plain or roles != [Role.BASE] or operation.fixed.reads >> register & 1:
                    raise Unfit

    def _folded(self, piece: Piece, operation: Operation, values: Values) -> int | None:
        is_closed = not operation.fixed.reads and not operation.reads & self._isa.FLAGS and not piece.fixup
        if not operation.is_pure or not is_closed or not operation.writes & self._isa.REGISTERS:
            return None
        inputs = [values[each.register] for each in operation.fields if each.role is not Role.RESULT]
        if not inputs or any(value.base != NUMBER for value in inputs):
            return None
        return self._data_flow.folded(piece.data, [value.offset for value in inputs])


def has_pad(copy: Copy, piece: Piece) -> bool:
    """Whether a fault there could lead to a landing pad."""
    handler = in_function(copy, piece).handler
    return bool(handler and handler.pad)


def in_function(copy: Copy, piece: Piece) -> Piece:
    """The instruction of the function's own that a piece is, or was inlined at."""
    activation = copy.activation
    while activation.caller:
        piece, activation = activation.call, activation.caller
    return piece
