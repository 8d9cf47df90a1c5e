"""Call other libraries through their GOT slots instead of through the PLT.

The PLT entry is itself only a jump through that slot, so lazy binding and interposition work as before.
"""

from collections.abc import Callable

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.mir.cfg import Block, Exit, External, Function
from hotfold.binary.mir.pieces import added
from hotfold.binary.passes.callees import Callees


def bypass_plt(function: Function, slot_of: Callable[[int], int | None]) -> None:
    for block in function.blocks:
        if block.count:
            _bypass(function, block, slot_of)


def bypass_plt_to_own_exports(function: Function, callees: Callees) -> None:
    """A library calls the functions that it exports through its PLT too. As indirect calls, they can be promoted."""

    def slot_of(stub: int) -> int | None:
        slot = callees.program.import_slot(stub)
        return slot if slot and callees.own_export_in(slot) else None

    for block in function.blocks:
        if block.count >= callees.weights.hot:
            _bypass(function, block, slot_of)


def _bypass(function: Function, block: Block, slot_of: Callable[[int], int | None]) -> None:
    snippets = function.target.snippets
    for position, piece in enumerate(block.pieces):
        # A call with prefixes is part of a thread-local access, which stays whole.
        is_plain_call = piece.kind == Kind.CALL and len(piece.data) == function.target.isa.JUMP_BYTES
        if is_plain_call and piece.fixup and (slot := slot_of(piece.fixup.target)):
            (call,) = added([snippets.call_through(slot)], piece, Kind.INDIRECT_CALL)
            block.pieces[position], call.state_in_call = call, piece.state_in_call
            function.stats["plt_calls_bypassed"] += 1
    target = block.successors[0] if block.exit is Exit.GOTO and block.jump_bytes else None
    if isinstance(target, External) and (slot := slot_of(target.origin)):
        block.pieces += added([snippets.jump_through(slot)], block.end, Kind.INDIRECT_JUMP)
        block.exit, block.successors, block.counts, block.jump_bytes = Exit.LEAVE, [], [], 0
        function.stats["plt_calls_bypassed"] += 1
