"""Put a function's blocks in the order that its counts call for."""

from hotfold.binary.mir.cfg import Block, Function, Node
from hotfold.layout.blocks import order_blocks


def estimated_size(block: Block) -> int:
    """With one short jump, if it may need any."""
    return block.size + 2 * (block.ends_in_jumps)


def edges_among(blocks: list[Block]) -> list[tuple[int, int, int]]:
    """The jumps between these blocks, by position."""
    position: dict[Node, int] = {block: index for index, block in enumerate(blocks)}
    return [
        (source, position[successor], count)
        for source, block in enumerate(blocks)
        for successor, count in block.edges()
        if successor in position
    ]


def reorder_blocks(function: Function) -> None:
    blocks = function.blocks
    if len(blocks) > 2:
        sizes = [estimated_size(block) if block.count else 0 for block in blocks]
        order = order_blocks(sizes, [block.count for block in blocks], edges_among(blocks))
        function.blocks = [blocks[index] for index in order]
