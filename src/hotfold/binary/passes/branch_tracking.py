"""Start the target of each indirect jump with `endbr64` where the old one did, as indirect-branch tracking demands.

A copy keeps its own, but stubs, counters and trampolines come before that.
"""

from hotfold.binary.arch.x86.instructions import ENDBR64
from hotfold.binary.mir.cfg import Block, Function
from hotfold.binary.program import Program


def mark_indirect_targets(function: Function, program: Program) -> None:
    """Last of all passes: nothing may be put before these marks."""
    targets: list[tuple[int, Block]] = [*function.pads.items()]
    targets += [(pad, trampoline) for (_, pad), trampoline in function.trampolines.items()]
    for block in function.tables:
        assert block.table
        entries = zip(block.table.targets, block.table.entries, strict=True)
        targets += [(address, block.successors[position]) for address, position in entries if address]
    for address, block in targets:
        is_marked = block.start().data.startswith(ENDBR64)
        if block.is_code and not is_marked and program.file.read(address, len(ENDBR64)) == ENDBR64:
            block.pieces.insert(0, block.start().standing_for(ENDBR64))
