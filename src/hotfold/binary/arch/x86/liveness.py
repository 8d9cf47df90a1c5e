"""Whether the old code may still read a register or flag."""

from collections.abc import Callable
from itertools import islice

from iced_x86 import Instruction

from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.reader import CodeReader

_MAX_RUNS = 24
_MAX_RUN_INSTRUCTIONS = 200


def is_live(reader: CodeReader, address: int, mask: int, carries_flags: Callable[[Instruction], bool]) -> bool:
    """Whether some path from `address` may read part of `mask` before overwriting it.

    `carries_flags` tells whether flags may be read where a call, return or indirect jump leads.
    """
    return _search(reader, address, mask, carries_flags, in_doubt=True)


def plainly_reads_flags(reader: CodeReader, address: int) -> bool:
    """Whether a read of the flags was found before any call, return or indirect jump."""
    return _search(reader, address, x86.FLAGS, lambda transfer: False, in_doubt=False)


def _search(
    reader: CodeReader, address: int, mask: int, carries_flags: Callable[[Instruction], bool], in_doubt: bool
) -> bool:
    pending = [(address, mask)]
    seen = set(pending)
    while pending:
        successors = _follow(reader, *pending.pop(), carries_flags, in_doubt)
        if successors is None:
            return True
        if len(seen) > _MAX_RUNS:
            return in_doubt
        for successor in successors:
            if successor not in seen:
                seen.add(successor)
                pending.append(successor)
    return False


def _follow(
    reader: CodeReader, address: int, mask: int, carries_flags: Callable[[Instruction], bool], in_doubt: bool
) -> tuple[tuple[int, int], ...] | None:
    """Where the question goes on after one straight run, or None if the answer is yes."""
    for _, instruction in zip(range(_MAX_RUN_INSTRUCTIONS), reader.following(address), strict=False):
        kind = x86.KIND[instruction.code]
        if kind in (x86.CALL, x86.INDIRECT_CALL, x86.RETURN, x86.INDIRECT_JUMP, x86.TRAP):
            return None if mask & x86.REGISTERS or (kind != x86.TRAP and carries_flags(instruction)) else ()
        if mask & x86.REGISTERS:
            reads, _, kills = x86.effects(instruction)
        else:
            reads, kills = x86.flag_effects(instruction)
            # A count of zero leaves the flags alone, but code that reads them afterwards does not count on that.
            kills |= 0 if in_doubt else x86.effects(instruction).writes & x86.FLAGS
        if kind in (x86.SYSTEM_CALL, x86.UNMOVABLE, x86.INVALID):
            break
        if reads & mask or (mask & x86.REGISTERS and instruction.ip in reader.probes):
            return None
        mask &= ~kills
        if not mask:
            return ()
        if kind == x86.JUMP:
            return ((instruction.near_branch_target, mask),)
        if kind == x86.BRANCH:
            return (instruction.near_branch_target, mask), (instruction.next_ip, mask)
    return None if in_doubt else ()


def branches_before_frame(reader: CodeReader, address: int) -> bool:
    """Whether a function's first straight run ends before it pushes or calls."""
    ends = (each for each in reader.following(address) if each.is_stack_instruction or x86.KIND[each.code] > x86.NOP)
    return any(x86.KIND[each.code] >= x86.BRANCH for each in islice(ends, 1))
