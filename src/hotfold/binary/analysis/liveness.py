"""Which registers and flags may still be read.

Each question searches the graph as it is, so no edit can leave an answer out of date. Most end within a block.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.mir.cfg import Block, Exit, Function, Node
from hotfold.binary.mir.pieces import Piece

_MAX_BLOCKS = 64


@dataclass(frozen=True)
class OtherCode:
    """What is known of the code beyond a function. By default, only that transfers carry no flags."""

    is_live: Callable[[int, int], bool] = lambda address, mask: True
    """In the old code at an address."""
    carries_flags: Callable[[int], bool] = lambda transfer: False
    """By the old address of a call, return or indirect jump."""
    probes: Collection[int] = ()
    """A tracer may read any register at these old addresses."""
    overwritten: Mapping[int, int] = field(default_factory=dict)
    """For some callees: the registers that they overwrite on every path before reading them."""


class Liveness:
    def __init__(self, function: Function, other: OtherCode) -> None:
        self._function, self._other, self._isa = function, other, function.target.isa

    def live(self, node: Node, mask: int, position: int = 0) -> int:
        """The part of `mask` that some path may read before overwriting it, from an instruction of a block on."""
        live, asked = 0, dict[Node, int]()
        pending = [(node, mask, position)]
        while pending:
            node, mask, position = pending.pop()
            mask &= ~live
            if not mask or len(asked) > _MAX_BLOCKS:
                live |= mask
            elif not isinstance(node, Block):
                live |= self._in_old_code(node.origin, mask)
            else:
                read, onwards = self._through(node, mask, position)
                live |= read
                for successor, rest in onwards:
                    if rest := rest & ~asked.get(successor, 0):
                        asked[successor] = asked.get(successor, 0) | rest
                        pending.append((successor, rest, 0))
        return live

    def live_out(self, block: Block, mask: int) -> int:
        """After its last instruction, and before its jumps."""
        return self.live(block, mask, len(self._function.instructions(block)))

    def _through(self, block: Block, mask: int, position: int) -> tuple[int, list[tuple[Node, int]]]:
        """What the block reads, and where the question goes on: at its successors, and at landing pads."""
        isa, read, onwards = self._isa, 0, list[tuple[Node, int]]()
        for piece, operation in self._function.instructions(block)[position:]:
            if piece.handler and piece.handler.pad:  # Any instruction may fault, and a fault may be made to throw.
                onwards.append((self._function.exceptions.pads[piece.handler.pad], mask & isa.CALLEE_SAVED))
            read |= mask & (isa.REGISTERS if piece.origin in self._other.probes else operation.reads)
            if piece.kind:
                return read | self._at_transfer(block, piece, mask), onwards
            mask &= ~operation.kills & ~read
            if not mask:
                return read, onwards
        if block.exit is Exit.BRANCH:
            read |= mask & isa.flags_tested(block.condition)
        return read, onwards + [(successor, mask) for successor in block.successors]

    def _at_transfer(self, block: Block, piece: Piece, mask: int) -> int:
        isa, other = self._isa, self._other
        callee = piece.fixup.target if piece.kind is Kind.CALL and piece.fixup else 0
        if piece.kind is Kind.INDIRECT_JUMP and block.access and block.access.is_bounded:
            are_flags_read = False  # Otherwise its table would not have been followed.
        else:
            # An added call may lead into the middle of its callee.
            is_late = bool(callee) and piece.is_added and other.is_live(callee, isa.FLAGS)
            are_flags_read = bool(mask & isa.FLAGS) and (is_late or other.carries_flags(piece.origin))
        return mask & (isa.REGISTERS & ~other.overwritten.get(callee, 0) | isa.FLAGS * are_flags_read)

    def _in_old_code(self, address: int, mask: int) -> int:
        groups = (*_bits(mask & self._isa.REGISTERS), mask & self._isa.FLAGS)
        return sum(group for group in groups if group and self._other.is_live(address, group))


def _bits(mask: int) -> Iterator[int]:
    return (1 << number for number in range(mask.bit_length()) if mask >> number & 1)
