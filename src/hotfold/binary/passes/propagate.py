"""Constant and copy propagation from a block into the copy that only it leads to.

The move that is propagated is the last of its block to touch either register. It goes away if every read of it can
take its source instead. If a branch in the copy tests the constant, the test and the branch go away too, and the move
is made up for on the way out if anything still reads it. Otherwise nothing changes: a move that stays saves nothing.
"""

from typing import NamedTuple

from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86 import moves
from hotfold.binary.arch.x86.snippets import Snippet
from hotfold.binary.mir import cfg
from hotfold.binary.mir.cfg import Block, Function, Piece
from hotfold.binary.mir.pieces import added, end_of, single_instructions
from hotfold.binary.passes.context import Context

_MAX_DISTANCE = 4


class _Rewrite(NamedTuple):
    register: int
    source_pieces: list[Piece]
    copy_pieces: list[Piece]
    way: int | None  # The successor that the copy's branch always takes.


def settles_branch(source: Block, join: Block, context: Context) -> bool:
    rewrite = _best_rewrite(source, join, context)
    return rewrite is not None and rewrite.way is not None


def propagate(function: Function, source: Block, copy: Block, context: Context) -> None:
    rewrite = _best_rewrite(source, copy, context)
    if rewrite is None:
        return
    source.pieces, copy.pieces = rewrite.source_pieces, rewrite.copy_pieces
    function.unreliable_registers |= 1 << rewrite.register
    function.stats["moves_propagated"] += 1
    if rewrite.way is not None:
        copy.go_to(copy.successors[rewrite.way], copy.count).jump_bytes = 0
        function.stats["branches_settled"] += 1


def _best_rewrite(source: Block, copy: Block, context: Context) -> _Rewrite | None:
    if not source.pieces or source.pieces[-1].kind != cfg.RUN or source.pieces[-1].is_added or not copy.pieces:
        return None
    if any(piece.handler and piece.handler.pad for piece in (source.pieces[-1], *copy.pieces)):
        return None  # A fault could raise an exception whose handler reads the register.
    singles = single_instructions(source.pieces[-1])
    touched = 0
    for position in reversed(range(max(len(singles) - _MAX_DISTANCE, 0), len(singles))):
        if singles[position].origin in context.program.probes:
            break
        move = moves.move_of(singles[position].data)
        if move and not touched & move.mask:
            rewritten = _rewrite_copy(move, copy, context)
            if rewritten:
                return _Rewrite(
                    move.register, [*source.pieces[:-1], *singles[:position], *singles[position + 1 :]], *rewritten
                )
        reads, writes, _ = x86.effects(x86.decode(singles[position].data)[0])
        touched |= reads | writes
    return None


def _rewrite_copy(move: moves.Move, copy: Block, context: Context) -> tuple[list[Piece], int | None] | None:
    """`missing` is what the move would have set, and nothing has overwritten since."""
    reader, missing, is_source_intact = context.program.reader, move.sets, True
    singles = [single for piece in copy.pieces for single in single_instructions(piece)]
    pieces: list[Piece] = []
    for piece in singles:
        if not missing:
            pieces.append(piece)
            continue
        if piece.kind != cfg.RUN or piece.is_added or piece.origin in reader.probes:
            return None if missing & x86.REGISTERS else ([*pieces, *singles[len(pieces) :]], None)
        instruction = x86.decode(piece.data)[0]
        reads, writes, kills = x86.effects(instruction)
        if piece is singles[-1] and copy.exit == cfg.BRANCH and missing & x86.REGISTERS:
            holds = moves.condition_after(move, instruction, copy.condition)
            if holds is not None:
                return _settled(move, copy, pieces, 0 if holds else 1, context)
        if reads & missing:
            data = moves.substituted(move, instruction) if is_source_intact and not piece.fixup else None
            if data is None or reads & missing & x86.FLAGS:
                return None
            piece = piece.standing_for(data)
        elif writes & ~kills & missing & x86.REGISTERS:
            return None
        pieces.append(piece)
        missing &= ~kills
        is_source_intact &= not writes & move.source_mask
    return (
        None
        if missing and context.program.is_live(singles[-1].origin + len(singles[-1].data), missing)
        else (pieces, None)
    )


def _settled(
    move: moves.Move, copy: Block, pieces: list[Piece], way: int, context: Context
) -> tuple[list[Piece], int] | None:
    branch = context.program.reader.at(copy.site)
    if x86.KIND[branch.code] != x86.BRANCH:
        return None
    address = branch.next_ip if way else branch.near_branch_target
    if context.program.is_live(address, x86.FLAGS):
        return None
    if context.program.is_live(address, 1 << move.register):
        pieces = pieces + added([Snippet(moves.remade(move))], end_of(copy))
    return pieces, way
