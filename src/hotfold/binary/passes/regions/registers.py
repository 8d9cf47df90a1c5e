"""The state of the new code, and the moves that change it.

Invariant: each value that is needed is a constant, or some register supplies it. A slot's may be in the slot instead.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from itertools import starmap

from hotfold.binary.arch.fixups import Snippet
from hotfold.binary.arch.operations import NO_REGISTER
from hotfold.binary.arch.target import Target
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir.pieces import Moved, Piece, View
from hotfold.binary.passes.regions.graph import Activation, Place, Unfit
from hotfold.binary.passes.regions.unwinding import Unwinding
from hotfold.binary.passes.regions.values import (
    FIRST_SLOT,
    FIRST_SYMBOL,
    IMAGE,
    LOCATIONS,
    NOTHING,
    NUMBER,
    STACK,
    WORD_BYTES,
    Value,
    Values,
    locations_in,
    offset_of,
    slots_between,
)

_UNDESCRIBED = (View(stale=-1),)


@dataclass
class Machine:
    target: Target
    unwinding: Unwinding
    registers: Values
    memory: dict[int, Value] = field(default_factory=dict)
    """What the slots really hold."""
    pieces: list[Piece] = field(default_factory=list)
    values: Values = field(default_factory=list)
    """The state of the old code."""
    kept: list[tuple[int, int, Value]] = field(default_factory=list)
    """For the unwinder: registers, the locations that have their values in the old code, and those values."""
    frames: list[tuple[Activation, Values]] = field(default_factory=list)
    """For a debugger: the registers of each, the outermost first."""
    built: cfi.State = cfi.ENTRY
    origin: Piece = field(init=False)
    """What added instructions stand for."""
    are_flags_live: bool = True
    reloaded: int = 0
    """The slots that were read back."""

    def fork(self) -> "Machine":
        fork = copy(self)
        fork.registers, fork.memory, fork.pieces, fork.reloaded = [*self.registers], {**self.memory}, [], 0
        return fork

    def move_to(self, place: Place, values: Values) -> None:
        self.values, self.built = values, self.unwinding.built(place)
        self.kept = [(register, each, values[each]) for register, each in self.unwinding.kept(place, values)]
        self.frames = self.unwinding.for_debugger(place, values)

    @property
    def depth(self) -> int:
        return -self.registers[self.target.isa.STACK_POINTER].offset

    @property
    def pinned(self) -> int:
        """The registers that nothing else may be put in."""
        pinned = 1 << self.target.isa.STACK_POINTER | 1 << self.unwinding.frame_register(self.built)
        return pinned | sum(
            1 << each for each, location, value in self.kept if each == location and self.registers[each] == value
        )

    def place(self) -> Piece:
        """For an instruction that runs in this state."""
        saves = []
        for register, location, value in self.kept:
            if location >= FIRST_SLOT and self.memory.get(location) == value:
                saves.append((register, offset_of(location)))
            elif self.registers[register] != value:
                saves.append((register, offset_of(self._slot_holding(value))))
        piece = self.origin.standing_for(b"")
        piece.state = self.unwinding.state(self.built, self.depth, tuple(saves))
        piece.views = tuple(starmap(self._view, self.frames)) or _UNDESCRIBED
        return piece

    def _view(self, activation: Activation, old: Values) -> View:
        registers, stale, moved = self.registers, 0, []
        for register, (held, value) in enumerate(zip(registers, old, strict=False)):
            if value is NOTHING or held != value:
                stale |= 1 << register
                if value.base == NUMBER:
                    moved.append(Moved(register, NO_REGISTER, value.offset, 64))
                elif value.base >= FIRST_SYMBOL and (holder := self.supplier(value)) is not None:
                    bits = 64 if registers[holder] == value else value.bits
                    moved.append(Moved(register, holder, value.offset - registers[holder].offset, bits))
        return View(stale, tuple(moved), self._frame(activation) if activation.path else None)

    def _frame(self, activation: Activation) -> tuple[int, int]:
        saves, top = [each for _, each, _ in self.kept], activation.top
        slots = locations_in(slots_between(offset_of(LOCATIONS - 1), top))
        unstored = (each for each in slots if self.values[each] not in (NOTHING, self.memory.get(each)))
        first = next((each for each in unstored if each not in saves), LOCATIONS)
        return top + self.depth, top - offset_of(first - 1)

    def emit(self, snippet: Snippet) -> Piece:
        piece = self.place()
        piece.data, piece.fixup = snippet.data, snippet.fixup
        self.pieces.append(piece)
        return piece

    def holder(self, value: Value) -> int | None:
        """Never the stack pointer, which few instructions can name."""
        pointer = self.target.isa.STACK_POINTER
        return next((each for each, held in enumerate(self.registers) if held == value and each != pointer), None)

    def supplier(self, value: Value, excluded: int = 0) -> int | None:
        registers = [
            each for each, held in enumerate(self.registers) if held.supplies(value) and not excluded >> each & 1
        ]
        return min(registers, key=lambda each: self.registers[each] != value, default=None)

    def make(self, register: int, value: Value) -> None:
        """Overwrites what the register held."""
        if self.registers[register] != value:
            self.emit(self._code_for(register, value))
            self.registers[register] = value

    def store(self, slot: int, value: Value, source: int | None) -> bool:
        """Without a register that holds the value, only some numbers can be stored."""
        snippets, offset = self.target.snippets, offset_of(slot) + self.depth
        code = snippets.store_slot(offset, source) if source is not None else None
        code = code or (snippets.store_number(offset, value.offset) if value.base == NUMBER else None)
        if code:
            self.emit(code)
            self.memory[slot] = value
        return bool(code)

    def build_frame(self, slots: Mapping[int, Value], depth: int) -> None:
        """Lower the stack pointer to `depth`, pushing on the way what can be pushed."""
        for slot, value in sorted(slots.items()):
            source = self.holder(value)
            is_next = offset_of(slot) == -self.depth - WORD_BYTES >= -depth
            if is_next and source is not None and self.memory.get(slot) != value:
                self.emit(self.target.snippets.push(source))
                self.memory[slot], self.registers[self.target.isa.STACK_POINTER] = value, Value(STACK, offset_of(slot))
        self.make(self.target.isa.STACK_POINTER, Value(STACK, -depth))

    def arrange(self, registers: Mapping[int, Value], slots: Mapping[int, Value]) -> None:
        """Put these values in these places all at once. Nothing else is needed afterwards."""
        pending = {register: value for register, value in registers.items() if value is not NOTHING}
        unstored = {slot: value for slot, value in slots.items() if value not in (NOTHING, self.memory.get(slot))}
        awkward = {slot: value for slot, value in unstored.items() if not self.store(slot, value, self.holder(value))}
        for slot, value in list(awkward.items()):
            spare = self._spare([*pending.values(), *awkward.values()])
            self.make(spare, value)
            self.store(slot, awkward.pop(slot), spare)
        for _ in range(LOCATIONS):
            if not (waiting := [register for register, value in pending.items() if self.registers[register] != value]):
                return
            wanted = [pending[register] for register in waiting]
            ready = next((each for each in waiting if self._may_overwrite(each, pending[each], wanted)), None)
            if ready is None:
                self._break_cycle(waiting, pending)
            else:
                self.make(ready, pending[ready])
        raise Unfit

    def _may_overwrite(self, register: int, value: Value, wanted: list[Value]) -> bool:
        held = self.registers[register]
        return all(
            each.is_constant
            or not held.supplies(each)
            or value.supplies(each)
            or self.supplier(each, 1 << register) is not None
            for each in wanted
        )

    def _spare(self, wanted: list[Value], taken: int = 0) -> int:
        taken |= self.pinned | sum(
            1 << register for register, slot, value in self.kept if self.memory.get(slot) != value
        )
        for register in range(len(self.registers)):
            if not taken >> register & 1 and self._may_overwrite(register, NOTHING, wanted):
                return register
        raise Unfit

    def _break_cycle(self, waiting: list[int], pending: Mapping[int, Value]) -> None:
        """One of two registers that are exchanged then holds what it should, or supplies it."""
        for register in waiting:
            source = self.supplier(pending[register], 1 << register)
            if source in waiting and not self.registers[register].supplies(pending[register]):
                assert source is not None
                self.emit(self.target.snippets.exchange(register, source))
                self.registers[register], self.registers[source] = self.registers[source], self.registers[register]
                if self._may_overwrite(register, pending[register], [pending[each] for each in waiting]):
                    return
                break
        raise Unfit

    def _code_for(self, register: int, value: Value) -> Snippet:
        snippets = self.target.snippets
        if value.base == NUMBER:
            is_clear = not value.offset and not self.are_flags_live
            return snippets.clear(register) if is_clear else snippets.load_number(register, value.offset)
        if value.base == IMAGE:
            return snippets.load_address(register, value.offset)
        if value.base == STACK:
            return snippets.copy(register, self.target.isa.STACK_POINTER, value.offset + self.depth)
        source = self.supplier(value)
        if source is None:
            slot = self._slot_holding(value)
            self.reloaded |= 1 << slot
            return snippets.load_slot(register, offset_of(slot) + self.depth)
        held = self.registers[source]
        return snippets.copy(register, source, value.offset - held.offset, max(value.bits, 32 * (held == value)))

    def _slot_holding(self, value: Value) -> int:
        slot = next((slot for slot, held in self.memory.items() if held == value), None)
        if slot is None:
            raise Unfit
        return slot
