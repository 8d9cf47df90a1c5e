"""Copy small leaf functions, and the quick exits of larger ones, into their hot callers.

Only code that leaves the stack alone is copied: it cannot tell that no return address was pushed, and unwinding from
it finds the caller's frame as the call did. Where the callee goes on to need its stack, the copy makes the call after
all, to that point in the callee: a late call. So the stack is as deep as before at every call.
"""

from collections.abc import Mapping
from dataclasses import replace

from hotfold.binary.analysis.summaries import QuickPath
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.mir.cfg import Block, Exit, Function, Node
from hotfold.binary.mir.pieces import Piece, added

# A copy must save a call this many times the hot count for each of its bytes.
_CALLS_PER_BYTE = 1 / 8


def open_late_entries(function: Function, quick_paths: Mapping[int, QuickPath]) -> None:
    """Let callers in wherever their copies of this function end. It must run first, while blocks are as they were."""
    if path := quick_paths.get(function.address):
        function.entries.late_calls = {block.origin: block for block in function.blocks if block.origin in path.exits}


def inline_calls(function: Function, quick_paths: Mapping[int, QuickPath], hot: int) -> None:
    blocks, pending = [], function.blocks[::-1]
    while pending:
        block = pending.pop()
        blocks.append(block)
        for position, piece in enumerate(block.pieces if block.count >= hot else ()):
            is_plain_call = piece.kind is Kind.CALL and len(piece.data) == function.target.isa.JUMP_BYTES
            path = quick_paths.get(piece.fixup.target) if is_plain_call and piece.fixup else None
            if path and block.count * path.quick_share >= hot * path.size * _CALLS_PER_BYTE:
                pending.append(block.split_after(position))
                blocks += _copy_path(function, path, block)
                function.stats["calls_inlined"] += 1
                break
    function.blocks = blocks


def _copy_path(function: Function, path: QuickPath, site: Block) -> list[Block]:
    """Replace the call that ends `site`."""
    call, after, mark = site.pieces.pop(), site.successors[0], function.target.isa.LANDING_MARK
    scale = site.count / path.entries

    def scaled(count: int) -> int:
        return min(count, 1) + int(count * scale)

    def in_caller(piece: Piece) -> Piece:
        return replace(piece, state=call.state, handler=call.handler, inlined_at=call.origin)

    copies: dict[Node, Block] = {block: block.copy() for block in path.blocks}
    late_calls: dict[Node, Block] = {}
    for copy in copies.values():
        copy.pieces = [in_caller(piece) for piece in copy.pieces if not piece.kind and piece.data != mark]
        copy.end, copy.count, copy.counts = in_caller(copy.end), scaled(copy.count), list(map(scaled, copy.counts))
        for position, successor in enumerate(copy.successors):
            if successor not in copies:
                if successor not in late_calls:
                    late_call = added([function.target.snippets.call(successor.origin)], call, Kind.CALL)
                    late_calls[successor] = after.lead_in(late_call, 0, call)
                late = late_calls[successor]
                late.counts[0] = late.count = late.count + copy.counts[position]
            copy.successors[position] = copies.get(successor) or late_calls[successor]
        if copy.exit is Exit.LEAVE:
            copy.go_to(after, copy.count)
    site.go_to(copies[path.blocks[0]], site.count)
    return [*sorted(copies.values(), key=lambda copy: copy.origin), *late_calls.values()]
