"""What an unwinder would find for the caller of a function, in a symbolic state."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from operator import itemgetter
from typing import NamedTuple

from hotfold.binary.arch import terms
from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.arch.terms import Term
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.frames import Frames
from hotfold.binary.verify.machine import SymbolicMachine, content
from hotfold.binary.verify.pairs import Pairs
from hotfold.binary.verify.relation import Relation, relation_between


class Caller(NamedTuple):
    """Only equality means anything."""

    registers: tuple[tuple[int, Term], ...]
    """Its stack pointer and callee-saved registers."""
    others: tuple[Term, ...] | None
    """Its return address, and whatever else the rules restore. None where there are no rules."""


@dataclass
class Callers:
    """On one path, the new code must unwind only to callers that the old code unwinds to."""

    frames: Frames
    _old: set[Caller] = field(default_factory=set)
    _new: list[tuple[int, Caller]] = field(default_factory=list)
    _last_noted: dict[bool, tuple[cfi.State, int]] = field(default_factory=dict)

    def copy(self) -> "Callers":
        return Callers(self.frames, {*self._old}, [*self._new])

    def admit(self, old: SymbolicMachine, state: cfi.State) -> None:
        self._old.add(_callers(old, old.values, state)[0])

    def note_old(self, old: SymbolicMachine, address: int) -> None:
        """Inlined code unwinds as the call that it replaces."""
        if self._has_changed(old, self.frames.at(address).state):
            values, address = _outside_calls(old, self.frames, address)
            self._old.update(_callers(old, values, self.frames.at(address).state))

    def note_new(self, new: SymbolicMachine, state: cfi.State, address: int, frames: Frames) -> None:
        if not self._has_changed(new, state):
            return
        values = new.values
        for call in reversed(new.calls):
            registers, others = _callers(new, values, state)[0]
            restored, at_call = dict(registers), terms.add(new.base or 0, call.slot + cfi.ENTRY.offset)
            if restored[new.isa.STACK_POINTER] != at_call or others != ((cfi.RETURN_ADDRESS, new.slots[call.slot]),):
                raise Mismatch("the unwind state differs")
            values = [restored.get(register, value) for register, value in enumerate(values)]
            state = frames.at(call.returns_to - 1).state
        self._new.append((address, _callers(new, values, state)[0]))

    def check(self, pairs: Pairs) -> None:
        for address, caller in self._new:
            if caller not in self._old:
                pairs.new_address = address
                raise Mismatch("the unwind state differs")
        self._new = []

    def _has_changed(self, machine: SymbolicMachine, state: cfi.State) -> bool:
        last, self._last_noted[machine.is_new] = self._last_noted.get(machine.is_new), (state, machine.version)
        return last != (state, machine.version)


def relation_at_pad(new: SymbolicMachine, old: SymbolicMachine, frames: Frames, old_address: int) -> Relation:
    """The unwinder keeps the frame and the callee-saved registers, and drops any inlined frames."""
    new, old = new.copy(), old.copy()
    old.values, _ = _outside_calls(old, frames, old_address)
    old.released |= {slot for slot in old.slots if old.calls and slot <= old.calls[0].slot}
    old.calls = ()
    for location in range(len(old.values)):
        if not old.isa.CALLEE_SAVED >> location & 1:
            new.values[location] = old.values[location] = (("set by the unwinder", location),)
    return relation_between(new, old)


def _outside_calls(machine: SymbolicMachine, frames: Frames, address: int) -> tuple[list[Term], int]:
    """The registers as they would be back at the outermost call that has not returned, and its address."""
    values, pointer = machine.values, machine.isa.STACK_POINTER
    for call in reversed(machine.calls):
        at_call = terms.add(machine.base or 0, call.slot + cfi.ENTRY.offset)
        restored = dict(_callers(machine, values, frames.at(address).state)[1].registers)
        if restored[pointer] != at_call:  # The rules of a PLT stub depend on its address, and restore nothing.
            restored = {pointer: at_call}
        values, address = [restored.get(register, value) for register, value in enumerate(values)], call.site
    return values, address


def _callers(machine: SymbolicMachine, values: list[Term], state: cfi.State) -> tuple[Caller, Caller]:
    """Compilers leave a rule in force after its register is popped. The second caller takes the register instead."""
    isa, inputs = machine.isa, _inputs(state, machine.isa)[1](values)
    return _both(state, isa, inputs, machine.base, machine.stack_offset, tuple(machine.slots.items()))


@lru_cache(maxsize=1 << 14)  # Values are named afresh at each pair, so the same questions keep coming.
def _both(
    state: cfi.State,
    isa: InstructionSet,
    inputs: tuple[Term, ...],
    base: Term | None,
    stack_offset: int,
    slots: tuple[tuple[int, Term], ...],
) -> tuple[Caller, Caller]:
    values = dict(zip(_inputs(state, isa)[0], inputs, strict=True))
    kept = {register: value for register, value in values.items() if isa.CALLEE_SAVED >> register & 1}
    if state is cfi.UNDESCRIBED:
        return (Caller(tuple(kept.items()), None),) * 2
    registers = {number: register for register, number in enumerate(isa.DWARF_NUMBERS)}
    read = [values[register] for register in _read_by(state, isa)]
    if state.expression or state.register not in registers:
        frame: Term = (("rule", state.expression, state.register, state.offset), *read)
    else:
        frame = terms.add(values[registers[state.register]], state.offset)
    kept[isa.STACK_POINTER] = frame
    restored, others, contents = {**kept}, list[Term](), dict(slots)
    for number, rule in state.saved:
        slot, register = cfi.slot_of(rule), registers.get(number)
        value: Term = (("rule", rule), frame, *read)
        is_popped = False
        if slot is not None or (from_top := cfi.stack_slot_of(rule)) is not None:
            address = (
                terms.add(frame, slot) if slot is not None else terms.add(values[isa.STACK_POINTER], from_top or 0)
            )
            value, (slot_base, offset) = content(contents, base, address), terms.split(address)
            is_popped = slot_base == base and offset < stack_offset
        if register is None or register not in kept:
            others.append((number, value))
        else:
            restored[register], kept[register] = value, kept[register] if is_popped else value
    return Caller(tuple(restored.items()), tuple(others)), Caller(tuple(kept.items()), tuple(others))


@cache
def _inputs(state: cfi.State, isa: InstructionSet) -> tuple[list[int], Callable[[list[Term]], tuple[Term, ...]]]:
    """The registers that the caller depends on, and a function that picks their values."""
    read = cfi.registers_read(state, isa.DWARF_NUMBERS, isa.CALLEE_SAVED) | isa.CALLEE_SAVED
    registers = [register for register in range(read.bit_length()) if read >> register & 1]
    return registers, itemgetter(*registers)


@cache
def _read_by(state: cfi.State, isa: InstructionSet) -> list[int]:
    return [register for register, number in enumerate(isa.DWARF_NUMBERS) if cfi.uses_register(state, number)]
