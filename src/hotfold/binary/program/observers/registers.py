"""The functions that return with another value in a register that the ABI has them keep."""

from collections.abc import Mapping

from hotfold.binary.arch.evidence import Scan
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.program.code_index import CodeIndex


def unkept_registers(code: CodeIndex, scan: Scan) -> Mapping[int, int]:
    """By function: the callee-saved registers that it, or code that it calls directly, writes without saving them."""
    saved = {start: pushed for start, pushed, _ in scan.saved_and_written}
    unkept: dict[int, int] = {}
    pending = [(start, written) for start, _, written in scan.saved_and_written]
    while pending:
        start, registers = pending.pop()
        more = registers & ~saved.get(start, 0) & ~unkept.get(start, 0)
        part = code.part_at(start) if more else None
        if part and code.is_function(part) and not code.never_returns(start):
            unkept[start] = unkept.get(start, 0) | more
            for _, branch in code.references.branches_to(start, start + 1):
                caller = code.part_at(branch.ip)
                # A function has restored what it saved by the time of a tail call, but a cold part runs in its frame.
                is_tail_call = code.isa.KIND[branch.code] != Kind.CALL and code.is_known_entry(start)
                if caller and is_tail_call:
                    saved[caller.start] = saved.get(caller.start, 0) & ~more
                pending += [(caller.start, more)] if caller else []
    return unkept
