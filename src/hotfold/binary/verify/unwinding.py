"""What an unwinder would find for the caller of a function, in a symbolic state."""

from dataclasses import dataclass, field
from functools import cache

from hotfold.binary.arch import terms
from hotfold.binary.arch.terms import Term
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.frames import Frames
from hotfold.binary.verify.machine import SymbolicMachine
from hotfold.binary.verify.pairs import Pairs
from hotfold.binary.verify.relation import Relation, relation_between

Caller = tuple[object, ...]
"""Its stack pointer, callee-saved registers and return address. Only equality means anything."""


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
        self._old.add(_caller_of(old, old.values, state))

    def note_old(self, old: SymbolicMachine, address: int) -> None:
        """Inlined code unwinds as the call that it replaces."""
        if self._has_changed(old, self.frames.at(address).state):
            values, address = _outside_calls(old, self.frames, address)
            self._old.update(_caller_of(old, values, self.frames.at(address).state, each) for each in (False, True))

    def note_new(self, new: SymbolicMachine, state: cfi.State, address: int) -> None:
        if self._has_changed(new, state):
            self._new.append((address, _caller_of(new, new.values, state)))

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


def _caller_of(machine: SymbolicMachine, values: list[Term], state: cfi.State, ignores_popped: bool = False) -> Caller:
    """Compilers leave a rule in force after its register is popped. `ignores_popped` takes the register instead."""
    restored, others = _unwound(machine, values, state, ignores_popped)
    kept = [value for register, value in enumerate(restored) if machine.isa.CALLEE_SAVED >> register & 1]
    return state is cfi.UNDESCRIBED, state.args_size, *kept, *others


def _outside_calls(machine: SymbolicMachine, frames: Frames, address: int) -> tuple[list[Term], int]:
    """The registers as they would be back at the outermost call that has not returned, and its address."""
    values, pointer = machine.values, machine.isa.STACK_POINTER
    for call in reversed(machine.calls):
        at_call = terms.add(machine.base or 0, call.slot + cfi.ENTRY.offset)
        restored, _ = _unwound(machine, values, frames.at(address).state, ignores_popped=True)
        values, address = restored if restored[pointer] == at_call else [*values], call.site
        values[pointer] = at_call  # The rules of a PLT stub depend on its address, and restore nothing.
    return values, address


def _unwound(
    machine: SymbolicMachine, values: list[Term], state: cfi.State, ignores_popped: bool
) -> tuple[list[Term], list[Term]]:
    """The registers, and whatever else the rules restore."""
    isa, restored, others = machine.isa, [*values], list[Term]()
    if state is cfi.UNDESCRIBED:
        return restored, others
    registers = _by_dwarf_number(isa.DWARF_NUMBERS)
    inputs = [values[register] for register in _read_by(state, isa.DWARF_NUMBERS)]
    if state.expression or state.register not in registers:
        frame: Term = (("rule", state.expression, state.register, state.offset), *inputs)
    else:
        frame = terms.add(values[registers[state.register]], state.offset)
    restored[isa.STACK_POINTER] = frame
    for number, rule in state.saved:
        slot, register = cfi.slot_of(rule), registers.get(number)
        value = (("rule", rule), frame, *inputs) if slot is None else machine.content(terms.add(frame, slot))
        if register is None or not isa.CALLEE_SAVED >> register & 1:
            others.append((number, value))
        elif slot is None or not ignores_popped or not _is_below_stack(machine, terms.add(frame, slot)):
            restored[register] = value
    return restored, others


def _is_below_stack(machine: SymbolicMachine, address: Term) -> bool:
    base, offset = terms.split(address)
    return base == machine.base and offset < machine.stack_offset


@cache
def _by_dwarf_number(numbers: tuple[int, ...]) -> dict[int, int]:
    return {number: register for register, number in enumerate(numbers)}


@cache
def _read_by(state: cfi.State, numbers: tuple[int, ...]) -> list[int]:
    return [register for register, number in enumerate(numbers) if cfi.uses_register(state, number)]
