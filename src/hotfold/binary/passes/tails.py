"""Tail duplication: give a block its own copy of the few blocks that it jumps to, and so save the jump.

A copy has the same pieces and the same successors as its original, so it adds no behaviour. It takes the share of the
counts that came from its one predecessor.
"""

from collections.abc import Callable
from itertools import accumulate

from hotfold.binary.mir.cfg import Block, Exit, Function, Node
from hotfold.binary.passes.order import estimated_size
from hotfold.binary.settings import TailDuplication
from hotfold.layout.cache_score import REACH_BYTES, cache_score

# BOLT's limits.
_CACHE_LINE_BYTES = 64
_MAX_BYTES = 24
_ALWAYS_BYTES = 2

_MAX_DISPATCH_BYTES = 96
_MAX_DISPATCH_BLOCKS = 4


def _copy_tail(source: Block, chain: list[Block]) -> list[Block]:
    """Send `source` to copies of `chain`, where each block leads to the next."""
    copies: list[Block] = []
    previous = source
    for original in chain:
        position = previous.successors.index(original)
        count = previous.counts[position]
        share = min(1.0, count / original.count) if original.count else 0.0
        copy = original.copy()
        copy.count, copy.counts, copy.fragment = (
            count,
            [round(each * share) for each in original.counts],
            source.fragment,
        )
        original.count = max(original.count - count, 0)
        original.counts = [each - taken for each, taken in zip(original.counts, copy.counts, strict=True)]
        previous.successors[position] = previous = copy
        copies.append(copy)
    return copies


def _copy_tails(function: Function, choose: Callable[[Block], list[Block]], stat: str) -> None:
    blocks = []
    for block in function.blocks:
        has_jumped = block.exit is Exit.GOTO and block.counts[0] and block.successors[0] is not block
        chain = choose(block) if has_jumped and not block.is_resume else []
        blocks += [block, *(_copy_tail(block, chain) if chain else ())]
        if chain:
            function.stats[stat] += 1
    if len(blocks) > len(function.blocks):
        function.blocks = blocks
        function.drop_unreachable()


def duplicate_tails(function: Function, mode: TailDuplication) -> None:
    """One sweep over the order as it stands at the start."""
    if mode != "none" and len(function.blocks) > 2:
        order = _Order(function)
        _copy_tails(function, getattr(order, mode), "tails_duplicated")


class _Order:
    def __init__(self, function: Function) -> None:
        self._blocks = blocks = [*function.blocks]
        self._position: dict[Node, int] = {block: index for index, block in enumerate(blocks)}
        self._offsets = list(accumulate((max(estimated_size(block), 1) for block in blocks), initial=0))

    def moderate(self, source: Block) -> list[Block]:
        chain = self.aggressive(source)
        return chain if len(chain) == 1 and self._falls_into(chain[0]) is None else []

    def aggressive(self, source: Block) -> list[Block]:
        """Follows the blocks that the tail falls into. A join may end the chain if it mostly jumps anyway."""
        block = self._jump_target(source)
        if not block or self._bytes_between(source, block) <= _CACHE_LINE_BYTES:
            return []
        chain: list[Block] = []
        while block:
            chain.append(block)
            if block is source or block.exit is Exit.DISPATCH or sum(each.size for each in chain) > _MAX_BYTES:
                return []
            following = self._falls_into(block)
            if following and block.exit is Exit.BRANCH:
                return chain if 2 * block.counts[block.successors.index(following)] < block.count else []
            block = following
        return chain

    def cache(self, source: Block) -> list[Block]:
        tail = self._jump_target(source)
        if not tail or tail.exit is Exit.DISPATCH or not tail.count or tail.size > _MAX_BYTES:
            return []
        if tail.exit is Exit.LEAVE and tail.size <= _ALWAYS_BYTES:
            return [tail]
        following = self._position[source] + 1
        is_last_hot = following == len(self._blocks) or not self._blocks[following].count
        return [tail] if not is_last_hot and self._score_change(source, tail) > 0 else []

    def _jump_target(self, source: Block) -> Block | None:
        target = source.successors[0]
        return target if isinstance(target, Block) and self._falls_into(source) is None else None

    def _falls_into(self, block: Block) -> Block | None:
        following = self._blocks[self._position[block] + 1 : self._position[block] + 2]
        return next((each for each in following if each in block.successors), None)

    def _bytes_between(self, one: Block, other: Block) -> int:
        low, high = sorted((self._position[one], self._position[other]))
        return self._offsets[high] - self._offsets[low + 1]

    def _span(self, block: Node, inserted_after: int = -1, inserted_bytes: int = 0) -> tuple[int, int]:
        position = self._position[block]
        start, end = self._offsets[position : position + 2]
        return start + inserted_bytes * (position > inserted_after), end - start

    def _score_change(self, source: Block, tail: Block) -> float:
        """Edges that start further away than the score reaches cannot change it."""
        position, size, count = self._position[source], self._span(tail)[1], source.counts[0]
        nearby = self._blocks[max(position - REACH_BYTES, 0) : position + REACH_BYTES]
        edges = [
            (block, successor, each)
            for block in dict.fromkeys((*nearby, tail))
            for successor, each in block.edges()
            if each and successor in self._position
        ]
        share, copy = min(1.0, count / tail.count), (self._offsets[position + 1], size)
        after = [(*self._span(source), *copy, float(count))]
        for block, successor, each in edges:
            target = self._span(successor, position, size)
            if block is tail:
                after.append((*copy, *target, each * share))
            if block is not source:
                after.append((*self._span(block, position, size), *target, each * (1 - share if block is tail else 1)))
        return cache_score(after) - cache_score(
            (*self._span(one), *self._span(other), each) for one, other, each in edges
        )


def copy_dispatch(function: Function, hot: int) -> None:
    """End each hot handler of an interpreter with its own copy of the shared dispatch.

    That saves the jump back, and gives the branch predictor one indirect jump for each handler to learn from.
    """

    def path_to_dispatch(source: Block) -> list[Block]:
        chain: list[Block] = []
        block = source.successors[0]
        while (
            isinstance(block, Block)
            and block is not source
            and block not in chain
            and len(chain) < _MAX_DISPATCH_BLOCKS
        ):
            chain.append(block)
            if block.exit is Exit.DISPATCH:
                is_shared = hot <= source.counts[0] < 0.9 * chain[0].count
                return chain if is_shared and sum(each.size for each in chain) <= _MAX_DISPATCH_BYTES else []
            if not block.successors or 10 * max(block.counts) < 9 * block.count:
                break
            block = block.successors[block.counts.index(max(block.counts))]
        return []

    if function.tables:
        _copy_tails(function, path_to_dispatch, "dispatches_copied")
