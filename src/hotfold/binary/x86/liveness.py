"""Whether the old code may still read a register or flag."""

from itertools import islice

from iced_x86 import Code, Register

from hotfold.binary.x86 import instructions as x86
from hotfold.binary.x86.reader import CodeReader

_MAX_RUNS = 24
_MAX_RUN_INSTRUCTIONS = 200


def is_live(reader: CodeReader, address: int, mask: int, in_doubt: bool = True) -> bool:
    """Whether some path from `address` reads part of `mask` before overwriting it.

    As the ABI has it, flags carry nothing into or out of a function.
    """
    pending = [(address, mask)]
    seen = set(pending)
    while pending:
        successors = _follow(reader, *pending.pop(), in_doubt)
        if successors is None:
            return True
        if len(seen) > _MAX_RUNS:
            return in_doubt
        for successor in successors:
            if successor not in seen:
                seen.add(successor)
                pending.append(successor)
    return False


def _follow(reader: CodeReader, address: int, mask: int, in_doubt: bool) -> tuple[tuple[int, int], ...] | None:
    """Where the question goes on after one straight run, or None if the answer is yes."""
    for _, instruction in zip(range(_MAX_RUN_INSTRUCTIONS), reader.following(address), strict=False):
        kind = x86.KIND[instruction.code]
        if kind in (x86.CALL, x86.INDIRECT_CALL, x86.RETURN, x86.INDIRECT_JUMP, x86.TRAP):
            return None if mask & x86.REGISTERS else ()
        if mask & x86.REGISTERS:
            reads, _, kills = x86.effects(instruction)
        else:
            reads, kills = x86.flag_effects(instruction)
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


def takes_return_address(reader: CodeReader, address: int) -> bool:
    """Whether a function starts by popping or changing its return address, to skip data after the call."""
    for _, instruction in zip(range(8), reader.following(address), strict=False):
        if instruction.code == Code.POP_R64:
            return True
        if instruction.memory_base == Register.RSP and instruction.memory_displacement == 0:
            is_fence = instruction.has_lock_prefix and x86.immediate_operand(instruction) == 0
            if x86.writes_memory(instruction) and not instruction.is_stack_instruction and not is_fence:
                return True
        elif instruction.is_stack_instruction or instruction.op0_register == Register.RSP:
            break
        if x86.KIND[instruction.code] > x86.NOP:
            break
    return False


def branches_before_frame(reader: CodeReader, address: int) -> bool:
    """Whether a function's first straight run ends before it pushes or calls."""
    ends = (each for each in reader.following(address) if each.is_stack_instruction or x86.KIND[each.code] > x86.NOP)
    return any(x86.KIND[each.code] >= x86.BRANCH for each in islice(ends, 1))
