"""The blocks of many functions as arrays, with all that the model may know of them before it sees a sample."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.operations import Decoded
from hotfold.binary.mir.cfg import Block, Exit, External, Function, Node, Table
from hotfold.binary.program import Program
from hotfold.binary.recover import Recovered
from hotfold.graph.dominators import dominators, post_dominators
from hotfold.graph.loops import natural_loops

Amounts = NDArray[Any]

NONE = -1
LINKS = ("taken", "next", "dominator", "post_dominator", "entry")
BLOCK = np.dtype(
    [
        ("origin", "i8"),
        ("site", "i8"),
        *((link, "i4") for link in LINKS),  # Other rows, or `NONE`.
        ("idiom", "i8"),  # This and the next two are the same for copies of one piece of source, or 0.
        ("test", "i8"),
        ("whole_test", "i8"),
        ("comparison", "u2"),
        ("condition", "i1"),  # Or `NONE`.
        ("facts", "u2"),
        ("loop_depth", "u2"),
    ]
)
EDGE = np.dtype([("source", "i4"), ("target", "i4")])
INSTRUCTION = np.dtype([("address", "i8"), ("block", "i4"), ("trait", "u1")])
CALL = np.dtype([("block", "i4"), ("callee", "i8"), ("callee_end", "i8")])
FACTS = 13
_IS_TABLE = 1 << 2
_FAR_BYTES = 128
_TEST_DEPTHS = 1, 4
_NO_TEST: tuple[int, ...] = 0, 0, 0
_ROWS = {*LINKS, "source", "target", "block"}


class Calls(NamedTuple):
    """The calls of functions of the file, with a number for each function that is sketched or called."""

    rows: NDArray[Any]
    callees: NDArray[np.int64]
    sketched: NDArray[np.int64]
    """In the order of `Sketch.entries`."""
    functions: int


class Sketch(NamedTuple):
    """A function's blocks are adjacent rows, its entry first. Its tables and the places that it leaves to follow."""

    blocks: NDArray[Any]
    edges: NDArray[Any]
    """In the order of their sources."""
    instructions: NDArray[Any]
    """In the order of their blocks."""
    calls: NDArray[Any]
    """The direct ones, and the jumps to other functions."""

    @property
    def entries(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.blocks["entry"] == np.arange(len(self.blocks)))

    @property
    def is_table(self) -> NDArray[np.bool_]:
        return np.asarray(self.blocks["facts"] & _IS_TABLE > 0)

    def by_block(self, amounts: NDArray[Any] | None) -> NDArray[Any]:
        """Adds up what is given for each instruction. None counts them."""
        return np.bincount(self.instructions["block"], amounts, len(self.blocks))

    def numbered_calls(self) -> Calls:
        calls = self.calls[self.calls["callee_end"] > self.calls["callee"]]
        called, which = np.unique(np.append(calls["callee"], self.blocks["origin"][self.entries]), return_inverse=True)
        return Calls(calls, which[: len(calls)], which[len(calls) :], len(called))

    def positions(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each instruction, how many of its block come before it, and how many after."""
        owners, lengths = self.instructions["block"], self.by_block(None)
        after = lengths.cumsum()[owners] - 1 - np.arange(len(owners))
        return lengths[owners] - 1 - after, after


def heaviest(groups: Amounts, members: Amounts, weights: Amounts, count: int, size: int) -> Amounts:
    """For each of `size` groups, its `count` members of the highest weight, or `NONE`."""
    order = np.lexsort((-weights[members], groups))
    groups, members = groups[order], members[order]
    ranks = np.arange(len(groups)) - groups.searchsorted(groups)
    chosen = np.full((count, size), NONE)
    chosen[ranks[ranks < count], groups[ranks < count]] = members[ranks < count]
    return chosen


def of_rarest_call(calls: NDArray[Any], amounts: Amounts, columns: Iterable[Amounts], size: int) -> list[Amounts]:
    """For each of `size` blocks, the values in `columns` of its call with the least amount. 0 if it makes none."""
    (rarest,) = heaviest(calls["block"], np.arange(len(calls)), -amounts, 1, size)
    return [np.append(column, 0)[rarest] for column in columns]


def joined(sketches: Sequence[Sketch]) -> Sketch:
    sizes = [len(sketch.blocks) for sketch in sketches]
    starts, tables = np.cumsum([0, *sizes[:-1]], dtype=np.int32), []
    for parts in zip(*sketches, strict=True):
        tables.append(table := np.concatenate(parts))
        shifts = np.repeat(starts, list(map(len, parts)))
        for name in _ROWS.intersection(table.dtype.names or ()):
            table[name] += shifts * (table[name] != NONE)
    return Sketch(*tables)


def sketch_of(program: Program, recovered: Recovered) -> Sketch:
    function, listing = recovered.function, recovered.body.listing
    nodes, graph = function.graph()
    structure, traits = _Structure(graph), program.target.traits.traits_of(listing.instructions)
    blocks, instructions, calls = [], [], []
    for row, (node, successors) in enumerate(zip(nodes, graph, strict=True)):
        idiom, test, condition, taken, following = 0, _NO_TEST, NONE, NONE, NONE
        if isinstance(node, Block):
            indices = recovered.spans[node]
            instructions += [(listing.addresses[index], row, traits[index]) for index in indices]
            own = listing.instructions[indices.start : indices.stop]
            idiom = program.target.idioms.block_idiom(own)
            following = successors[-1] if successors else NONE
            if node.exit is Exit.BRANCH:
                test, condition, taken = _test(program, own), node.condition, successors[0]
        for callee in _callees(node):
            calls.append((row, callee, part.end if (part := program.part_at(callee)) else callee))
        facts = *_facts(program, function, node), *structure.facts(row, taken, following)
        mask = sum([fact << position for position, fact in enumerate(facts)])
        links = taken, following, structure.above.parent[row], structure.post_dominator(row), 0
        blocks.append((node.origin, node.site, *links, idiom, *test, condition, mask, structure.loops.depth(row)))
    edges = [(row, target) for row, targets in enumerate(graph) for target in targets]
    return Sketch(*map(np.array, (blocks, edges, instructions, calls), (BLOCK, EDGE, INSTRUCTION, CALL)))


class _Structure:
    def __init__(self, graph: list[list[int]]) -> None:
        self.above, self._below = dominators(graph), post_dominators(graph)
        self.loops = natural_loops(graph, self.above)

    def post_dominator(self, row: int) -> int:
        return parent if (parent := self._below.parent[row]) != self._below.root else NONE

    def facts(self, row: int, taken: int, following: int) -> tuple[bool, ...]:
        """Whether it heads a loop; whether each way leaves one; whether it runs as often as each of its dominators."""
        loops, loop = self.loops, self.loops.innermost[row]
        dominator, post_dominator = self.above.parent[row], self.post_dominator(row)
        return (
            bool(loop and loop.header == row),
            *(each != NONE and loops.depth(each) < loops.depth(row) for each in (taken, following)),
            dominator != NONE and self._below.dominates(row, dominator),
            post_dominator != NONE and self.above.dominates(row, post_dominator),
        )


def _callees(node: Node) -> list[int]:
    if isinstance(node, Block):
        return [each.fixup.target for each in node.pieces if each.kind == Kind.CALL and each.fixup]
    return [node.origin] * isinstance(node, External)


def _test(program: Program, instructions: Sequence[Decoded]) -> tuple[int, ...]:
    """Of what sets the flags for the branch that ends a block: two idioms, and the facts."""
    for position in reversed(range(len(instructions) - 1)):
        if program.isa.flag_effects(instructions[position])[1]:
            idioms = (program.target.idioms.value_idiom(instructions, position, depth) for depth in _TEST_DEPTHS)
            return *idioms, program.target.traits.comparison_facts(instructions[position])
    return _NO_TEST


def _facts(program: Program, function: Function, node: Node) -> tuple[bool, ...]:
    return (
        node is function.entry,
        node is function.entry and program.is_pointed_at(node.origin),
        isinstance(node, Table),
        isinstance(node, External),
        isinstance(node, Block) and node.origin not in function.parts[0],
        node.is_dead_end,
        bool(node.successors) and node.successors[0].origin <= node.origin,
        bool(node.successors) and node.successors[0].origin - node.site > _FAR_BYTES,
    )
