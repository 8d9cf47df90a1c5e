"""Leave a region: put all that is live back in its old place, and build the frames that were put off."""

from collections.abc import Callable

from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir.resumes import Resume
from hotfold.binary.passes.regions.graph import Activation, Place, Unfit
from hotfold.binary.passes.regions.registers import Machine
from hotfold.binary.passes.regions.values import FIRST_SLOT, STACK, WORD_BYTES, locations_in, offset_of


def depart(machine: Machine, place: Place, live: int, address: int, after: Callable[[int], int]) -> Resume | None:
    """From inlined code, the outermost call is still to be made. `after` gives the old address after an instruction."""
    isa, values, frames = machine.target.isa, machine.values, [each.activation for each in place.frames()]
    bottoms = [*(each.top for each in frames[1:]), values[isa.STACK_POINTER].offset]
    slots = {slot: values[slot] for slot in locations_in(live & -(1 << FIRST_SLOT))}
    registers = {each: values[each] for each in locations_in(live & isa.REGISTERS & ~(1 << isa.STACK_POINTER))}
    frame_pointer, base = None, machine.unwinding.frame_register(machine.built)
    if base in registers and registers[base] != machine.registers[base]:
        if registers[base].base != STACK or len(frames) < 2:
            raise Unfit
        frame_pointer, registers[base] = registers[base].offset - bottoms[0] + WORD_BYTES, machine.registers[base]
    machine.build_frame(slots, -bottoms[0])
    machine.arrange(registers, slots)
    resume = None
    for level in reversed(range(1, len(frames))):
        frame = frames[level]
        site = frames[level + 1].call.origin if resume else 0
        resume = Resume(
            frame.function.address,
            after(site) if resume else address,
            frame.top - WORD_BYTES - bottoms[level],
            _state_on_entry(machine, place, frame, level),
            frame_pointer if level == 1 else None,
            resume,
            site,
        )
    return resume


def _state_on_entry(machine: Machine, place: Place, frame: Activation, level: int) -> cfi.State:
    numbers, kept = machine.target.isa.DWARF_NUMBERS, machine.unwinding.kept(place, machine.values, level)
    saves = {numbers[register]: offset_of(slot) - frame.top for register, slot in kept if slot >= FIRST_SLOT}
    return cfi.plain_state(cfi.STACK_POINTER, WORD_BYTES, saves)
