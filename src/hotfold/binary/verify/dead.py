"""Check that old code overwrites a register or flag before it reads it."""

from hotfold.binary.arch.kinds import DIRECT_JUMPS, STRAIGHT, Kind
from hotfold.binary.arch.reader import CodeReader
from hotfold.binary.verify.failure import Mismatch

_MAX_STEPS = 10_000


def check_dead(code: CodeReader, address: int, stale: int) -> set[int]:
    """Flags do not outlive a function, and any other code may read every register. A direct callee is searched too.

    Returns the indirect jumps that stale flags reach.
    """
    isa, pending, seen, jumps = code.isa, [(address, stale)], set(), set()
    while pending:
        address, stale = place = pending.pop()
        if not stale or place in seen:
            continue
        seen.add(place)
        instruction = code.at(address)
        kind, effects = isa.KIND[instruction.code], isa.effects(instruction)
        is_followed = kind in STRAIGHT or kind in DIRECT_JUMPS or (kind is Kind.CALL and not stale & isa.CALLEE_SAVED)
        if effects.reads & stale or (not is_followed and stale & isa.REGISTERS) or len(seen) > _MAX_STEPS:
            raise Mismatch("the old code goes on with a register or flag that has another value than before")
        if kind is Kind.INDIRECT_JUMP:
            jumps.add(address)
        if kind in DIRECT_JUMPS or kind is Kind.CALL:
            pending.append((instruction.near_branch_target, stale & isa.REGISTERS if kind is Kind.CALL else stale))
        if kind in STRAIGHT or kind is Kind.BRANCH:
            pending.append((instruction.next_ip, stale & ~effects.kills))
    return jumps
