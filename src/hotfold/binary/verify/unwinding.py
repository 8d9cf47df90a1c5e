"""What an unwinder would find for the caller of a function, in a symbolic state."""

from functools import cache

from hotfold.binary.arch import terms
from hotfold.binary.arch.terms import Term
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.verify.frames import Frames
from hotfold.binary.verify.machine import SymbolicMachine

Caller = tuple[object, ...]
"""Its stack pointer, callee-saved registers and return address. Only equality means anything."""


def caller_of(machine: SymbolicMachine, values: list[Term], state: cfi.State, ignores_popped: bool = False) -> Caller:
    """Compilers leave a rule in force after its register is popped. `ignores_popped` takes the register instead."""
    restored, others = _unwound(machine, values, state, ignores_popped)
    kept = [value for register, value in enumerate(restored) if machine.isa.CALLEE_SAVED >> register & 1]
    return state is cfi.UNDESCRIBED, state.args_size, *kept, *others


def outside_calls(machine: SymbolicMachine, frames: Frames, address: int) -> tuple[list[Term], int]:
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
