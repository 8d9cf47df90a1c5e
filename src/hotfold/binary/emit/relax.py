"""Turn a fragment's edges into jumps, each as short as its distance allows."""

from dataclasses import dataclass
from typing import NamedTuple

from hotfold.binary.arch.target import Target
from hotfold.binary.emit.boundaries import BoundaryPadding
from hotfold.binary.mir.cfg import Block, Exit, Node


@dataclass(slots=True)
class Jump:
    condition: int | None
    target: Node
    size: int = 0
    end: int = 0


def jumps_of(block: Block, following: Block | None) -> list[Jump]:
    if block.exit is Exit.GOTO:
        return [] if block.successors[0] is following else [Jump(None, block.successors[0])]
    if block.exit is not Exit.BRANCH:
        return []
    (taken, other), condition = block.successors, block.condition
    if taken is following or (other is not following and block.counts[1] > block.counts[0]):
        taken, other, condition = other, taken, condition ^ 1
    return [Jump(condition, taken)] if other is following else [Jump(condition, taken), Jump(None, other)]


class Placement(NamedTuple):
    """Of one fragment."""

    offsets: dict[Node, int]
    jumps: dict[Block, list[Jump]]
    """Those at the end of each block, in the order of the blocks."""
    size: int


def place_blocks(
    target: Target, blocks: list[Block], start: int = 0, avoids_boundaries: bool = False, trap_bytes: int = 0
) -> Placement:
    """`trap_bytes` are left free after each return and indirect jump."""
    all_jumps = dict(zip(blocks, map(jumps_of, blocks, [*blocks[1:], None]), strict=True))
    offsets: dict[Node, int] = dict.fromkeys(blocks, 0)
    snippets, short = target.snippets, []
    for jumps in all_jumps.values():
        for jump in jumps:
            if jump.target in offsets:
                jump.size = snippets.SHORT_JUMP_BYTES
                short.append(jump)
            else:
                _widen(target, jump)
    padding = BoundaryPadding(target, blocks) if avoids_boundaries else None
    rows = [(block, block.size, jumps) for block, jumps in all_jumps.items()]
    # Jumps only ever grow, so this ends.
    while True:
        position = start
        for block, size, jumps in rows:
            offsets[block] = position = position + -position % block.align
            position += size
            if padding and block.count:
                position += padding.plan(block, position - size, sum(jump.size for jump in jumps))
            for jump in jumps:
                jump.end = position = position + jump.size
            if trap_bytes and not block.ends_in_jumps:
                position += trap_bytes
        far = [jump for jump in short if offsets[jump.target] - jump.end not in snippets.SHORT_JUMP_REACH]
        if not far:
            break
        for jump in far:
            _widen(target, jump)
        short = [jump for jump in short if jump.size == snippets.SHORT_JUMP_BYTES]
    if padding:
        padding.apply()
    return Placement(offsets, all_jumps, position)


def _widen(target: Target, jump: Jump) -> None:
    jump.size = len(target.snippets.jump(jump.condition, is_short=False)) + 4
