"""Compare a hot indirect call's target with its usual ones, and call those directly.

An indirect call lands on the old entry, and pays for its jump and for a page that is otherwise cold. The comparison
overwrites only the flags, and the word below the stack pointer, which the callee owns.
"""

from dataclasses import replace

from hotfold.binary.analysis.liveness import OtherCode
from hotfold.binary.arch.fixups import Snippet
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir.cfg import Block, Exit, External, Function, Node
from hotfold.binary.mir.pieces import Piece, added
from hotfold.binary.passes.callees import Callees

_MAX_TARGETS = 3
_LEAST_SHARE_OF_REST, _LEAST_SHARE_OF_ALL = 0.3, 0.1


def promote_calls(function: Function, callees: Callees, other: OtherCode) -> None:
    blocks, pending = [], function.blocks[::-1]
    while pending:
        block = pending.pop()
        blocks.append(block)
        if block.count >= callees.weights.hot:
            for position, piece in enumerate(block.pieces):
                if _is_promotable(function, block, piece, other) and (targets := _usual_targets(piece, callees)):
                    guards, rest = _promote(
                        function, block, position, targets, not callees.program.file.is_position_independent
                    )
                    function.stats["calls_promoted"] += bool(guards)
                    function.unreliable_registers |= bool(guards) << function.target.snippets.SCRATCH
                    blocks += guards
                    pending += rest
                    if guards:
                        break
    function.blocks = blocks


def _is_promotable(function: Function, block: Block, piece: Piece, other: OtherCode) -> bool:
    is_tail_call = piece.kind == Kind.INDIRECT_JUMP and block.exit is Exit.LEAVE and not function.entries.has_labels
    is_call = piece.kind == Kind.INDIRECT_CALL or (is_tail_call and piece.state.has_frame_of(cfi.ENTRY))
    return is_call and not other.carries_flags(piece.origin)


def _usual_targets(piece: Piece, callees: Callees) -> list[tuple[float, int]]:
    """Each with its share of the calls."""
    if piece.fixup and (export := callees.own_export_in(piece.fixup.target)):
        return [(1.0, export)]
    seen = sorted(callees.weights.targets.get(piece.origin, ()), reverse=True)
    rest = total = sum(count for count, _ in seen)
    chosen = []
    for count, target in seen[:_MAX_TARGETS]:
        is_common = count >= _LEAST_SHARE_OF_REST * rest and count >= _LEAST_SHARE_OF_ALL * total
        if not is_common or not callees.may_bypass_entry(target):
            break
        if target in callees.redirectable and count < 0.9 * rest:
            break  # The indirect call is already as short as a direct one, so only a near-certain guard pays.
        chosen.append((count / total, target))
        rest -= count
    return chosen


def _promote(
    function: Function, block: Block, position: int, targets: list[tuple[float, int]], is_fixed: bool
) -> tuple[list[Block], list[Block]]:
    """Returns the new blocks, and the one that holds what follows the call."""
    transfer, snippets = block.pieces[position], function.target.snippets
    tests = [snippets.compare_target(Snippet(transfer.data, transfer.fixup), target, is_fixed) for _, target in targets]
    if not tests[0]:
        return [], []
    total, rest = block.count, []
    fallback = block.split_before(position)
    if transfer.kind == Kind.INDIRECT_CALL:
        rest = [fallback.split_after(0)]
    else:
        # Compilers leave the rules of popped registers in force, and the comparison overwrites one of their slots.
        transfer = replace(transfer, state=cfi.ENTRY)
        fallback.pieces[0], block.end, fallback.end = transfer, transfer, transfer
    new_blocks, guard, remaining = [], block, total
    for test, (share, target) in zip(tests, targets, strict=True):
        count = min(round(share * total), remaining)
        remaining -= count
        direct: Node = External(target, count)
        if rest:
            new_blocks.append(
                direct := rest[0].lead_in(added([snippets.call(target)], transfer, Kind.CALL), count, transfer)
            )
        following = fallback if target == targets[-1][1] else fallback.lead_in([], remaining, transfer)
        guard.pieces += added(test or (), transfer)
        guard.branch(function.target.isa.EQUAL, direct, count, following, remaining)
        new_blocks.append(guard := following)
    # The training run may have seen no other target, but the next run will.
    fallback.count = max(remaining, 1)
    fallback.counts = [fallback.count] * len(fallback.successors)
    return new_blocks, rest
