"""Mark for debuggers how far a register stays wrong, after a region has left it so because nothing reads it."""

from dataclasses import replace

from hotfold.binary.analysis.liveness import Liveness, OtherCode
from hotfold.binary.arch.kinds import CALLS
from hotfold.binary.mir.cfg import Block, Function, Node


def mark_stale_registers(function: Function, other: OtherCode) -> None:
    stale = _at_sources(function, other)
    pending = list(stale)
    while pending:
        node = pending.pop()
        left = _mark(function, node, stale[node]) if isinstance(node, Block) else stale[node]
        for successor in node.successors:
            if left & ~stale.get(successor, 0):
                stale[successor] = left | stale.get(successor, 0)
                pending.append(successor)


def _at_sources(function: Function, other: OtherCode) -> dict[Node, int]:
    isa, liveness = function.target.isa, Liveness(function, other)
    stale: dict[Node, int] = {
        block: isa.REGISTERS & ~isa.CALLEE_SAVED & ~liveness.live(block)
        for block in function.entries.late_calls.values()
    }
    for block in function.blocks:
        for successor in block.successors if block.end.is_in_region else ():
            if not isinstance(successor, Block) or not successor.end.is_in_region:
                stale[successor] = stale.get(successor, 0) | block.end.views[-1].stale
    return stale


def _mark(function: Function, block: Block, stale: int) -> int:
    """Returns what is left at its end."""
    for position, piece in enumerate(block.pieces):
        if stale & ~piece.stale:
            block.pieces[position] = replace(piece, stale=piece.stale | stale)
        stale &= 0 if piece.kind in CALLS else ~function.target.data_flow.joint_effects(piece.data).kills
    if stale & ~block.end.stale:
        block.end = replace(block.end, stale=block.end.stale | stale)
    return stale
