"""Cut a function into fragments that are emitted apart.

An exception table gives landing pads as offsets from the start of its own fragment. Fragments are emitted in order, so
a pad in a later one is just a larger offset, in any kind of file and for any runtime. A pad in an earlier one gets a
trampoline: a jump to it, at the end of the calling fragment.
"""

import random
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter

from hotfold.binary.arch.fixups import Refers
from hotfold.binary.emit.relax import place_blocks
from hotfold.binary.formats.unwind.exceptions import PASS_THROUGH
from hotfold.binary.mir.cfg import Block, Function
from hotfold.binary.mir.fragments import COLD, HOT, WARM, Fragment, numbered_fragment
from hotfold.binary.passes.order import edges_among, estimated_size
from hotfold.binary.settings import Settings
from hotfold.layout.splits import Surroundings, random_cuts, warm_cut

_UNDO_ALIGN = 2
_Trampolines = dict[tuple[Fragment, int], Block]


def split_function(
    function: Function, settings: Settings, entries: Mapping[int, int], surroundings: Mapping[int, Surroundings]
) -> None:
    keep_parts(function)
    is_rare = entries.get(function.address, 0) < settings.min_executions
    if function.exceptions.keeps_parts or settings.split == "none" or is_rare:
        return
    fragments = dict(zip(function.blocks, _fragments(function, settings, surroundings), strict=True))
    fragments |= dict.fromkeys([function.blocks[0], *(() if settings.split_eh else _exception_blocks(function))], HOT)
    if all(fragment == HOT for fragment in fragments.values()):
        return
    trampolines = _trampolines(function, fragments, everywhere=settings.eh_trampolines)
    if _shrinks_hot_part(function, fragments, trampolines):
        _apply(function, fragments, trampolines)
        function.stats["functions_split"] += 1
        function.stats["trampolines"] += len(trampolines)
    else:
        function.stats["splits_undone"] += 1


def keep_parts(function: Function) -> None:
    """Give each of the compiler's parts one fragment, so that two calls share an exception table only if they did."""

    def fragment_of(block: Block) -> Fragment:
        origin = (*block.end.inlined_at, block.site)[0]
        return numbered_fragment(next((number for number, part in enumerate(function.parts) if origin in part), 0))

    if function.exceptions.keeps_parts:
        fragments = {block: fragment_of(block) for block in function.blocks}
        _apply(function, fragments, _trampolines(function, fragments, everywhere=False))


def _apply(function: Function, fragments: dict[Block, Fragment], trampolines: _Trampolines) -> None:
    for block, fragment in fragments.items():
        block.fragment = fragment
    function.exceptions.trampolines = trampolines
    function.blocks = sorted([*function.blocks, *trampolines.values()], key=attrgetter("fragment"))


def _fragments(function: Function, settings: Settings, surroundings: Mapping[int, Surroundings]) -> list[Fragment]:
    blocks, strategy = function.blocks, settings.split
    if strategy in ("cold", "warm"):
        warm = _warm_blocks(function, surroundings) if function.address in surroundings else set()
        return [WARM if block in warm else HOT if block.count else COLD for block in blocks]
    generator = random.Random(f"{settings.seed} {function.address}")
    cuts = range(1, len(blocks)) if strategy == "all" else random_cuts(len(blocks), strategy == "randomN", generator)
    return [numbered_fragment(bisect_right(cuts, position)) for position in range(len(blocks))]


def _warm_blocks(function: Function, surroundings: Mapping[int, Surroundings]) -> set[Block]:
    ran = [block for block in function.blocks if block.count]
    if len(function.blocks) < 3 or not ran:
        return set()
    calls = [
        (position, surroundings[piece.fixup.target].start, block.count)
        for position, block in enumerate(ran)
        for piece in block.pieces
        if piece.fixup and piece.fixup.kind == Refers.CODE and piece.fixup.target in surroundings
    ]
    cut = warm_cut(list(map(estimated_size, ran)), edges_among(ran), calls, surroundings[function.address])
    warm = set(ran[cut:])
    return warm if sum(block.size for block in warm) > _crossing_bytes(function, ran[:cut], warm) else set()


def _pads_of(block: Block) -> list[int]:
    return [
        handler.pad
        for handler in (block.end.handler, *(piece.handler for piece in block.pieces))
        if handler and handler.pad
    ]


def _exception_blocks(function: Function) -> set[Block]:
    return {*function.exceptions.pads.values(), *filter(_pads_of, function.blocks)}


def _trampolines(function: Function, fragments: dict[Block, Fragment], everywhere: bool) -> _Trampolines:
    trampolines: _Trampolines = {}
    for block, fragment in fragments.items() if function.exceptions.pads else ():
        for address in _pads_of(block):
            pad = function.exceptions.pads[address]
            is_needed = fragments[pad] < fragment or (everywhere and fragments[pad] != fragment)
            if is_needed and (fragment, address) not in trampolines:
                trampolines[fragment, address] = pad.lead_in([], 0, replace(pad.start, handler=PASS_THROUGH))
                trampolines[fragment, address].fragment = fragment
    return trampolines


def _crossing_bytes(function: Function, staying: list[Block], leaving: set[Block]) -> int:
    """The most that the staying blocks can grow by their jumps to the leaving ones."""
    crossing = sum(successor in leaving for block in staying for successor in block.successors)
    return (function.target.isa.JUMP_BYTES + 1) * crossing


def _shrinks_hot_part(function: Function, fragments: dict[Block, Fragment], trampolines: _Trampolines) -> bool:
    target, leaving = function.target, {block for block, fragment in fragments.items() if fragment != HOT}
    hot = [block for block in fragments if block not in leaving]
    hot += [block for block in trampolines.values() if block.fragment == HOT]
    most_growth = _crossing_bytes(function, hot, leaving) + target.isa.JUMP_BYTES * len(trampolines) + _UNDO_ALIGN
    if sum(block.size for block in leaving) > most_growth:
        return True
    return -place_blocks(target, hot).size // _UNDO_ALIGN > -place_blocks(target, function.blocks).size // _UNDO_ALIGN
