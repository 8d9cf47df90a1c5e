"""Start the target of each indirect jump with a landing mark where the old one did, as indirect-branch tracking demands.

A copy keeps its own, but stubs, counters and trampolines come before that.
"""

from hotfold.binary.mir.cfg import Block, Declined, Entries, Exceptions, Exit, External, Function, Node, Table, TableAccess
from hotfold.binary.mir.pieces import Piece, added, single_instructions
from hotfold.binary.mir.fragments import CODE_SECTIONS, COLD, HOT, WARM, Fragment, Section, numbered_fragment
from hotfold.binary.analysis.liveness import Liveness, OtherCode
from hotfold.binary.arch.fixups import Snippet
from hotfold.binary.arch.target import Target
from hotfold.binary.arch.routines import Routine
from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.arch.operations import NO_REGISTER, FlagUse
from hotfold.binary.weights.attached import Weights
from collections.abc import Callable, Container, Mapping
from hotfold.binary.program import Program


def mark_indirect_targets(function: Function, was_marked: Callable[[int], bool]) -> None:
    """Last of all passes: nothing may be put before these marks."""
    mark = function.target.isa.LANDING_MARK
    targets: list[tuple[int, Node]] = [*function.exceptions.pads.items()]
    targets += [(pad, trampoline) for (_, pad), trampoline in function.exceptions.trampolines.items()]
    for table in function.tables:
        entries = zip(table.targets, table.entries, strict=True)
        targets += [(address, table.successors[position]) for address, position in entries if address]
    for address, block in targets:
        if isinstance(block, Block) and was_marked(address) and not (block.pieces and block.start.data.startswith(mark)):
            block.pieces.insert(0, block.start.standing_for(mark))
