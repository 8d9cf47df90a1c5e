"""Find a function's regions, compile each, and keep those that save work."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from hotfold.binary.analysis.liveness import Liveness, OtherCode
from hotfold.binary.arch.kinds import CALLS
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir.cfg import Block, Exit, Function, Node
from hotfold.binary.passes.regions.building import Builder, follows_guards, inflow, spread_counts
from hotfold.binary.passes.regions.evaluation import Evaluator
from hotfold.binary.passes.regions.graph import Activation, Copy, Departure, Key, Unfit, in_order
from hotfold.binary.passes.regions.installing import install
from hotfold.binary.passes.regions.needs import Needs
from hotfold.binary.passes.regions.quick_paths import (
    MAX_DEPTH,
    QuickPath,
    QuickPaths,
    can_rewrite,
    isolate_first_call,
    may_take_apart,
)
from hotfold.binary.passes.regions.rewriting import Rewriter
from hotfold.binary.passes.regions.threading import thread_joins
from hotfold.binary.passes.regions.unwinding import Unwinding

_MAX_ATTEMPTS = 8
_MAX_INSTRUCTIONS = 1500
_WARM = 1 / 8
"""Like the next three, a multiple of the hot count: how often a block must run to be part of a region."""
_SAVED_PER_BYTE = 1 / 4
"""The instructions that an inlined call must save, for each byte."""
_LEAST_GAIN = 1.0
_LEAST_MOVES = 8
_LEAST_SHARE_GAINED = 0.01
_LEAST_ENTRY_SHARE = 0.01
_LONG_LOOP = 8
_TRANSFER_COST = 2
"""Of a call or a return, in instructions."""


@dataclass(frozen=True)
class Regions:
    other: OtherCode
    quick_paths: QuickPaths
    after: Callable[[int], int]
    """The old address that follows an instruction."""
    hot: int
    inlines: bool = True
    threads: bool = True
    has_debug_data: bool = False

    def sink_prologue(self, function: Function, entries: int) -> None:
        """Run the paths that often return without a call without building the frame."""
        if entries < self.hot or function.entries.has_labels or function.entry.start.state is not cfi.ENTRY:
            return
        start = function.past_landing_mark()
        path = self.quick_paths.find(function, entries, MAX_DEPTH * self.inlines, follows_tail_calls=False)
        if path is None or start not in path.blocks or all(block.end.state is cfi.ENTRY for block in path.blocks):
            return
        callees = {block: callee for block, callee in path.callees.items() if self._is_worth_inlining(block, callee)}
        own = Activation(function, path, scale=entries / max(path.entries, 1))
        unfit: set[Key] = {((), block) for block in path.callees.keys() - callees.keys() if isinstance(block, Block)}
        compilation = _Compilation(self, own, Liveness(function, self.other), unfit, entries)
        if ((), start) not in unfit and compilation.run([start], callees) is None:
            function.stats["prologues_sunk"] += compilation.is_installed

    def propagate(self, function: Function, is_wanted: bool) -> None:
        """Rewrite the hot blocks that run in the function's frame; if that is not wanted, only calls."""
        if all(block.count < self.hot for block in function.blocks):
            return
        callees: dict[Node, QuickPath] = {}
        blocks = [block for block in self._candidates(function, callees) if is_wanted or block in callees]
        own, liveness, unfit = Activation(function), Liveness(function, self.other), set[Key]()
        for block in blocks:
            for node in (block, *block.successors):
                liveness.live(node)  # Before the graph changes.
        surroundings = _Surroundings(function)
        pending = list(surroundings.components(blocks))
        while pending:
            blocks = pending.pop()
            if not self._is_promising(function, blocks, callees):
                continue
            if len(blocks) > 1 and sum(block.instructions for block in blocks) > _MAX_INSTRUCTIONS:
                halves = blocks[: len(blocks) // 2], blocks[len(blocks) // 2 :]
                pending += [component for half in halves for component in surroundings.components(half)]
            elif left_out := _Compilation(self, own, liveness, unfit, 0, surroundings).run(blocks, callees):
                pending += surroundings.components([block for block in blocks if block not in left_out])
        function.drop_unreachable()

    def _is_promising(self, function: Function, blocks: list[Block], callees: dict[Node, QuickPath]) -> bool:
        """Compiling is slow, and this guess is quick."""
        if all(block.count < self.hot for block in blocks):
            return False
        moves = sum(
            block.count for block in blocks for _, each in function.instructions(block) if each.move and not each.access
        )
        return moves >= self.hot * _LEAST_MOVES or not callees.keys().isdisjoint(blocks)

    def _is_worth_inlining(self, site: Node, callee: QuickPath) -> bool:
        return (
            site.count >= self.hot
            and site.count * callee.share * callee.saving >= self.hot * callee.size * _SAVED_PER_BYTE
        )

    def _candidates(self, function: Function, callees: dict[Node, QuickPath]) -> Iterator[Block]:
        """Cuts blocks wherever an instruction must stay as it is."""
        dispatching, stack_pointer = function.dispatching, 1 << function.target.isa.STACK_POINTER
        for block in function.blocks:  # It grows.
            if block.count < self.hot * _WARM or block.end.is_in_region or block.is_resume:
                continue
            isolate_first_call(function, block)
            if not may_take_apart(function, block):
                continue
            if block.pieces and block.pieces[0].kind in CALLS:
                callee = (
                    self.quick_paths.called_by(function, block) if self.inlines and block.count >= self.hot else None
                )
                if callee and self._is_worth_inlining(block, callee) and cfi.is_plain(block.end.state):
                    callees[block] = callee
                    yield block
                continue
            instructions = function.instructions(block)
            stays = [
                operation.writes & stack_pointer
                or operation.is_delicate
                or not can_rewrite(function, piece, self.other)
                for piece, operation in instructions
            ]
            if block.exit is Exit.DISPATCH:
                load = next(at for at, (piece, _) in enumerate(instructions) if piece.origin in dispatching)
                stays[load:] = [True] * (len(stays) - load)
            if cut := next((at for at, each in enumerate(stays) if bool(each) != bool(stays[0])), 0):
                function.insert_after(block, block.split_before(cut))
            is_plain = cfi.is_plain(block.end.state) and (not stays[0] if stays else block.origin not in dispatching)
            if is_plain:
                yield block


class _Surroundings:
    """Of the blocks of a function, before any region is put in."""

    def __init__(self, function: Function) -> None:
        self._follow_guards = follows_guards(function)
        self._sources: dict[Node, list[tuple[Node, int]]] = {}
        for node in function.nodes:
            for successor, count in node.edges():
                self._sources.setdefault(successor, []).append((node, count))

    def components(self, blocks: list[Block]) -> Iterator[list[Block]]:
        """Those that are connected by edges that ran."""
        left = dict.fromkeys(blocks)
        while unreachable := [
            each for each in left if each in self._follow_guards and not self._has_only_sources(each, left)
        ]:
            left = {block: None for block in left if block not in unreachable}
        while left:
            component = [left.popitem()[0]]
            for block in component:
                for neighbour, count in (*block.edges(), *self._sources.get(block, ())):
                    if count and isinstance(neighbour, Block) and neighbour in left:
                        component.append(neighbour)
                        del left[neighbour]
            yield component

    def may_enter(self, block: Block) -> bool:
        return block not in self._follow_guards

    def _has_only_sources(self, block: Block, among: dict[Block, None]) -> bool:
        return all(source in among and count for source, count in self._sources.get(block, ()))


class _Compilation:
    def __init__(
        self,
        regions: Regions,
        own: Activation,
        liveness: Liveness,
        unfit: set[Key],
        entries: int,
        surroundings: _Surroundings | None = None,
    ) -> None:
        self._regions, self._own, self._liveness, self._unfit = regions, own, liveness, unfit
        self._entries, self._surroundings = entries, surroundings
        self._unwinding = Unwinding(own.function.target.isa, regions.has_debug_data)
        self.is_installed = False

    def run(self, blocks: list[Block], callees: dict[Node, QuickPath]) -> set[Block] | None:
        """Returns the blocks of the function's own that the region cannot have, if it must be formed anew."""
        for _ in range(_MAX_ATTEMPTS):
            try:
                self._attempt(blocks, callees)
                break
            except Unfit as unfit:
                self._unfit.update(unfit.keys)
                if left_out := {block for route, block in unfit.keys if not route and block in blocks}:
                    return left_out
        return None

    def _attempt(self, blocks: list[Block], callees: dict[Node, QuickPath]) -> None:
        regions, function = self._regions, self._own.function
        builder = Builder(self._own, set(blocks), callees, self._unfit)
        entries = self._entries_of(builder, builder.copy_from(blocks))
        evaluator = Evaluator(function.target, self._unwinding)
        evaluator.evaluate(entries)
        order, stats = spread_counts(entries), Counter[str]()
        if regions.threads and (copied := thread_joins(order, evaluator, builder.numbers, regions.hot)):
            order, stats["joins_copied"] = evaluator.evaluate(entries), copied
        needs = Needs(function.target.isa, self._unwinding, order, self._live_at)
        rewriter = partial(Rewriter, function.target, self._unwinding, needs, regions.after)
        (result := rewriter({})).rewrite(order)
        if any(result.reloaded.values()):
            (result := rewriter(result.reloaded)).rewrite(order)
        before, after = _costs(result)
        if before - after >= max(regions.hot * _LEAST_GAIN, before * _LEAST_SHARE_GAINED):
            install(function, result)
            function.stats.update(+(stats + _changes(order, needs)))
            self.is_installed = True

    def _entries_of(self, builder: Builder, copies: list[Copy]) -> list[Copy]:
        """Rare ways in take the function's own blocks up to the next entry, so that what is known stays so."""
        if self._surroundings is None:
            return [builder.entry_to(copies[0], self._entries)]
        spread_counts(copies)
        flows = {copy: max(copy.count - inflow(copy), 0) for copy in copies if self._surroundings.may_enter(copy.block)}
        chosen = [copy for copy, flow in flows.items() if flow > _LEAST_ENTRY_SHARE * copy.count]
        while unreached := flows.keys() - in_order(chosen):
            chosen.append(max(unreached, key=lambda copy: (flows[copy], copy.count, copy.number)))
        entries = [builder.entry_to(copy, flows[copy]) for copy in chosen]
        loops = (copy for copy in in_order(entries) if copy in flows and copy not in chosen and _is_long_loop(copy))
        return entries + [builder.entry_to(copy, flows[copy]) for copy in loops]

    def _live_at(self, departure: Departure) -> int:
        if departure.activation.caller:
            return self._liveness.in_old_code(departure.target.origin)
        return self._liveness.live(departure.target)


def _is_long_loop(header: Copy) -> bool:
    return header.is_loop_header and any(each.count * _LONG_LOOP <= header.count for each in header.predecessors)


def _costs(result: Rewriter) -> tuple[float, float]:
    """In executed instructions: of the old code, and of the new."""
    before = after = 0.0
    for copy, block in result.blocks.items():
        before += copy.count * (
            sum(_TRANSFER_COST if step.piece.kind else 1 for step in copy.steps) + (len(copy.successors) > 1)
        )
        after += copy.count * (len(block.pieces) + copy.is_branch)
    for edge in result.edges:
        successor, moves = edge.source.edges()[edge.position][0], len(edge.machine.pieces)
        needs_jump = bool(moves) and edge.source.is_branch and edge.count < edge.source.count / 2
        after += edge.count * (moves + needs_jump)
        if isinstance(successor, Departure) and successor.target.count == 0 and isinstance(successor.target, Block):
            after += edge.count * _TRANSFER_COST * (successor.target.exit is Exit.LEAVE)
        resume = edge.resume
        while resume:
            after, resume = after + edge.count * (_TRANSFER_COST + 3), resume.inner
    return before, after


def _changes(order: list[Copy], needs: Needs) -> Counter[str]:
    changes = Counter(regions_rewritten=1)
    changes["calls_inlined"] = len({copy.activation for copy in order if copy.activation.caller})
    for copy in order:
        changes["branches_settled"] += copy.outcome is not None
        for step, after in zip(copy.steps, needs.demands[copy][1:], strict=True):
            changes["moves_propagated"] += bool(step.operation.move) and not needs.runs(step, after.live)
    return changes
