"""Constant and copy propagation from a block into the copy that only it leads to.

The move that is propagated is the last of its block to touch either register. It goes away if every read of it can
take its source instead. If a branch in the copy tests the constant, the test and the branch go away too, and the move
is made up for on the way out if anything still reads it. Otherwise nothing changes: a move that stays saves nothing.
"""

from typing import NamedTuple

from hotfold.binary.analysis.liveness import Liveness, OtherCode
from hotfold.binary.arch.operations import Move
from hotfold.binary.mir.cfg import Block, Exit, Function
from hotfold.binary.mir.pieces import Piece

_MAX_DISTANCE = 4


class _Rewritten(NamedTuple):
    pieces: list[Piece]
    taken: int | None = None  # The position of the successor that the branch always takes.


class _Propagation(NamedTuple):
    position: int
    register: int
    copy: _Rewritten


class Propagator:
    def __init__(self, function: Function, other: OtherCode) -> None:
        self._function, self._probes, self._liveness = function, other.probes, Liveness(function, other)
        self._isa, self._data_flow = function.target.isa, function.target.data_flow

    def settles_branch(self, source: Block, join: Block) -> bool:
        found = self._find(source, join)
        return found is not None and found.copy.taken is not None

    def propagate(self, source: Block, copy: Block) -> None:
        found, function = self._find(source, copy), self._function
        if found is None:
            return
        del source.pieces[found.position]
        copy.pieces = found.copy.pieces
        function.unreliable_registers |= 1 << found.register
        function.stats["moves_propagated"] += 1
        if found.copy.taken is not None:
            copy.go_to(copy.successors[found.copy.taken], copy.count).jump_bytes = 0
            function.stats["branches_settled"] += 1

    def _find(self, source: Block, copy: Block) -> _Propagation | None:
        if not source.pieces or not copy.pieces:
            return None
        if any(piece.handler and piece.handler.pad for piece in (*source.pieces[-_MAX_DISTANCE:], *copy.pieces)):
            return None  # A fault could raise an exception whose handler reads the register.
        touched = 1 << self._isa.STACK_POINTER | 1 << self._isa.FRAME_POINTER  # Unwinding may read those two.
        last = list(enumerate(self._function.instructions(source)))[-_MAX_DISTANCE:]
        for position, (piece, operation) in reversed(last):
            if self._is_barrier(piece):
                break
            move = operation.move
            if move and not touched & move.mask and (rewritten := self._rewrite(move, copy)):
                return _Propagation(position, move.register, rewritten)
            touched |= operation.reads | operation.writes
        return None

    def _is_barrier(self, piece: Piece) -> bool:
        return bool(piece.kind) or piece.is_added or piece.origin in self._probes

    def _rewrite(self, move: Move, copy: Block) -> _Rewritten | None:
        missing, is_source_intact = move.sets, True  # What the move would have set, and nothing has overwritten since.
        instructions, pieces = self._function.instructions(copy), list[Piece]()
        for position, (piece, operation) in enumerate(instructions):
            if not missing or self._is_barrier(piece):
                is_read = self._liveness.live(copy, missing, position)
                return None if is_read else _Rewritten([*pieces, *copy.pieces[position:]])
            if piece is copy.pieces[-1] and copy.exit is Exit.BRANCH and missing & self._isa.REGISTERS:
                holds = self._data_flow.condition_after(move, piece.data, copy.condition)
                if holds is not None:
                    return self._settled(move, copy, pieces, 0 if holds else 1)
            if operation.reads & missing:
                data = self._data_flow.substituted(move, piece.data) if is_source_intact and not piece.fixup else None
                if data is None or operation.reads & missing & self._isa.FLAGS:
                    return None
                piece = piece.standing_for(data)
            elif operation.writes & ~operation.kills & missing & self._isa.REGISTERS:
                return None
            pieces.append(piece)
            missing &= ~operation.kills
            is_source_intact &= not operation.writes & move.source_mask
        return None if self._liveness.live_out(copy, missing) else _Rewritten(pieces)

    def _settled(self, move: Move, copy: Block, pieces: list[Piece], taken: int) -> _Rewritten | None:
        live = self._liveness.live(copy.successors[taken], self._isa.FLAGS | 1 << move.register)
        if live & self._isa.FLAGS or not copy.jump_bytes:
            return None
        return _Rewritten([*pieces, copy.end.standing_for(self._data_flow.remade(move))] if live else pieces, taken)
