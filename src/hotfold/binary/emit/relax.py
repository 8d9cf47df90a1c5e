"""Turn a fragment's edges into jumps, each as short as its distance allows."""

from dataclasses import dataclass

from hotfold.binary.emit.boundaries import BoundaryPadding
from hotfold.binary.mir import cfg
from hotfold.binary.mir.cfg import Block

_SHORT_BYTES = 2


@dataclass(slots=True)
class Jump:
    condition: int | None
    target: Block
    size: int = _SHORT_BYTES
    end: int = 0

    @property
    def is_short(self) -> bool:
        return self.size == _SHORT_BYTES


def jumps_of(block: Block, following: Block | None) -> list[Jump]:
    if block.exit == cfg.GOTO:
        return [] if block.successors[0] is following else [Jump(None, block.successors[0])]
    if block.exit != cfg.BRANCH:
        return []
    (taken, other), condition = block.successors, block.condition
    if taken is following or (other is not following and block.counts[1] > block.counts[0]):
        taken, other, condition = other, taken, condition ^ 1
    return [Jump(condition, taken)] if other is following else [Jump(condition, taken), Jump(None, other)]


class Placement:
    """The offset of each block of one fragment, and the jumps at its end."""

    def __init__(self, blocks: list[Block], start: int = 0, avoid_boundaries: bool = False) -> None:
        self.jumps = list(map(jumps_of, blocks, [*blocks[1:], None]))
        self.offsets = offsets = dict.fromkeys(blocks, 0)
        short = []
        for jumps in self.jumps:
            for jump in jumps:
                if jump.target in offsets:
                    short.append(jump)
                else:
                    _widen(jump)
        padding = BoundaryPadding(blocks) if avoid_boundaries else None
        rows = list(zip(blocks, [block.size for block in blocks], self.jumps, strict=True))
        # Jumps only ever grow, so this ends.
        while True:
            position = start
            for block, size, jumps in rows:
                if block.align > 1:
                    position += alignment_padding(block, position)
                offsets[block] = position
                position += size
                if padding and block.count:
                    position += padding.plan(block, position - size, sum(jump.size for jump in jumps))
                for jump in jumps:
                    jump.end = position = position + jump.size
            far = [jump for jump in short if not -128 <= offsets[jump.target] - jump.end < 128]
            if not far:
                break
            for jump in far:
                _widen(jump)
            short = [jump for jump in short if jump.is_short]
        self.size = position
        if padding:
            padding.apply()


def alignment_padding(block: Block, position: int) -> int:
    """None if it would take more than `max_padding`."""
    padding = -position % block.align
    return padding if padding <= block.max_padding else 0


def _widen(jump: Jump) -> None:
    jump.size = 5 if jump.condition is None else 6
