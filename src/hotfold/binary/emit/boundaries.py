"""Pad the blocks that ran so that their branches avoid 32-byte boundaries."""

from dataclasses import replace

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.target import Target
from hotfold.binary.mir.cfg import Block, Exit
from hotfold.binary.mir.pieces import Piece, single_instructions


class BoundaryPadding:
    def __init__(self, target: Target, blocks: list[Block]) -> None:
        self._target = target
        self._planned: dict[Block, dict[int, int]] = {}
        """For each block: how many bytes go before which piece."""
        self._fused = {block for block in blocks if block.count and _isolate_fused_compare(target, block)}

    def plan(self, block: Block, offset: int, jump_bytes: int) -> int:
        """How many bytes the block gains at this offset."""
        self._planned[block] = planned = {}
        last = len(block.pieces) - (block in self._fused)
        for position, piece in enumerate([*block.pieces[:last], None]):
            size = len(piece.data) if piece else jump_bytes + sum(len(rest.data) for rest in block.pieces[last:])
            is_branch = piece.kind not in (Kind.PLAIN, Kind.SYSTEM_CALL) if piece else jump_bytes
            is_branch = is_branch and not (position and block.pieces[position - 1].kind == Kind.THUNK)
            is_tied = piece and self._target.padding.is_tied_to_previous(piece.data)
            if is_branch and not is_tied and (extra := self._target.padding.padding_before(offset, size)):
                planned[position] = extra
                offset += extra
            offset += size
        return sum(planned.values())

    def apply(self) -> None:
        for block, planned in self._planned.items():
            for position, extra in sorted(planned.items(), reverse=True):
                _pad_before(self._target, block, position, extra)


def _isolate_fused_compare(target: Target, block: Block) -> bool:
    """The CPU treats a comparison and its branch as one."""
    if (
        block.exit is not Exit.BRANCH
        or not block.pieces
        or not target.padding.fuses_with_branch(target.isa.decode(block.pieces[-1].data)[-1])
    ):
        return False
    block.pieces[-1:] = single_instructions(block.pieces[-1], target.isa)
    return True


def _pad_before(target: Target, block: Block, position: int, extra: int) -> None:
    place = block.pieces[position] if position < len(block.pieces) else block.end
    start = position
    while start and block.pieces[start - 1].kind == Kind.PLAIN:
        start -= 1
    run = [single for piece in block.pieces[start:position] for single in single_instructions(piece, target.isa)]
    rooms = [0 if piece.is_added else target.padding.room_for_prefixes(piece.data) for piece in run]
    if sum(rooms) < extra:
        run.append(
            place.standing_for(target.isa.nops(extra))
        )  # One `nop` is needed anyway, and can be as long as we place.
    else:
        for index in reversed(range(len(run))):
            count = min(rooms[index], extra)
            run[index], extra = _prefixed(run[index], target.padding.PREFIX * count), extra - count
    block.pieces[start:position] = run


def _prefixed(piece: Piece, prefixes: bytes) -> Piece:
    if not prefixes:
        return piece
    fixup = piece.fixup and piece.fixup._replace(offset=piece.fixup.offset + len(prefixes))
    return replace(piece, data=prefixes + piece.data, fixup=fixup, is_added=True)
