"""What must agree where control passes to other code: a callee, the caller, or the old code."""

from typing import NamedTuple

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.operations import Instruction
from hotfold.binary.arch.target import Target
from hotfold.binary.arch.terms import Term
from hotfold.binary.formats.unwind.cfi import State
from hotfold.binary.verify.dead import check_dead
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.machine import SymbolicMachine, differing_slots
from hotfold.binary.verify.pairs import Pairs
from hotfold.binary.verify.relation import IDENTITY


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


def check_returns(pairs: Pairs, new: SymbolicMachine, old: SymbolicMachine) -> None:
    """While a callee runs, each frame must unwind as before. Afterwards it goes on where the old one does."""
    files = pairs.files
    for depth, (call, old_call) in enumerate(zip(new.calls, old.calls, strict=True)):
        unwinding, old_unwinding = files.new_frames.at(call.returns_to - 1), files.old_frames.at(old_call.site)
        if unwinding.state is not old_unwinding.state:
            raise Mismatch("the unwind state differs during a call")
        pairs.compare_handlers(unwinding, old_unwinding)
        if not depth:
            pairs.old_paths.returns.setdefault(old_call.site, set()).add(call.returns_to)
            pairs.push(call.returns_to, old_call.returns_to, IDENTITY, unwinding.state)
            continue
        skipped: list[State] = []
        entry = pairs.next_new(call.returns_to, skipped, is_in_callee=True)
        states = {unwinding.state, files.old_frames.at(old_call.returns_to).state}
        if (
            not isinstance(entry, int)
            or not files.leads_to(entry, old_call.returns_to)
            or not states.issuperset(skipped)
        ):
            raise Mismatch("a call that was inlined and is made late returns to another place")


def check_registers(pairs: Pairs, stale: int, transfer: Instruction | None, old: int | Exit, is_call: bool) -> None:
    """The `stale` registers and flags differ. `old` is where the old code goes on, if that is known."""
    files, isa, address = pairs.files, pairs.files.isa, None if isinstance(old, Exit) else old
    if stale & isa.REGISTERS & ~isa.CALLEE_SAVED:
        needed = files.needed.after(old.instruction) if isinstance(old, Exit) else files.needed.at(old)
        stale &= needed | isa.CALLEE_SAVED | isa.FLAGS
    kind = isa.KIND[transfer.code] if transfer else Kind.JUMP
    if transfer and kind is Kind.INDIRECT_JUMP:
        jump = files.origin(transfer.ip)[0]
        if isa.KIND[files.old_code.at(jump).code] is Kind.INDIRECT_JUMP:
            pairs.open_jumps.add(jump)
            pairs.jumps_with_stale_flags.update([jump] if stale else ())
    if address is None:
        may_be_read = isa.REGISTERS
    else:
        may_be_read = isa.CALLEE_SAVED if is_call or files.old_frames.at(address).personality else 0
    if stale & may_be_read:
        raise Mismatch("a register has another value than before when control passes to other code")
    if address is not None:
        stale &= isa.REGISTERS if is_call and files.starts_function(address) else stale
        pairs.jumps_with_stale_flags |= check_dead(files.old_code, address, stale)
