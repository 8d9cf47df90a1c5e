"""What a caller needs to know of a callee."""

from typing import NamedTuple

from hotfold.binary.analysis.liveness import Liveness, OtherCode
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir.cfg import Block, Exit, External, Function, Node

_MAX_BYTES = 128
_LEAST_QUICK_SHARE = 0.3
_LEAST_BLOCK_SHARE = 0.02


class QuickPath(NamedTuple):
    """The start of a function, as far as it often runs without touching the stack."""

    blocks: list[Block]
    """The entry comes first. Every other successor is `External`."""
    exits: frozenset[int]
    """The old addresses at which the function itself goes on."""
    entries: int
    size: int
    quick_share: float
    """Of the calls, those that end within it."""


class Summary(NamedTuple):
    overwritten: int
    """The registers that it overwrites on every path before reading them."""
    quick_path: QuickPath | None


def summarize(function: Function, entries: int, other: OtherCode) -> Summary:
    isa = function.target.isa
    scratch = isa.REGISTERS & ~isa.CALLEE_SAVED
    overwritten = scratch & ~Liveness(function, other).live(function.entry, scratch)
    return Summary(overwritten, _quick_path(function, entries, other))


def _quick_path(function: Function, entries: int, other: OtherCode) -> QuickPath | None:
    if function.exceptions.personality or function.entries.has_labels:
        return None
    if any(probe in part for part in function.parts for probe in other.probes):
        return None  # Its arguments may be given as offsets from the stack pointer.
    blocks, size = _frameless_start(function, entries)
    # A tail call is as good as a return: the copy calls that function instead.
    quick = sum(block.count for block in blocks if block.exit is Exit.LEAVE)
    quick += sum(count for block in blocks for to, count in block.edges() if isinstance(to, External))
    exits = [successor for block in blocks for successor in block.successors if successor not in blocks]
    if quick < _LEAST_QUICK_SHARE * entries or any(each.origin in function.entries.forbidden for each in exits):
        return None
    own_exits = frozenset(each.origin for each in exits if isinstance(each, Block))
    size += function.target.isa.JUMP_BYTES * len(exits)
    return QuickPath(_detached(blocks, exits), own_exits, entries, size, min(quick / entries, 1))


def _frameless_start(function: Function, entries: int) -> tuple[list[Block], int]:
    """The busiest blocks first, and their size."""
    blocks: list[Block] = []
    size, frontier = 0, [function.entry]
    while frontier:
        block = max(frontier, key=lambda each: each.count)
        frontier.remove(block)
        cost = block.size + 2 * len(block.successors)
        if block.count >= _LEAST_BLOCK_SHARE * entries and size + cost <= _MAX_BYTES and _is_frameless(function, block):
            blocks.append(block)
            size += cost
            successors = (each for each in dict.fromkeys(block.successors) if isinstance(each, Block))
            frontier += [each for each in successors if each not in (*blocks, *frontier)]
    return blocks, size


def _is_frameless(function: Function, block: Block) -> bool:
    if block.exit is Exit.DISPATCH or any(piece.state is not cfi.ENTRY for piece in (*block.pieces, block.end)):
        return False
    stack_pointer = 1 << function.target.isa.STACK_POINTER
    return all(
        piece.kind is Kind.RETURN or not (piece.kind or (operation.reads | operation.writes) & stack_pointer)
        for piece, operation in function.instructions(block)
    )


def _detached(blocks: list[Block], exits: list[Node]) -> list[Block]:
    """Copies that lead to no other block, so that they can pass between processes."""
    copies = {block: block.copy() for block in blocks}
    externals = {node: External(node.origin) for node in exits}
    for copy in copies.values():
        copy.successors = [copies[each] if each in copies else externals[each] for each in copy.successors]
    return list(copies.values())
