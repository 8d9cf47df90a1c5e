"""The part of a function that often runs from its entry to a return without making a call, once callees are inlined."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter

from hotfold.binary.analysis.liveness import OtherCode
from hotfold.binary.arch.kinds import CALLS, Kind
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir.cfg import Block, Exit, External, Function, Node
from hotfold.binary.mir.pieces import Piece

MAX_DEPTH = 3
_MAX_BLOCKS = 96
_MAX_BLOCK_BYTES = 1024
_LEAST_BLOCK_SHARE = 0.01
_LEAST_CHANCE = 0.25
"""Of returning, from a block on."""
_LEAST_INLINED_SHARE = 0.5
_SWEEPS = 6
_PLACE = attrgetter("origin", "state", "handler")
_CALL_COST = 6
"""In instructions: the call, the return, and a guess at the moves for arguments."""


@dataclass(frozen=True, eq=False)
class QuickPath:
    function: Function
    entries: int
    blocks: frozenset[Block]
    callees: dict[Node, "QuickPath"]
    """For the blocks that are calls, and the tail calls."""
    share: float
    """Of the calls, those that end within it."""
    size: int
    saving: float
    """A guess at the instructions that inlining saves in a call that ends within it."""


class QuickPaths:
    def __init__(
        self,
        callee_at: Callable[[int], tuple[Function, int] | None],
        other: OtherCode,
        calls_by_caller: Mapping[tuple[int, int], float] | None = None,
    ) -> None:
        """`callee_at` gives a function that may be inlined, with its counts, and how often it was entered."""
        self._fresh_callee, self._other, self._calls_by_caller = callee_at, other, calls_by_caller or {}
        self._callee_at = lru_cache(maxsize=512)(callee_at)
        self._of_callee = lru_cache(maxsize=512)(self._find_in_callee)

    def called_by(self, caller: Function, block: Block, depth: int = MAX_DEPTH) -> QuickPath | None:
        """For a block that is one call, and not a late one."""
        call = block.pieces[0] if len(block.pieces) == 1 and block.exit is Exit.GOTO and depth else None
        if call and call.kind is Kind.CALL and call.fixup and call.fixup.offset == 1 and not call.state_in_call:
            calls = round(self._calls_by_caller.get((caller.address, call.fixup.target), 1), 1)
            return self._of_callee(call.fixup.target, depth - 1, calls)
        return None

    def _find_in_callee(self, address: int, depth: int, calls: float = 1) -> QuickPath | None:
        """Under this caller, it makes `calls` times as many as on average."""
        found = (self._callee_at if calls == 1 else self._fresh_callee)(address)
        if found is None or found[0].exceptions.personality or found[0].entries.has_labels:
            return None
        if any(probe in part for part in found[0].parts for probe in self._other.probes):
            return None  # Its arguments may be given as offsets from the stack pointer.
        if calls != 1:
            _reweigh(found[0], [each for each in self._walk(*found, {}, 0) if isinstance(each, Block)], calls)
        path = self.find(*found, depth, follows_tail_calls=True)
        return path if path and path.share >= _LEAST_INLINED_SHARE else None

    def find(self, function: Function, entries: int, depth: int, follows_tail_calls: bool) -> QuickPath | None:
        blocks, callees = [], dict[Node, QuickPath]()
        for node in self._walk(function, entries, callees, depth):
            if isinstance(node, Block):
                blocks.append(node)
            elif follows_tail_calls and depth and (callee := self._of_callee(node.origin, depth - 1)):
                callees[node] = callee
        chances = _chances(blocks, callees)
        kept = frozenset(block for block in blocks if chances[block] >= _LEAST_CHANCE)
        if function.entry not in kept:
            return None
        used = {node: callees[node] for block in kept for node in (block, *block.successors) if node in callees}
        used = {node: callee for node, callee in used.items() if node in kept or isinstance(node, External)}
        size = sum(block.size + 2 for block in kept) + sum(callee.size for callee in used.values())
        saving = _CALL_COST + sum(_stack_moves(function, block) * block.count for block in kept) / entries / 2
        return QuickPath(function, entries, kept, used, chances[function.entry], size, saving)

    def _walk(self, function: Function, entries: int, callees: dict[Node, QuickPath], depth: int) -> Iterator[Node]:
        """The blocks that could run without a frame, the busiest first; and where they leave the function."""
        frontier: list[Node] = [function.entry]
        seen, left = set(frontier), _MAX_BLOCKS
        while frontier and left:
            node = max(frontier, key=lambda each: each.count)
            frontier.remove(node)
            if node.count < _LEAST_BLOCK_SHARE * entries:
                continue
            if isinstance(node, External):
                yield node
            if not isinstance(node, Block) or not self._needs_no_frame(function, node, callees, depth):
                continue
            yield node
            left -= 1
            frontier += [each for each in dict.fromkeys(node.successors) if each not in seen]
            seen.update(node.successors)

    def _needs_no_frame(self, function: Function, block: Block, callees: dict[Node, QuickPath], depth: int) -> bool:
        if any(piece.handler and piece.handler.pad for piece in block.pieces) or block.exit is Exit.DISPATCH:
            return False
        isolate_first_call(function, block)
        if block.pieces and block.pieces[0].kind in CALLS:
            callee = self.called_by(function, block, depth)
            if callee is None or callee.function.address == function.address or not cfi.is_plain(block.end.state):
                return False
            callees[block] = callee
            return True
        return (
            cfi.is_plain(block.end.state)
            and block.origin not in function.dispatching
            and may_take_apart(function, block)
            and all(
                piece.kind is Kind.RETURN or can_rewrite(function, piece, self._other)
                for piece, _ in function.instructions(block)
            )
        )


def can_rewrite(function: Function, piece: Piece, other: OtherCode) -> bool:
    """Of a single instruction."""
    operation = function.target.data_flow.describe(piece.data)
    if piece.kind or not operation.stack_move or not cfi.is_plain(piece.state):
        return False
    if piece.origin in other.probes or piece.origin in function.dispatching:
        return False
    is_mark = piece.data == function.target.isa.LANDING_MARK and piece.origin == function.address
    return is_mark or not operation.is_delicate


def may_take_apart(function: Function, block: Block) -> bool:
    """A branch that skips a prefix is part of a piece, and must keep its distance."""
    code = b"".join(piece.data for piece in block.pieces)
    return len(code) <= _MAX_BLOCK_BYTES and next(function.target.isa.prefix_skips(code), None) is None


def isolate_first_call(function: Function, block: Block) -> None:
    """Afterwards the block has no call, or is one and nothing else. Its end is then that call's place."""
    position = next((position for position, piece in enumerate(block.pieces) if piece.kind in CALLS), None)
    if position:
        function.insert_after(block, block.split_before(position))
    elif position == 0:
        call = block.pieces[0]
        goes_on = len(block.pieces) > 1 or block.exit is not Exit.GOTO or block.jump_bytes
        if goes_on or (not call.is_added and _PLACE(block.end) != _PLACE(call)):
            function.insert_after(block, block.split_after(0))


def _chances(blocks: list[Block], callees: dict[Node, QuickPath]) -> dict[Node, float]:
    """From each block, that of reaching the function's end within them. A tail call is as good as a return."""
    chances: dict[Node, float] = dict.fromkeys(blocks, 1.0)

    def chance_at(node: Node) -> float:
        return chances.get(node, float(isinstance(node, External)))

    for _ in range(_SWEEPS):
        for block in reversed(blocks):
            if block.successors:
                onwards = sum(count * chance_at(each) for each, count in block.edges()) / max(sum(block.counts), 1)
                chances[block] = onwards * (callees[block].share if block in callees else 1)
    return chances


def _reweigh(function: Function, without_calls: list[Block], calls: float) -> None:
    """Make the runs that leave these blocks `calls` times as common. The others take up the difference."""
    chances = _chances(without_calls, {})
    usual = chances.get(function.entry, 0)
    if not 0 < usual < 1:
        return
    leaving = min((1 - usual) * calls, 1)

    def weight(node: Node) -> float:
        chance = chances.get(node, float(isinstance(node, External)))
        return chance * (1 - leaving) / usual + (1 - chance) * leaving / (1 - usual)

    for block in without_calls:
        block.count = round(block.count * weight(block))
        block.counts = [round(count * weight(successor)) or int(count > 0) for successor, count in block.edges()]


def _stack_moves(function: Function, block: Block) -> int:
    stack_pointer = function.target.isa.STACK_POINTER
    return sum(
        operation.writes >> stack_pointer & 1 for piece, operation in function.instructions(block) if not piece.kind
    )
