"""Whether the old code may still read a register or flag."""

from collections.abc import Callable

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.operations import Instruction
from hotfold.binary.arch.reader import CodeReader

_MAX_RUNS = 24
_MAX_RUN_INSTRUCTIONS = 200


def is_live(reader: CodeReader, address: int, mask: int, carries_flags: Callable[[Instruction], bool]) -> bool:
    """Whether some path from `address` may read part of `mask` before overwriting it.

    `carries_flags` tells whether flags may be read where a call, return or indirect jump leads.
    """
    return _search(reader, address, mask, carries_flags, in_doubt=True)


def plainly_reads_flags(reader: CodeReader, address: int) -> bool:
    """Whether a read of the flags was found before any call, return or indirect jump."""
    return _search(reader, address, reader.isa.FLAGS, lambda transfer: False, in_doubt=False)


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
        kind = reader.isa.KIND[instruction.code]
        if kind in (Kind.CALL, Kind.INDIRECT_CALL, Kind.RETURN, Kind.INDIRECT_JUMP, Kind.TRAP):
            return None if mask & reader.isa.REGISTERS or (kind != Kind.TRAP and carries_flags(instruction)) else ()
        if mask & reader.isa.REGISTERS:
            reads, _, kills = reader.isa.effects(instruction)
        else:
            reads, kills = reader.isa.flag_effects(instruction)
            # A count of zero leaves the flags alone, but code that reads them afterwards does not count on that.
            kills |= 0 if in_doubt else reader.isa.effects(instruction).writes & reader.isa.FLAGS
        if kind in (Kind.SYSTEM_CALL, Kind.UNMOVABLE, Kind.INVALID):
            break
        if reads & mask or (mask & reader.isa.REGISTERS and instruction.ip in reader.probes):
            return None
        mask &= ~kills
        if not mask:
            return ()
        if kind == Kind.JUMP:
            return ((instruction.near_branch_target, mask),)
        if kind == Kind.BRANCH:
            return (instruction.near_branch_target, mask), (instruction.next_ip, mask)
    return None if in_doubt else ()
