"""Put a function's blocks in the order that its counts call for."""

from hotfold.binary.mir.cfg import Block, Declined, Entries, Exceptions, Exit, External, Function, Node, Table, TableAccess
from hotfold.binary.mir.pieces import Piece, added, single_instructions
from hotfold.binary.mir.fragments import CODE_SECTIONS, COLD, HOT, WARM, Fragment, Section, numbered_fragment
from hotfold.binary.analysis.liveness import Liveness, OtherCode
from hotfold.binary.arch.fixups import Snippet
from hotfold.binary.arch.target import Target
from hotfold.binary.arch.routines import Routine
from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.arch.operations import NO_REGISTER, FlagUse
from hotfold.binary.weights.attached import Weights
from collections.abc import Callable, Container, Mapping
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
