"""Where the caller's registers are, in code whose frames are not built."""

from functools import cache
from typing import NamedTuple

from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.passes.regions.graph import Activation, Place
from hotfold.binary.passes.regions.values import NOTHING, SLOTS, STACK, WORD_BYTES, Value, Values, locations_in, slot_at


class Kept(NamedTuple):
    """A register whose value an unwinder must find."""

    register: int
    location: int
    """Where the old code has that value. The new has it there too or, if that is a slot, still in the register."""


class Unwinding:
    def __init__(self, isa: InstructionSet, has_debug_data: bool) -> None:
        self._isa, self._has_debug_data = isa, has_debug_data
        self._registers = {number: register for register, number in enumerate(isa.DWARF_NUMBERS)}
        self._slots = cache(self._slots_by_register)
        self.state = cache(self._state)

    def kept(self, place: Place, values: Values, level: int | None = None) -> list[Kept]:
        """For the caller of the frame at `level`; by default, for the frames that are built."""
        return [
            Kept(register, next((slot for slot in slots if values[slot] is not NOTHING), register))
            for register, slots in self._slots(place, level)
        ]

    def for_debugger(self, place: Place, values: Values) -> list[tuple[Activation, Values]]:
        """Each frame with its registers. A caller has those that its callee keeps."""
        if not self._has_debug_data:
            return []
        frames = []
        for level, (callee, _) in enumerate(place.frames()[1:], 1):
            registers = [NOTHING] * self._isa.REGISTERS.bit_length()
            registers[self._isa.STACK_POINTER] = Value(STACK, callee.top)
            for register, location in self.kept(place, values, level):
                registers[register] = values[location]
            frames.append((callee.caller or callee, registers))
        return [*frames, (place.activation, values)]

    def built(self, place: Place) -> cfi.State:
        """The rules for what is really on the stack."""
        activation, state = place.frames()[0]
        return cfi.ENTRY if activation.path else state

    def frame_register(self, state: cfi.State) -> int:
        return self._registers[state.register]

    def is_true(self, place: Place, values: Values) -> bool:
        """Whether the old rules of a frame that is not built agree with what its code does."""
        (activation, state), stack = place, values[self._isa.STACK_POINTER].offset
        if state.register not in self._registers:
            return False
        if values[self.frame_register(state)] != Value(STACK, activation.top - state.offset):
            return False
        offsets = (activation.top + offset for offset in cfi.saves_of(state).values())
        return all(
            -SLOTS * WORD_BYTES <= each < 0 and (each < stack or values[slot_at(each)] is not NOTHING)
            for each in offsets
        )

    def _slots_by_register(self, place: Place, level: int | None) -> list[tuple[int, list[int]]]:
        isa = self._isa
        built = self.built(place) if level is None else cfi.ENTRY
        registers = cfi.registers_read(built, isa.DWARF_NUMBERS, isa.CALLEE_SAVED) | isa.CALLEE_SAVED * place.has_pad
        registers &= ~(1 << isa.STACK_POINTER)
        frames = [(each.top, cfi.saves_of(state)) for each, state in place.frames()[level:] if each.path]
        numbers = {register: isa.DWARF_NUMBERS[register] for register in locations_in(registers)}
        return [
            (register, [slot_at(top + saves[number]) for top, saves in frames if number in saves])
            for register, number in numbers.items()
        ]

    def _state(self, built: cfi.State, depth: int, saves: tuple[tuple[int, int], ...]) -> cfi.State:
        """Once the stack pointer is `depth` lower. `saves` are registers, with their offsets from `STACK`."""
        numbers = self._isa.DWARF_NUMBERS
        slots = {numbers[register]: offset + depth for register, offset in saves if numbers[register] != built.register}
        return cfi.with_saves(cfi.with_deeper_stack(built, depth), slots)
