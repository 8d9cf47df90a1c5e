"""Recognize a jump through a table: a load by index, perhaps an addition, and the jump."""

from iced_x86 import Code, Instruction, Mnemonic, OpKind, Register

from hotfold.binary.arch.listing import Listing
from hotfold.binary.arch.operations import NO_REGISTER, Dispatch
from hotfold.binary.arch.terms import as_signed
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.instructions import BITS, NUMBER

_MAX_BETWEEN = 24
_ENTRY_WIDTHS = {Code.MOVSXD_R64_RM32: 4, Code.MOV_R64_RM64: 8}


def match_dispatch(listing: Listing, jump: int) -> Dispatch | None:
    """Instructions in between neither touch the entry nor read the flags, so the entry may differ unnoticed."""
    instruction = listing.instructions[jump]
    if instruction.op0_kind == OpKind.MEMORY:
        operand = _indexed(instruction, 8)
        return operand and Dispatch(jump, jump, jump, *operand, NO_REGISTER, NO_REGISTER, NO_REGISTER)
    destination = NUMBER[instruction.op0_register]
    last = _last_use(listing, jump, 1 << destination)
    if last is None:
        return None
    instruction = listing.instructions[last]
    if instruction.code == Code.MOV_R64_RM64 and NUMBER[instruction.op0_register] == destination:
        operand = _indexed(instruction, 8)
        return operand and Dispatch(last, last, jump, *operand, destination, NO_REGISTER, destination)
    if instruction.code == Code.ADD_R64_RM64 and (operand := _indexed(instruction, 8)):  # The large code model.
        is_match = NUMBER[instruction.op0_register] == destination != operand[1]
        return Dispatch(last, last, jump, *operand, NO_REGISTER, destination, destination) if is_match else None
    terms = x86.summed(instruction)
    if not terms or NUMBER[instruction.op0_register] != destination:
        return None
    for loaded, anchor in (terms, terms[::-1]):
        load = _last_use(listing, last, 1 << loaded)
        if load is None or loaded == anchor or _last_use(listing, jump, 1 << loaded) != last:
            continue
        instruction = listing.instructions[load]
        width = _ENTRY_WIDTHS.get(instruction.code)
        if width and NUMBER[instruction.op0_register] == loaded and (operand := _indexed(instruction, width)):
            return Dispatch(load, last, jump, *operand, loaded, anchor, destination, width)
    return None


def is_sum(listing: Listing, jump: int, instruction: Instruction) -> bool:
    """Whether an indirect jump at that index goes to an address that was just computed, rather than loaded."""
    register = x86.register_operand(instruction, 0)
    before = (listing.instructions[index] for index in listing.run_before(jump)) if register else ()
    writer = next((each for each in before if x86.effects(each).writes >> NUMBER[register] & 1), None)
    return (
        writer is not None
        and writer.mnemonic in (Mnemonic.ADD, Mnemonic.SUB, Mnemonic.LEA)
        and not writer.is_ip_rel_memory_operand
    )


def _last_use(listing: Listing, start: int, mask: int) -> int | None:
    for _, index in zip(range(_MAX_BETWEEN), listing.run_before(start), strict=False):
        reads, writes, _ = x86.effects(listing.instructions[index])
        if (reads | writes) & mask:
            return index
        if reads & x86.FLAGS:
            break
    return None


def _indexed(instruction: Instruction, scale: int) -> tuple[int, int, int] | None:
    base, index = instruction.memory_base, instruction.memory_index
    if BITS.get(index) != 64 or instruction.memory_index_scale != scale or base == index:
        return None
    if instruction.segment_prefix in (Register.FS, Register.GS) or base == Register.RSP:
        return None
    return NUMBER.get(base, NO_REGISTER), NUMBER[index], as_signed(instruction.memory_displacement)
