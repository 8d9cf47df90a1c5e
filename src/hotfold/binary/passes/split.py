"""Cut a function into fragments that are emitted apart.

An exception table gives landing pads as offsets from the start of its own fragment. Fragments are emitted in order, so
a pad in a later one is just a larger offset, in any kind of file and for any runtime. A pad in an earlier one gets a
trampoline: a jump to it, at the end of the calling fragment.
"""

import random
from bisect import bisect_right
from operator import attrgetter

from hotfold.binary.arch import fixups
from hotfold.binary.arch.x86.instructions import JUMP_BYTES
from hotfold.binary.emit.relax import Placement
from hotfold.binary.formats.unwind.exceptions import PASS_THROUGH
from hotfold.binary.mir.cfg import COLD, HOT, WARM, Block, Function
from hotfold.binary.passes.context import Context
from hotfold.binary.passes.order import edges_among, estimated_size
from hotfold.layout.splits import random_cuts, warm_cut

_UNDO_ALIGN = 2


def split_function(function: Function, context: Context) -> None:
    settings, order = context.settings, function.blocks
    keep_parts(function)
    if (
        function.keeps_parts
        or settings.split == "none"
        or context.counts.entries.get(function.address, 0) < settings.min_executions
    ):
        return
    pinned = {order[0]} | (set() if settings.split_eh else _exception_blocks(function))
    for block, fragment in zip(order, _fragments(function, context), strict=True):
        block.fragment = HOT if block in pinned else fragment
    if all(block.fragment == HOT for block in order):
        return
    _add_trampolines(function, everywhere=settings.eh_trampolines)
    function.blocks = sorted([*order, *function.trampolines.values()], key=attrgetter("fragment"))
    if _shrinks_hot_part(function, order):
        function.stats["functions_split"] += 1
        function.stats["trampolines"] += len(function.trampolines)
        return
    for block in order:
        block.fragment = HOT
    function.blocks, function.trampolines = order, {}
    function.stats["splits_undone"] += 1


def keep_parts(function: Function) -> None:
    """Give each of the compiler's parts one fragment, so that two calls share an exception table only if they did."""
    if not function.keeps_parts:
        return
    for block in function.blocks:
        origin = block.inlined_at or block.site
        number = next((number for number, (start, end) in enumerate(function.parts) if start <= origin < end), 0)
        block.fragment = COLD + number - 1 if number else HOT
    _add_trampolines(function, everywhere=False)
    function.blocks = sorted([*function.blocks, *function.trampolines.values()], key=attrgetter("fragment"))


def _fragments(function: Function, context: Context) -> list[int]:
    blocks, strategy = function.blocks, context.settings.split
    if strategy in ("cold", "warm"):
        warm = _warm_blocks(function, context) if function.address in context.surroundings else set()
        return [WARM if block in warm else HOT if block.count else COLD for block in blocks]
    generator = random.Random(f"{context.settings.seed} {function.address}")
    cuts = range(1, len(blocks)) if strategy == "all" else random_cuts(len(blocks), strategy == "randomN", generator)
    numbers = (bisect_right(cuts, position) for position in range(len(blocks)))
    return [COLD + number - 1 if number else HOT for number in numbers]


def _warm_blocks(function: Function, context: Context) -> set[Block]:
    ran = [block for block in function.blocks if block.count]
    if len(function.blocks) < 3 or not ran:
        return set()
    calls = [
        (position, context.surroundings[piece.fixup.target].start, block.count)
        for position, block in enumerate(ran)
        for piece in block.pieces
        if piece.fixup and piece.fixup.kind == fixups.CODE and piece.fixup.target in context.surroundings
    ]
    cut = warm_cut(list(map(estimated_size, ran)), edges_among(ran), calls, context.surroundings[function.address])
    warm = set(ran[cut:])
    return warm if sum(block.size for block in warm) > _crossing_bytes(ran[:cut], warm) else set()


def _pads_of(block: Block) -> list[int]:
    return [
        handler.pad
        for handler in (block.handler, *(piece.handler for piece in block.pieces))
        if handler and handler.pad
    ]


def _exception_blocks(function: Function) -> set[Block]:
    return {*function.pads.values(), *filter(_pads_of, function.blocks)}


def _add_trampolines(function: Function, everywhere: bool) -> None:
    for block in function.blocks if function.pads else ():
        for address in _pads_of(block):
            pad, key = function.pads[address], (block.fragment, address)
            is_needed = pad.fragment < block.fragment or (everywhere and pad.fragment != block.fragment)
            if is_needed and key not in function.trampolines:
                function.trampolines[key] = trampoline = pad.lead_in([])
                trampoline.fragment, trampoline.handler = block.fragment, PASS_THROUGH


def _crossing_bytes(staying: list[Block], leaving: set[Block]) -> int:
    """The most that the staying blocks can grow by their jumps to the leaving ones."""
    return (JUMP_BYTES + 1) * sum(successor in leaving for block in staying for successor in block.successors)


def _shrinks_hot_part(function: Function, old_order: list[Block]) -> bool:
    hot = [block for block in function.blocks if block.fragment == HOT]
    leaving = {block for block in old_order if block.fragment != HOT}
    most_growth = _crossing_bytes(hot, leaving) + JUMP_BYTES * len(function.trampolines) + _UNDO_ALIGN
    if sum(block.size for block in leaving) > most_growth:
        return True
    return -Placement(hot).size // _UNDO_ALIGN > -Placement(old_order).size // _UNDO_ALIGN
