"""Pad the blocks that ran so that their branches avoid 32-byte boundaries."""

from dataclasses import replace

from hotfold.binary.arch.x86 import padding
from hotfold.binary.arch.x86.instructions import decode, nops
from hotfold.binary.mir import cfg
from hotfold.binary.mir.cfg import Block, Piece
from hotfold.binary.mir.pieces import end_of, single_instructions


class BoundaryPadding:
    def __init__(self, blocks: list[Block]) -> None:
        self._planned: dict[Block, dict[int, int]] = {}
        """For each block: how many bytes go before which piece."""
        self._fused = {block for block in blocks if block.count and _isolate_fused_compare(block)}

    def plan(self, block: Block, offset: int, jump_bytes: int) -> int:
        """How many bytes the block gains at this offset."""
        self._planned[block] = planned = {}
        last = len(block.pieces) - (block in self._fused)
        for position, piece in enumerate([*block.pieces[:last], None]):
            size = len(piece.data) if piece else jump_bytes + sum(len(rest.data) for rest in block.pieces[last:])
            is_branch = piece.kind not in (cfg.RUN, cfg.SYSTEM_CALL) if piece else jump_bytes
            # A call with prefixes ends a thread-local access, which stays whole.
            if is_branch and not (piece and piece.data[0] == 0x66) and (extra := padding.padding_before(offset, size)):
                planned[position] = extra
                offset += extra
            offset += size
        return sum(planned.values())

    def apply(self) -> None:
        for block, planned in self._planned.items():
            for position, extra in sorted(planned.items(), reverse=True):
                _pad_before(block, position, extra)


def _isolate_fused_compare(block: Block) -> bool:
    """The CPU treats a comparison and its branch as one."""
    if block.exit != cfg.BRANCH or not block.pieces or not padding.fuses_with_branch(decode(block.pieces[-1].data)[-1]):
        return False
    block.pieces[-1:] = single_instructions(block.pieces[-1])
    return True


def _pad_before(block: Block, position: int, extra: int) -> None:
    like = block.pieces[position] if position < len(block.pieces) else end_of(block)
    start = position
    while start and block.pieces[start - 1].kind == cfg.RUN:
        start -= 1
    run = [single for piece in block.pieces[start:position] for single in single_instructions(piece)]
    rooms = [0 if piece.is_added else padding.room_for_prefixes(piece.data) for piece in run]
    if sum(rooms) < extra:
        run.append(like.standing_for(nops(extra)))  # One `nop` is needed anyway, and can be as long as we like.
    else:
        for index in reversed(range(len(run))):
            count = min(rooms[index], extra)
            run[index], extra = _prefixed(run[index], count), extra - count
    block.pieces[start:position] = run


def _prefixed(piece: Piece, count: int) -> Piece:
    if not count:
        return piece
    fixup = piece.fixup and piece.fixup._replace(offset=piece.fixup.offset + count)
    return replace(piece, data=padding.PREFIX * count + piece.data, fixup=fixup, is_added=True)
