"""Give the target of each indirect jump a landing mark where the old one had it, as branch tracking demands.

A copy keeps its own, but stubs, counters and trampolines come before that.
"""

from collections.abc import Callable

from hotfold.binary.mir.cfg import Block, Function, Node


def mark_indirect_targets(function: Function, was_marked: Callable[[int], bool]) -> None:
    """Last of all passes: nothing may be put before these marks."""
    mark = function.target.isa.LANDING_MARK
    targets: list[tuple[int, Node]] = [*function.exceptions.pads.items()]
    targets += [(pad, trampoline) for (_, pad), trampoline in function.exceptions.trampolines.items()]
    for table in function.tables:
        entries = zip(table.targets, table.entries, strict=True)
        targets += [(address, table.successors[position]) for address, position in entries if address]
    for address, block in targets:
        if (
            isinstance(block, Block)
            and was_marked(address)
            and not (block.pieces and block.start.data.startswith(mark))
        ):
            block.pieces.insert(0, block.start.standing_for(mark))
