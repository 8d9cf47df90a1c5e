"""What must agree where control passes to other code: a callee, the caller, or the old code."""

from typing import NamedTuple

from hotfold.binary.arch.kinds import CALLS, Kind
from hotfold.binary.arch.operations import Instruction
from hotfold.binary.arch.target import Target
from hotfold.binary.arch.terms import Term
from hotfold.binary.verify.dead import check_dead
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.machine import SymbolicMachine, differing_slots
from hotfold.binary.verify.pairs import Pairs


class Exit(NamedTuple):
    instruction: Instruction
    target: Term


def are_alike(target: Target, new: Exit, old: Exit) -> bool:
    are_returns = [target.isa.KIND[each.instruction.code] is Kind.RETURN for each in (new, old)]
    needs_mark = target.semantics.is_tracked(new.instruction) > target.semantics.is_tracked(old.instruction)
    return new.target == old.target and are_returns[0] == are_returns[1] and not needs_mark


def check_stacks(new: SymbolicMachine, old: SymbolicMachine, has_no_frame: bool) -> None:
    """What lies below the stack pointer is dead where a function starts or ends."""
    differing, pointer = set(differing_slots(new.slots, old.slots, old.released)), new.isa.STACK_POINTER
    differing -= {one.slot for one, other in zip(new.calls, old.calls, strict=True) if one.slot == other.slot}
    if new.values[pointer] != old.values[pointer] or any(
        slot >= old.stack_offset or not has_no_frame for slot in differing
    ):
        raise Mismatch("the stack holds something else than before when control passes to other code")


def check_registers(pairs: Pairs, stale: int, transfer: Instruction | None, address: int | None) -> None:
    """The `stale` registers and flags differ. `address` is where the old code goes on, if that is known."""
    files, isa = pairs.files, pairs.files.isa
    kind = isa.KIND[transfer.code] if transfer else Kind.JUMP
    if transfer and kind is Kind.INDIRECT_JUMP:
        jump = files.origin(transfer.ip)[0]
        if isa.KIND[files.old_code.at(jump).code] is Kind.INDIRECT_JUMP:
            pairs.open_jumps.add(jump)
            pairs.jumps_with_stale_flags.update([jump] if stale else ())
    if address is None:
        may_be_read = isa.REGISTERS
    else:
        may_be_read = isa.CALLEE_SAVED if kind in CALLS or files.old_frames.at(address).personality else 0
    if stale & may_be_read:
        raise Mismatch("a register has another value than before when control passes to other code")
    if address is not None:
        is_function_start = kind in CALLS and (files.old_frames.range_at(address) or (address,))[0] == address
        stale &= isa.REGISTERS if is_function_start else stale
        pairs.jumps_with_stale_flags |= check_dead(files.old_code, address, stale)
