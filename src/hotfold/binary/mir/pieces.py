"""Make pieces from added instructions, and take runs of old ones apart."""

from collections.abc import Iterable
from dataclasses import replace

from hotfold.binary.arch.x86.instructions import decode
from hotfold.binary.arch.x86.snippets import Snippet
from hotfold.binary.formats.unwind.cfi import with_deeper_stack
from hotfold.binary.mir import cfg
from hotfold.binary.mir.cfg import Block, Piece


def added(snippets: Iterable[Snippet], like: Piece, last_kind: int = cfg.RUN) -> list[Piece]:
    """New instructions, with the origin, unwind state and handler of `like`."""
    pieces = [
        Piece(
            like.origin,
            data,
            with_deeper_stack(like.state, depth) if depth else like.state,
            like.handler,
            cfg.RUN,
            fixup,
            1,
            True,
            like.inlined_at,
        )
        for data, fixup, depth in snippets
    ]
    if last_kind:
        pieces[-1].kind = last_kind
    return pieces


def end_of(block: Block) -> Piece:
    """Stands for the place where a block's jumps go."""
    return Piece(block.site, b"", block.state, block.handler, inlined_at=block.inlined_at)


def single_instructions(piece: Piece) -> list[Piece]:
    if piece.instructions == 1:
        return [piece]
    singles = [
        replace(
            piece, origin=piece.origin + each.ip, data=piece.data[each.ip : each.next_ip], fixup=None, instructions=1
        )
        for each in decode(piece.data)
    ]
    if piece.fixup:
        singles[-1].fixup = piece.fixup._replace(offset=piece.fixup.offset - (singles[-1].origin - piece.origin))
    return singles
