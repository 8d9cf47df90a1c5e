"""Copy small leaf functions, and the quick exits of larger ones, into their hot callers.

Only code that leaves the stack alone is copied: it cannot tell that no return address was pushed, and unwinding from
it finds the caller's frame as the call did. Where the callee goes on to need its stack, the copy makes the call after
all, to that point in the callee. So the stack is as deep as before at every call.
"""

from dataclasses import dataclass, replace

from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86 import snippets
from hotfold.binary.arch.x86.liveness import branches_before_frame
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir import cfg
from hotfold.binary.mir.cfg import Block, Declined, Function, Piece
from hotfold.binary.mir.pieces import added
from hotfold.binary.passes.context import Context
from hotfold.binary.recover import recover

_MAX_BYTES = 128
_LEAST_QUICK_SHARE = 0.3
_LEAST_BLOCK_SHARE = 0.02
# A copy must save a call this many times the hot count for each of its bytes.
_CALLS_PER_BYTE = 1 / 8
_MAX_CALLEE_BYTES = 1 << 14


@dataclass(frozen=True)
class _Region:
    """The blocks of a callee that get copied. The entry comes first."""

    blocks: list[Block]
    entries: int
    size: int
    quick_share: float


class Inliner:
    def __init__(self) -> None:
        self._regions: dict[int, _Region | None] = {}

    def open_side_entries(self, function: Function, context: Context) -> None:
        """Let callers in wherever their copies of this function end. It must see the function as `_region_of` does."""
        if region := _frameless_region(function, context):
            exits = {successor for block in region.blocks for successor in block.successors}.difference(region.blocks)
            function.side_entries = {block.origin: block for block in function.blocks if block in exits}

    def inline_calls(self, function: Function, context: Context) -> None:
        blocks, pending = [], function.blocks[::-1]
        while pending:
            block = pending.pop()
            blocks.append(block)
            for position, piece in enumerate(block.pieces if block.count >= context.counts.hot else ()):
                if piece.kind == cfg.CALL and piece.fixup and len(piece.data) == x86.JUMP_BYTES:
                    region = self._region_of(piece.fixup.target, context)
                    if (
                        region
                        and block.count * region.quick_share >= context.counts.hot * region.size * _CALLS_PER_BYTE
                    ):
                        pending.append(block.split_after(position))
                        blocks += _copy_region(region, block)
                        function.stats["calls_inlined"] += 1
                        break
        function.blocks = blocks

    def _region_of(self, address: int, context: Context) -> _Region | None:
        if address not in self._regions:
            self._regions[address] = None
            part, reader = context.program.part_at(address), context.program.reader
            if (
                part
                and part.start == address
                and _is_candidate(address, context)
                and branches_before_frame(reader, address)
            ):
                try:
                    callee = recover(context.program, part)
                except Declined:
                    return None
                context.counts.attach(callee)
                self._regions[address] = _frameless_region(callee, context)
        return self._regions[address]


def _is_candidate(address: int, context: Context) -> bool:
    part = context.program.part_at(address)
    is_hot = context.counts.entries.get(address, 0) >= context.counts.hot
    return bool(is_hot and part and part.end - address <= _MAX_CALLEE_BYTES and context.may_bypass_entry(address))


def _frameless_region(callee: Function, context: Context) -> _Region | None:
    if not _is_candidate(callee.address, context) or callee.personality or callee.has_labels:
        return None
    if any(start <= probe < end for start, end in callee.parts for probe in context.program.probes):
        return None  # Its arguments may be given as offsets from the stack pointer.
    entries = context.counts.entries[callee.address]
    blocks: list[Block] = []
    size, frontier = 0, [callee.entry]
    while frontier:
        block = max(frontier, key=lambda each: each.count)
        frontier.remove(block)
        cost = block.size + 2 * len(block.successors)
        if block.count >= _LEAST_BLOCK_SHARE * entries and size + cost <= _MAX_BYTES and _is_frameless(block):
            blocks.append(block)
            size += cost
            frontier += [
                each for each in dict.fromkeys(block.successors) if each.is_code and each not in (*blocks, *frontier)
            ]
    # A tail call is as good as a return: the copy calls that function instead.
    quick = sum(block.count for block in blocks if block.exit == cfg.END)
    quick += sum(
        count for block in blocks for to, count in zip(block.successors, block.counts, strict=True) if not to.is_code
    )
    exits = [successor for block in blocks for successor in block.successors if successor not in blocks]
    if quick < _LEAST_QUICK_SHARE * entries or any(each.origin in callee.closed for each in exits):
        return None
    return _Region(blocks, entries, size + x86.JUMP_BYTES * len(exits), min(quick / entries, 1))


def _is_frameless(block: Block) -> bool:
    if block.exit == cfg.DISPATCH or block.state is not cfi.ENTRY:
        return False
    return all(
        piece.state is cfi.ENTRY
        and (piece.kind == cfg.RETURN or (piece.kind == cfg.RUN and not snippets.uses(piece.data, x86.RSP)))
        for piece in block.pieces
    )


def _copy_region(region: _Region, site: Block) -> list[Block]:
    """Replace the call that ends `site`."""
    call, after = site.pieces.pop(), site.successors[0]
    scale = site.count / region.entries

    def scaled(count: int) -> int:
        return min(count, 1) + int(count * scale)

    def in_caller(piece: Piece) -> Piece:
        return replace(piece, state=call.state, handler=call.handler, inlined_at=call.origin)

    copies = {block: block.copy() for block in region.blocks}
    late_calls: dict[Block, Block] = {}
    for copy in copies.values():
        copy.pieces = [in_caller(piece) for piece in copy.pieces if piece.kind == cfg.RUN and piece.data != x86.ENDBR64]
        copy.state, copy.handler, copy.inlined_at, copy.count = (
            call.state,
            call.handler,
            call.origin,
            scaled(copy.count),
        )
        copy.counts = list(map(scaled, copy.counts))
        for position, successor in enumerate(copy.successors):
            if successor not in copies:
                if successor not in late_calls:
                    late_calls[successor] = after.lead_in(
                        added([snippets.call(successor.origin)], call, cfg.CALL), 0, call
                    )
                late = late_calls[successor]
                late.counts[0] = late.count = late.count + copy.counts[position]
            copy.successors[position] = copies.get(successor) or late_calls[successor]
        if copy.exit == cfg.END:
            copy.go_to(after, copy.count)
    site.go_to(copies[region.blocks[0]], site.count)
    return [*sorted(copies.values(), key=lambda copy: copy.origin), *late_calls.values()]
