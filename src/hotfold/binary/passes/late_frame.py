"""Run a path of a function without building its frame, and keep account of what was put off.

The stack pointer stays where it was at the entry. A pushed register is stored only when it is about to change: in the
slot that the push would have used, which lies in the red zone. A move into a register that would have to be stored is
put off too, and its readers take the move's source.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from hotfold.binary.arch.fixups import Snippet
from hotfold.binary.arch.operations import NO_REGISTER, Move, Operation
from hotfold.binary.arch.target import Target
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir.cfg import Instruction
from hotfold.binary.mir.pieces import Piece

_WORD_BYTES = 8


class NeedsFrame(Exception):
    """An instruction cannot run before the frame is built."""


class _Save(NamedTuple):
    offset: int  # From the stack pointer at the entry.
    register: int
    is_stored: bool = False


@dataclass(unsafe_hash=True)
class LateFrame:
    """Invariant: the old code's state is the new code's, once `build` has run."""

    target: Target
    depth: int = 0
    """How far the old code has lowered the stack pointer."""
    saves: tuple[_Save, ...] = ()
    moves: tuple[Move, ...] = ()
    """No source is the register of another. The stack pointer as a source is that at `frame_pointer_depth`."""
    frame_pointer_depth: int = 0
    dropped: tuple[int, ...] = ()
    """The addresses of the old instructions since the last new one."""

    @property
    def is_empty(self) -> bool:
        return not self.depth

    def placed(self, piece: Piece) -> Piece:
        stale = sum(1 << move.register for move in self.moves) | bool(self.depth) << self.target.isa.STACK_POINTER
        return replace(piece, state=self._unwind_state(0), stale=stale)

    def run(self, instruction: Instruction, is_live_after: Callable[[int], bool]) -> list[Piece]:
        """What the new code does for an old instruction."""
        pieces = self._translated(instruction, is_live_after)
        if not pieces and not instruction.piece.inlined_at:
            self.dropped += (instruction.piece.origin,)
        return self._absorbing(pieces)

    def _absorbing(self, pieces: list[Piece]) -> list[Piece]:
        """gdb would overlook the function's lines at an instruction that was inlined from another file."""
        if pieces and self.dropped and not pieces[0].inlined_at:
            pieces[0], self.dropped = replace(pieces[0], absorbed=self.dropped), ()
        return pieces

    def _translated(self, instruction: Instruction, is_live_after: Callable[[int], bool]) -> list[Piece]:
        (piece, operation), isa = instruction, self.target.isa
        if piece.kind and self.is_empty:
            return [self.placed(piece)]
        if piece.kind or operation.stack_change is None:
            raise NeedsFrame
        if operation.saves != NO_REGISTER:
            return self._push(operation.saves)
        if operation.restores != NO_REGISTER:
            return self._pop(operation.restores, piece)
        if operation.only_moves_stack:
            return self._adjust(operation, is_live_after)
        piece, operation = self._renamed(piece, operation)
        if operation.move and self._may_put_off(operation.move, is_live_after):
            return self._put_off(operation.move)
        if (operation.reads | operation.writes) >> isa.STACK_POINTER & 1:
            raise NeedsFrame
        return [*self._prepare(piece, operation), self.placed(piece)]

    def build(self, place: Piece) -> tuple[list[Piece], Piece]:
        """The code that catches up with the old, and its end. It keeps the flags, and leaves this object used up."""
        snippets, stack_pointer = self.target.snippets, self.target.isa.STACK_POINTER
        pieces, depth = [], 0

        def add(snippet: Snippet) -> None:
            pieces.append(replace(self.placed(place), state=self._unwind_state(depth)).standing_for(snippet.data))

        for save in self.saves:
            if not save.is_stored:
                if gap := save.offset + _WORD_BYTES + depth:
                    add(snippets.stack_address(stack_pointer, gap))
                depth = -save.offset - _WORD_BYTES
                add(snippets.push(save.register))
                depth += _WORD_BYTES
                self._mark_stored(save)
        if depth != self.depth:
            add(snippets.stack_address(stack_pointer, depth - self.depth))
        depth = self.depth
        for move in self.moves:
            if move.source == stack_pointer:
                add(snippets.stack_address(move.register, depth - self.frame_pointer_depth))
            else:
                add(Snippet(self.target.data_flow.remade(move)))
        return self._absorbing(pieces), replace(self.placed(place), state=self._unwind_state(depth))

    def _push(self, register: int) -> list[Piece]:
        self.depth += _WORD_BYTES
        if self._save_of(register) or self.depth > self.target.isa.RED_ZONE_BYTES:
            raise NeedsFrame
        self.saves += (_Save(-self.depth, register),)
        return []

    def _pop(self, register: int, place: Piece) -> list[Piece]:
        save = self._save_of(register)
        if not save or save.offset != -self.depth or any(move.source_mask >> register & 1 for move in self.moves):
            raise NeedsFrame
        load = self.placed(place).standing_for(self.target.snippets.load_slot(register, save.offset).data)
        self.depth, self.saves = self.depth - _WORD_BYTES, self.saves[:-1]
        self._forget_move(register)
        return [load] if save.is_stored else []

    def _adjust(self, operation: Operation, is_live_after: Callable[[int], bool]) -> list[Piece]:
        isa = self.target.isa
        self.depth -= operation.stack_change or 0
        released = [save for save in self.saves if save.offset < -self.depth]
        # A push of a scratch register only makes room.
        is_unsaved = any(isa.CALLEE_SAVED >> save.register & 1 for save in released)
        if self.depth < 0 or is_unsaved or is_live_after(operation.writes & isa.FLAGS):
            raise NeedsFrame
        self.saves = self.saves[: len(self.saves) - len(released)]
        return []

    def _renamed(self, piece: Piece, operation: Operation) -> tuple[Piece, Operation]:
        data_flow = self.target.data_flow
        for move in self.moves:
            is_only_read = (operation.reads & ~operation.writes) >> move.register & 1
            may_rename = is_only_read and not piece.fixup and move.source != self.target.isa.STACK_POINTER
            if may_rename and (data := data_flow.renamed(move, piece.data)):
                piece, operation = piece.standing_for(data), data_flow.describe(data)
        return piece, operation

    def _may_put_off(self, move: Move, is_live_after: Callable[[int], bool]) -> bool:
        isa, save = self.target.isa, self._save_of(move.register)
        if not save or save.is_stored or not isa.CALLEE_SAVED >> move.register & 1:
            return False
        if move.source == isa.STACK_POINTER:
            return move.register == isa.FRAME_POINTER and move.bits == 8 * _WORD_BYTES
        return not move.source_mask & isa.CALLEE_SAVED and not is_live_after(move.sets & isa.FLAGS)

    def _put_off(self, move: Move) -> list[Piece]:
        self._forget_move(move.register)
        self.moves += (move,)
        if move.source == self.target.isa.STACK_POINTER:
            self.frame_pointer_depth = self.depth
        return []

    def _prepare(self, piece: Piece, operation: Operation) -> list[Piece]:
        """Make the moves that the instruction needs or would spoil, and store the registers that it changes."""
        pieces = []
        for move in self.moves:
            register = 1 << move.register
            if (operation.reads | operation.writes & ~operation.kills) & register or (
                operation.writes & move.source_mask and not operation.kills & register
            ):
                if move.source == self.target.isa.STACK_POINTER:
                    raise NeedsFrame
                pieces += self._store(register, piece)
                pieces.append(self.placed(piece).standing_for(self.target.data_flow.remade(move)))
                self._forget_move(move.register)
        pieces += self._store(operation.writes, piece)
        self.moves = tuple(move for move in self.moves if not operation.writes >> move.register & 1)
        return pieces

    def _store(self, registers: int, place: Piece) -> list[Piece]:
        if registers & self.target.isa.CALLEE_SAVED & ~sum(1 << save.register for save in self.saves):
            raise NeedsFrame  # It is not saved yet, or no longer.
        pieces = []
        for save in self.saves:
            if registers >> save.register & 1 and not save.is_stored:
                pieces.append(
                    self.placed(place).standing_for(self.target.snippets.store_slot(save.offset, save.register).data)
                )
                self._mark_stored(save)
        return pieces

    def _save_of(self, register: int) -> _Save | None:
        return next((save for save in self.saves if save.register == register), None)

    def _mark_stored(self, stored: _Save) -> None:
        self.saves = tuple(save._replace(is_stored=True) if save == stored else save for save in self.saves)

    def _forget_move(self, register: int) -> None:
        self.moves = tuple(move for move in self.moves if move.register != register)

    def _unwind_state(self, depth: int) -> cfi.State:
        isa, entry = self.target.isa, cfi.ENTRY.offset
        stored = (save for save in self.saves if save.is_stored and isa.CALLEE_SAVED >> save.register & 1)
        saves = {isa.DWARF_NUMBERS[save.register]: save.offset - entry for save in stored}
        return cfi.plain_state(cfi.STACK_POINTER, entry + depth, saves)
