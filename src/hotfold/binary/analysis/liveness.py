"""Which registers and flags may still be read.

The answers are exact for the graph as it stood when they were first needed. No block past a call is read.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir.cfg import Block, Exit, External, Function, Node
from hotfold.binary.mir.pieces import Piece

EVERYTHING = -1


@dataclass(frozen=True)
class OtherCode:
    """What is known of the code beyond a function. By default, only that transfers carry no flags.

    The masks are of caller-saved registers: the others count as read by all code.
    """

    needed_at: Callable[[int], int] = lambda address: EVERYTHING
    """By the old code at an address."""
    needed_by: Callable[[Piece], int] = lambda transfer: EVERYTHING
    """By what a call, return or indirect jump leads to."""
    reads_flags: Callable[[int], bool] = lambda address: False
    carries_flags: Callable[[int], bool] = lambda transfer: False
    """By the old address of a call, return or indirect jump."""
    probes: Collection[int] = ()
    """A tracer may read any register at these old addresses."""


class Liveness:
    def __init__(self, function: Function, other: OtherCode, asked: int = EVERYTHING) -> None:
        """The fewer are `asked` about, the less is read."""
        self._target, self._other, self._isa = function.target, other, function.target.isa
        self._asked = asked & (self._isa.REGISTERS | self._isa.FLAGS)
        self._live: dict[Node, int] = {}

    def live(self, start: Node) -> int:
        """What some path from the start of a block may read before overwriting it."""
        if start in self._live:
            return self._live[start]
        live, kept, before = self._live, dict[Node, int](), dict[Node, list[Node]]()
        pending = [start]
        while pending:
            node = pending.pop()
            if node not in live:
                live[node], kept[node] = self._summary(node)
                for successor in node.successors if kept[node] else ():
                    before.setdefault(successor, []).append(node)
                    pending.append(successor)
        pending = list(before)
        while pending:
            successor = pending.pop()
            for node in before.get(successor, ()):
                if more := live[successor] & kept[node] & ~live[node]:
                    live[node] |= more
                    pending.append(node)
        return live[start]

    def in_old_code(self, address: int) -> int:
        isa, other = self._isa, self._other
        return isa.CALLEE_SAVED | isa.REGISTERS & other.needed_at(address) | isa.FLAGS * other.reads_flags(address)

    def at_transfer(self, transfer: Piece) -> int:
        isa, other = self._isa, self._other
        flags = isa.FLAGS * other.carries_flags(transfer.origin)
        return isa.CALLEE_SAVED | isa.REGISTERS & other.needed_by(transfer) | flags

    def _summary(self, node: Node) -> tuple[int, int]:
        """What it reads, and what it leaves to its successors."""
        isa, read, mask = self._isa, 0, self._asked
        if not isinstance(node, Block):
            return (mask & self.in_old_code(node.origin), 0) if isinstance(node, External) else (0, mask)
        for piece in node.pieces:
            effects = self._target.data_flow.joint_effects(piece.data)
            read |= mask & (
                isa.REGISTERS if piece.origin in self._other.probes else effects.reads | self._kept_for(piece)
            )
            is_followed = piece.kind is Kind.INDIRECT_JUMP and node.access and node.access.is_bounded
            if piece.kind and not is_followed:
                return read | mask & self.at_transfer(piece), 0
            mask &= ~effects.kills & ~read
            if not mask:
                return read, 0
        tested = isa.flags_tested(node.condition) if node.exit is Exit.BRANCH else 0
        return read | mask & (tested | self._kept_for(node.end)), mask

    def _kept_for(self, piece: Piece) -> int:
        """Any instruction may be unwound from. It may also fault, and a fault may be made to throw."""
        for_pad = self._isa.CALLEE_SAVED if piece.handler and piece.handler.pad else 0
        return for_pad | cfi.registers_read(piece.state, self._isa.DWARF_NUMBERS, self._isa.CALLEE_SAVED)
