"""What must hold of a function between passes. With `HOTFOLD_VALIDATE=1`, as in the tests, it is checked after each."""

from collections.abc import Iterator
from itertools import pairwise

from hotfold.binary.arch.kinds import CALLS, Kind
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir.cfg import Block, Exit, External, Function, Table
from hotfold.binary.mir.pieces import Piece

_SUCCESSORS = {Exit.GOTO: 1, Exit.BRANCH: 2, Exit.LEAVE: 0, Exit.DISPATCH: 1}
_LEAVING = (Kind.RETURN, Kind.INDIRECT_JUMP)


def problems(function: Function) -> Iterator[str]:
    nodes = set(function.nodes)
    if len(nodes) != len(function.nodes):
        yield "a block is listed twice"
    if not nodes.issuperset([*function.roots(), *function.exceptions.trampolines.values()]):
        yield "an entry or landing pad is not among the blocks"
    if any(one.fragment > other.fragment for one, other in pairwise(function.blocks)):
        yield "the blocks are not in the order of their fragments"
    for node in function.nodes:
        found = list(_in_block(function, node)) if isinstance(node, Block) else []
        if len(node.counts) != len(node.successors) or min([node.count, *node.counts]) < 0:
            found.append("its counts do not fit its edges")
        if not all(each in nodes or isinstance(each, External) for each in node.successors):
            found.append("it leads to a block that is not listed")
        if isinstance(node, Table) and max(node.entries) >= len(node.successors):
            found.append("an entry names no successor")
        yield from (f"at {node.origin:#x}, {problem}" for problem in found)


def _in_block(function: Function, block: Block) -> Iterator[str]:
    is_dispatch = block.exit is Exit.DISPATCH
    if len(block.successors) != _SUCCESSORS[block.exit] or is_dispatch != (block.access is not None):
        yield "its successors do not fit its exit"
    if any(isinstance(successor, Table) != is_dispatch for successor in block.successors):
        yield "only a dispatch leads to a table"
    leaving = [position for position, piece in enumerate(block.pieces) if piece.kind in _LEAVING]
    if leaving != ([] if block.ends_in_jumps else [len(block.pieces) - 1]):
        yield "a return or indirect jump does not fit its exit"
    for piece in (*block.pieces, block.end):
        if piece.handler and piece.handler.pad and piece.handler.pad not in function.exceptions.pads:
            yield "a handler names no landing pad"
    for piece, following in zip(
        block.pieces, [*block.pieces[1:], block.end if block.ends_in_jumps else None], strict=False
    ):
        if piece.fixup and not 0 <= piece.fixup.offset <= len(piece.data) - 4:
            yield "a fixup lies outside its piece"
        if piece.is_added and following and not _follows_stack(function, piece, following):
            yield "an added instruction and the unwind state disagree on the stack pointer"


def _follows_stack(function: Function, piece: Piece, following: Piece) -> bool:
    """Old code may have wrong rules, so only what we add is held to this."""
    before, after = piece.state, following.state
    is_from_stack_pointer = all(each.register == cfi.STACK_POINTER and not each.expression for each in (before, after))
    move = function.target.data_flow.describe(piece.data).stack_move
    if not is_from_stack_pointer or piece.kind in CALLS or not move or move.source != move.destination:
        return True
    return after.offset == before.offset - move.offset
