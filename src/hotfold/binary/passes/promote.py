"""Compare a hot indirect call's target with its usual ones, and call those directly.

An indirect call lands on the old entry, and pays for its jump and for a page that is otherwise cold. The comparison
overwrites only the flags, and the word below the stack pointer, which the callee owns.
"""

from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86 import snippets
from hotfold.binary.arch.x86.snippets import Snippet
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir import cfg
from hotfold.binary.mir.cfg import Block, Function, Piece
from hotfold.binary.mir.pieces import added
from hotfold.binary.passes.context import Context

_MAX_TARGETS = 3
_LEAST_SHARE_OF_REST, _LEAST_SHARE_OF_ALL = 0.3, 0.1


def promote_calls(function: Function, context: Context) -> None:
    blocks, pending = [], function.blocks[::-1]
    while pending:
        block = pending.pop()
        blocks.append(block)
        if block.count >= context.counts.hot:
            for position, piece in enumerate(block.pieces):
                if _is_promotable(function, block, piece, context) and (targets := _usual_targets(piece, context)):
                    guards, rest = _promote(block, position, targets, context)
                    function.stats["calls_promoted"] += bool(guards)
                    function.unreliable_registers |= bool(guards) << x86.R11
                    blocks += guards
                    pending += rest
                    if guards:
                        break
    function.blocks = blocks


def _is_promotable(function: Function, block: Block, piece: Piece, context: Context) -> bool:
    is_tail_call = piece.kind == cfg.INDIRECT_JUMP and block.exit == cfg.END and not function.has_labels
    is_call = piece.kind == cfg.INDIRECT_CALL or (is_tail_call and piece.state.has_frame_of(cfi.ENTRY))
    return is_call and not context.program.is_live(piece.origin, x86.FLAGS)


def _usual_targets(piece: Piece, context: Context) -> list[tuple[float, int]]:
    """Each with its share of the calls."""
    if piece.fixup and (export := context.own_export_in(piece.fixup.target)):
        return [(1.0, export)]
    seen = sorted(context.counts.targets.get(piece.origin, ()), reverse=True)
    rest = total = sum(count for count, _ in seen)
    chosen = []
    for count, target in seen[:_MAX_TARGETS]:
        is_common = count >= _LEAST_SHARE_OF_REST * rest and count >= _LEAST_SHARE_OF_ALL * total
        if not is_common or target not in context.counts.entries or not context.may_bypass_entry(target):
            break
        if target in context.redirectable and count < 0.9 * rest:
            break  # The indirect call is already as short as a direct one, so only a near-certain guard pays.
        chosen.append((count / total, target))
        rest -= count
    return chosen


def _promote(
    block: Block, position: int, targets: list[tuple[float, int]], context: Context
) -> tuple[list[Block], list[Block]]:
    """Returns the new blocks, and the one that holds what follows the call."""
    transfer, is_fixed = block.pieces[position], not context.program.file.is_position_independent
    tests = [snippets.compare_target(Snippet(transfer.data, transfer.fixup), target, is_fixed) for _, target in targets]
    if not tests[0]:
        return [], []
    total, rest = block.count, []
    fallback = block.split_before(position)
    if transfer.kind == cfg.INDIRECT_CALL:
        rest = [fallback.split_after(0)]
    new_blocks, guard, remaining = [], block, total
    for test, (share, target) in zip(tests, targets, strict=True):
        count = min(round(share * total), remaining)
        remaining -= count
        if rest:
            direct = rest[0].lead_in(added([snippets.call(target)], transfer, cfg.CALL), count, transfer)
            new_blocks.append(direct)
        else:
            direct = Block(target, cfg.OUTSIDE, cfi.ENTRY, site=target, count=count)
        following = fallback if target == targets[-1][1] else fallback.lead_in([], remaining, transfer)
        guard.pieces += added(test or (), transfer)
        guard.branch(x86.EQUAL, direct, count, following, remaining)
        new_blocks.append(guard := following)
    # The training run may have seen no other target, but the next run will.
    fallback.count = max(remaining, 1)
    fallback.counts = [fallback.count] * len(fallback.successors)
    return new_blocks, rest
