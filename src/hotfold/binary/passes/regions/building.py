"""Copy blocks into a region, and share out their counts."""

from collections.abc import Collection, Iterator, Mapping
from itertools import count

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir.cfg import Block, Exit, External, Function, Node
from hotfold.binary.passes.regions.graph import Activation, Copy, Departure, Key, Unfit, in_order
from hotfold.binary.passes.regions.quick_paths import QuickPath

_MAX_EPILOGUE_BYTES = 24
_SWEEPS = 6


class Builder:
    def __init__(
        self, own: Activation, blocks: Collection[Block], callees: Mapping[Node, QuickPath], unfit: Collection[Key]
    ) -> None:
        """`blocks` are the function's own that belong to the region, and `callees` what its calls are to become."""
        self._own, self._blocks, self._callees, self._unfit = own, blocks, callees, unfit
        self._copies: dict[tuple[Activation, Node], Copy] = {}
        self._activations: dict[tuple[Node, ...], Activation] = {}
        self._pending: list[Copy] = []
        self.numbers: Iterator[int] = count()

    def copy_from(self, starts: list[Block]) -> list[Copy]:
        """Returns the copies of `starts`."""
        copies = [self._copy(self._own, block) for block in starts]
        unfit: list[Key] = []
        while self._pending:
            copy = self._pending.pop()
            try:
                self._connect(copy)
            except Unfit:
                unfit.append(copy.key)
        if unfit:
            raise Unfit(*unfit)
        return copies

    def entry_to(self, copy: Copy, flow: float) -> Copy:
        return Copy(copy.activation, copy.block, next(self.numbers), flow, [copy], [1.0], is_entry=True)

    def _copy(self, activation: Activation, block: Block) -> Copy:
        # Each path gets its own epilogue, and so restores only the registers that it has changed.
        is_epilogue = block.exit is Exit.LEAVE and block.size <= _MAX_EPILOGUE_BYTES
        if is_epilogue or (activation, block) not in self._copies:
            self._copies[activation, block] = Copy(
                activation, block, next(self.numbers), activation.scale * block.count
            )
            self._pending.append(self._copies[activation, block])
        return self._copies[activation, block]

    def _connect(self, copy: Copy) -> None:
        activation, block = copy.activation, copy.block
        callees = activation.path.callees if activation.caller and activation.path else self._callees
        total = sum(block.counts)
        copy.shares = [each / total if total else 1 / len(block.counts) for each in block.counts] or [1.0]
        if block in callees:
            copy.successors = [self._inlined(copy, callees[block], block, activation, block)]
        elif block.exit is Exit.LEAVE:
            copy.successors = [self._returned(copy)]
        for successor, taken in () if copy.successors else block.edges():
            if isinstance(successor, External) and self._may_follow(copy, successor, callees):
                assert activation.caller and activation.site
                following = self._inlined(copy, callees[successor], successor, activation.caller, activation.site)
                copy.successors.append(following)
            else:
                copy.successors.append(self._to(activation, successor, bool(taken)))

    def _may_follow(self, copy: Copy, tail_call: Node, callees: Mapping[Node, QuickPath]) -> bool:
        if tail_call not in callees or not copy.block.end.state.has_frame_of(cfi.ENTRY):
            return False
        function = callees[tail_call].function
        return function.address != self._own.function.address and (
            ((*copy.activation.route, tail_call), function.entry) not in self._unfit
        )

    def _inlined(self, copy: Copy, path: QuickPath, way: Node, caller: Activation, site: Block) -> Copy:
        route = (*copy.activation.route, way)
        if (route, path.function.entry) in self._unfit or path.function.address == self._own.function.address:
            raise Unfit
        if route not in self._activations:
            scale = copy.activation.scale * way.count / path.entries
            self._activations[route] = Activation(path.function, path, caller, site, route, scale)
        return self._copy(self._activations[route], path.function.entry)

    def _returned(self, copy: Copy) -> Copy | Departure:
        activation, last = copy.activation, copy.block.pieces[-1]
        assert last.kind is Kind.RETURN
        if activation.caller and activation.site:
            return self._to(activation.caller, activation.site.successors[0], True)
        # The old rules may still name the slots of registers that were popped.
        last = last.in_state(cfi.ENTRY)
        return Departure(activation, Block(last.origin, [], [], 0, [last], last, Exit.LEAVE))

    def _to(self, activation: Activation, node: Node, has_run: bool) -> Copy | Departure:
        blocks = activation.path.blocks if activation.path else self._blocks
        if isinstance(node, Block) and node in blocks and has_run and (activation.route, node) not in self._unfit:
            return self._copy(activation, node)
        if activation.path and isinstance(node, Block) and not _may_go_on_at(activation, node):
            if node not in blocks or (activation.route, node) in self._unfit:
                raise Unfit
            return self._copy(activation, node)
        return Departure(activation, node)


def _may_go_on_at(activation: Activation, block: Block) -> bool:
    """Not where the rules name a slot that was popped, since it may never have been stored."""
    state = block.start.state
    if not cfi.is_plain(state) or (activation.caller and block.origin in activation.function.entries.forbidden):
        return False
    return state.register != cfi.STACK_POINTER or all(slot >= -state.offset for slot in cfi.saves_of(state).values())


def inflow(copy: Copy) -> float:
    sources = dict.fromkeys(copy.predecessors)
    return sum(source.count * share for source in sources for each, share in source.edges() if each is copy)


def spread_counts(entries: list[Copy]) -> list[Copy]:
    """Copies without a frame get what flows into them. The others keep their counts. Returns all in order."""
    order = in_order(entries)
    for _ in range(_SWEEPS if any(copy.is_loop_header for copy in order) else 1):
        for copy in order:
            if copy.activation.path and not copy.is_entry:
                copy.count = inflow(copy)
    return order


def follows_guards(function: Function) -> set[Node]:
    """The blocks that an added branch leads to. No old address tells them apart."""
    guards = (block for block in function.blocks if block.exit is Exit.BRANCH and not block.jump_bytes)
    return {successor for block in guards for successor in block.successors}
