"""Call other libraries through their GOT slots instead of through the PLT.

The PLT entry is itself only a jump through that slot, so lazy binding and interposition work as before.
"""

from collections.abc import Callable

from hotfold.binary.arch.x86 import snippets
from hotfold.binary.arch.x86.instructions import JUMP_BYTES
from hotfold.binary.mir import cfg
from hotfold.binary.mir.cfg import Block, Function
from hotfold.binary.mir.pieces import added, end_of
from hotfold.binary.passes.context import Context


def bypass_plt(function: Function, context: Context) -> None:
    for block in function.blocks:
        if block.count:
            _bypass(function, block, context.program.import_slot)


def bypass_plt_to_own_exports(function: Function, context: Context) -> None:
    """A library calls the functions that it exports through its PLT too. As indirect calls, they can be promoted."""

    def slot_of(stub: int) -> int | None:
        slot = context.program.import_slot(stub)
        return slot if slot and context.own_export_in(slot) else None

    for block in function.blocks:
        if block.count >= context.counts.hot:
            _bypass(function, block, slot_of)


def _bypass(function: Function, block: Block, slot_of: Callable[[int], int | None]) -> None:
    for position, piece in enumerate(block.pieces):
        # A call with prefixes is part of a thread-local access, which stays whole.
        is_plain_call = piece.kind == cfg.CALL and len(piece.data) == JUMP_BYTES
        if is_plain_call and piece.fixup and (slot := slot_of(piece.fixup.target)):
            block.pieces[position : position + 1] = added([snippets.call_through(slot)], piece, cfg.INDIRECT_CALL)
            function.stats["plt_calls_bypassed"] += 1
    target = block.successors[0] if block.exit == cfg.GOTO and block.jump_bytes else None
    if target and target.exit == cfg.OUTSIDE and (slot := slot_of(target.origin)):
        block.pieces += added([snippets.jump_through(slot)], end_of(block), cfg.INDIRECT_JUMP)
        block.exit, block.successors, block.counts, block.jump_bytes = cfg.END, [], [], 0
        function.stats["plt_calls_bypassed"] += 1
