"""A region: copies of hot blocks, also those of inlined callees, between which control flows without a call."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hotfold.binary.arch.operations import NO_REGISTER, Operation
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir.cfg import Block, Function, Node
from hotfold.binary.mir.pieces import Piece
from hotfold.binary.passes.regions.quick_paths import QuickPath
from hotfold.binary.passes.regions.values import WORD_BYTES, Values


@dataclass(eq=False)
class Activation:
    """One run of a function: that of the region's own, or one that was inlined."""

    function: Function
    path: QuickPath | None = None
    """With one, the frame is not built: its words lie in the red zone, if they are stored at all."""
    caller: "Activation | None" = None
    site: Block | None = None
    """The call, among the caller's blocks."""
    route: tuple[Node, ...] = ()
    """The calls and tail calls that lead to it."""
    scale: float = 1
    """From the function's counts to those of this copy."""
    top: int = WORD_BYTES
    """The frame's address, as an offset from `STACK`."""

    @property
    def call(self) -> Piece:
        assert self.site
        return self.site.end

    @property
    def calls(self) -> tuple[int, ...]:
        return (*self.caller.calls, self.call.origin) if self.caller else ()


class Place(NamedTuple):
    activation: Activation
    state: cfi.State

    @property
    def has_pad(self) -> bool:
        """Whether it is in a call that has one. A thread may be cancelled at any instruction there."""
        handler = self.activation.caller and self.frames()[1].activation.call.handler
        return bool(handler and handler.pad)

    def frames(self) -> list["Place"]:
        """The outermost first."""
        caller = self.activation.caller
        return [*(Place(caller, self.activation.call.state).frames() if caller else ()), self]


class Step(NamedTuple):
    """One old instruction. The masks are of locations and flags."""

    piece: Piece
    operation: Operation
    before: Values
    after: Values
    reads: int
    kills: int
    is_optional: bool
    """Whether `after` says all that it does, apart from flags. It then needs no code of its own."""
    destination: int = NO_REGISTER
    source: int = NO_REGISTER
    """Of an optional step, if it has one."""


@dataclass(eq=False)
class Departure:
    """To an ordinary block of an activation's function, or out of that function."""

    activation: Activation
    target: Node


@dataclass(eq=False)
class Copy:
    activation: Activation
    block: Block
    number: int
    count: float
    successors: list["Copy | Departure"] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)
    """Of its count, for each successor."""
    is_entry: bool = False
    """Then it has no steps: ordinary code comes in here, with all in its old place."""
    predecessors: list["Copy"] = field(default_factory=list)
    is_loop_header: bool = False
    start: Values = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outcome: int | None = None
    """The successor that its branch always takes."""

    @property
    def key(self) -> "Key":
        return self.activation.route, self.block

    @property
    def end(self) -> Values:
        return self.steps[-1].after if self.steps else self.start

    @property
    def is_join(self) -> bool:
        return len(self.predecessors) > 1

    @property
    def is_branch(self) -> bool:
        return len(self.successors) > 1 and self.outcome is None

    @property
    def start_place(self) -> Place:
        return Place(self.activation, self.block.start.state)

    @property
    def end_place(self) -> Place:
        following, own = self.successors[0].activation, self.activation
        if following.caller is own:
            return Place(following, cfi.ENTRY)
        if following is own.caller:
            return Place(following, own.call.state)
        return self.start_place if self.is_entry else Place(own, self.block.end.state)

    def edges(self) -> list[tuple["Copy | Departure", float]]:
        """Those that can be taken, with their shares."""
        if self.outcome is not None:
            return [(self.successors[self.outcome], 1.0)]
        return list(zip(self.successors, self.shares, strict=True))

    def inner_successors(self) -> list["Copy"]:
        return [successor for successor, _ in self.edges() if isinstance(successor, Copy)]


Key = tuple[tuple[Node, ...], Block]
"""Names a copy, also when the region is built again."""


class Unfit(Exception):
    """These copies must be left out."""

    def __init__(self, *keys: Key) -> None:
        self.keys = keys


def in_order(entries: list[Copy]) -> list[Copy]:
    """Each copy comes after its predecessors, except along the edges that close loops. Also notes both on it."""
    order: list[Copy] = []
    seen: set[Copy] = set()
    stack: list[tuple[Copy | None, Iterator[Copy]]] = [(None, iter(entries))]
    while stack:
        copy, successors = stack[-1]
        if following := next((each for each in successors if each not in seen), None):
            seen.add(following)
            stack.append((following, iter(following.inner_successors())))
        else:
            stack.pop()
            order += [copy] if copy else []
    order.reverse()
    for copy in order:
        copy.predecessors, copy.is_loop_header = [], False
    for copy in order:
        seen.remove(copy)
        for successor in copy.inner_successors():
            successor.predecessors.append(copy)
            successor.is_loop_header |= successor not in seen
    return order
