"""Sink a prologue past the quick exits of its function.

The paths from the prologue to a return that often run and make no call are copied, as a tree, without their frame.
Wherever a path leaves the tree, a stub builds the frame and goes on in the old blocks. So every call and every exit
finds the stack and all registers as they were.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

from hotfold.binary.analysis.frames import Frame, frames_of
from hotfold.binary.analysis.liveness import Liveness, OtherCode
from hotfold.binary.arch.kinds import CALLS
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir.cfg import Block, Exit, Function, Node
from hotfold.binary.mir.pieces import Piece
from hotfold.binary.passes.late_frame import LateFrame, NeedsFrame

_MAX_BLOCKS = 24
_MAX_BLOCK_BYTES = 160
_LEAST_SHARE = 0.02
# Each byte of a copy must save this many times the hot count in instructions; and the whole, one for each entry.
_INSTRUCTIONS_PER_BYTE = 1 / 4
_IMPOSSIBLE = float("-inf")


@dataclass(frozen=True)
class _Copy:
    original: Block
    count: int
    pieces: list[Piece]
    frame: LateFrame
    """At its end."""
    onwards: list[tuple["_Copy | None", int]]
    """For each successor: its copy if it has one, and the count."""
    gain: float
    """In executed instructions, for the whole tree from here on."""


def sink_prologues(function: Function, other: OtherCode, hot: int) -> None:
    frameless = [block for block in function.blocks if block.start.state is cfi.ENTRY]
    roots = [block for block in frameless if block.count >= hot and block.end.state is not cfi.ENTRY]
    for root in roots:
        tree = _Planner(function, other, hot, root).plan(root, root.count, LateFrame(function.target), ())
        # A pointer that was made earlier could reach the slots that now stay unwritten.
        if tree and tree.gain >= root.count and frames_of(function, set(frameless)).get(root) == Frame():
            position = function.blocks.index(root) + 1
            function.blocks[position:position] = _Builder(root).blocks(tree, root)
            function.stats["prologues_sunk"] += 1
            function.drop_unreachable()


class _Planner:
    def __init__(self, function: Function, other: OtherCode, hot: int, root: Block) -> None:
        self._function, self._other, self._hot, self._root = function, other, hot, root
        self._liveness, self._blocks_left = Liveness(function, other), _MAX_BLOCKS

    def plan(self, block: Block, count: int, frame: LateFrame, path: tuple[Block, ...]) -> _Copy | None:
        """The best tree of copies that starts with this block, if that can run without the frame."""
        if block in path or not self._blocks_left or not self._is_plain(block):
            return None
        frame, pieces = copy(frame), []
        try:
            for position, instruction in enumerate(self._function.instructions(block)):
                pieces += frame.run(instruction, partial(self._is_live, block, position + 1))
        except NeedsFrame:
            return None
        self._blocks_left -= 1
        gain = count * (len(block.pieces) - len(pieces))
        cost = sum(len(piece.data) for piece in pieces) * self._hot * _INSTRUCTIONS_PER_BYTE if path else 0.0
        counts = [each * count // max(block.count, sum(block.counts), 1) for each in block.counts]
        choices = {
            position: self._choose(block.successors[position], counts[position], frame, (*path, block))
            for position in sorted(range(len(counts)), key=lambda position: -counts[position])
        }
        onwards = [(choices[position][0], each) for position, each in enumerate(counts)]
        return _Copy(block, count, pieces, frame, onwards, gain - cost + sum(each for _, each in choices.values()))

    def _choose(self, node: Node, count: int, frame: LateFrame, path: tuple[Block, ...]) -> tuple[_Copy | None, float]:
        """Whether to copy a successor or to leave the tree, and what that gains."""
        if frame.is_empty:
            # The old rules may still name the slots of registers that were popped.
            leaving = 0.0 if not isinstance(node, Block) or node.start.state is cfi.ENTRY else _IMPOSSIBLE
        elif not isinstance(node, Block) or node.origin in self._function.entries.forbidden:
            leaving = _IMPOSSIBLE
        else:
            leaving = -count * (len(copy(frame).build(node.start)[0]) + 1)
        is_worth_a_try = leaving == _IMPOSSIBLE or (leaving and count >= _LEAST_SHARE * self._root.count)
        tree = self.plan(node, count, frame, path) if is_worth_a_try and isinstance(node, Block) else None
        return (tree, tree.gain) if tree and tree.gain > leaving else (None, leaving)

    def _is_plain(self, block: Block) -> bool:
        if block.exit is Exit.DISPATCH or block.size > _MAX_BLOCK_BYTES:
            return False
        if any(piece.kind in CALLS or (piece.handler and piece.handler.pad) for piece in block.pieces):
            return False
        has_probe = any(piece.origin in self._other.probes for piece, _ in self._function.instructions(block))
        code = b"".join(piece.data for piece in block.pieces)
        return not has_probe and next(self._function.target.isa.prefix_skips(code), None) is None

    def _is_live(self, block: Block, position: int, mask: int) -> bool:
        return bool(self._liveness.live(block, mask, position))


class _Builder:
    def __init__(self, root: Block) -> None:
        self._root = root
        self._stubs: dict[tuple[Node, LateFrame], Block] = {}

    def blocks(self, tree: _Copy, root: Block) -> list[Block]:
        """Makes `root` the first copy, so that whatever led to it still does. Returns the other new blocks."""
        return [*list(self._copies(tree, root))[1:], *self._stubs.values()]

    def _copies(self, tree: _Copy, block: Block) -> Iterator[Block]:
        original, counts = tree.original, [count for _, count in tree.onwards]
        if block is not original:
            original.count = max(original.count - tree.count, 0)
            original.counts = [max(each - taken, 0) for each, taken in zip(original.counts, counts, strict=True)]
        block.pieces, block.end, block.count, block.counts = (
            tree.pieces,
            tree.frame.placed(block.end),
            tree.count,
            counts,
        )
        yield block
        for position, (onward, count) in enumerate(tree.onwards):
            successor = block.successors[position]
            if onward:
                block.successors[position] = following = onward.original.copy()
                yield from self._copies(onward, following)
            elif isinstance(successor, Block) and not tree.frame.is_empty:
                block.successors[position] = self._stub(successor, tree.frame, count)

    def _stub(self, successor: Block, frame: LateFrame, count: int) -> Block:
        if (successor, frame) not in self._stubs:
            pieces, end = copy(frame).build(replace(successor.start, handler=self._root.start.handler))
            self._stubs[successor, frame] = successor.lead_in(pieces, 0, end)
        stub = self._stubs[successor, frame]
        stub.counts[0] = stub.count = stub.count + count
        return stub
