"""Edge counts from what other profilers know: branches, straight runs, or only samples."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.mir.cfg import Block, Declined, Exit, Function, Node, Table
from hotfold.binary.program import Part, Program
from hotfold.binary.recover import recover
from hotfold.binary.weights.samples import edges_from_samples
from hotfold.profile.counts import CALLED, RESUMED, Profile, edges_of
from hotfold.profile.flow import infer_flow
from hotfold.profile.perf_data import Snapshot
from hotfold.support.parallel import map_in_parallel
from hotfold.support.progress import Progress

Row = tuple[int, int, int]


@dataclass
class Observed:
    """In the program's addresses. A branch from outside it has the source 0."""

    branches: Counter[tuple[int, int]] = field(default_factory=Counter)
    runs: Counter[tuple[int, int]] = field(default_factory=Counter)
    samples: Counter[int] = field(default_factory=Counter)
    snapshots: list[tuple[int, Snapshot]] = field(default_factory=list)
    """The registers of some samples, each after its address."""
    entries: Counter[int] | None = None
    """Of each function, if they are known. Otherwise the branches into it tell."""
    targets: list[Row] = field(default_factory=list)
    resumed: Counter[int] = field(default_factory=Counter)
    """Arrivals by unwinding, or by a jump that we cannot follow."""
    blocks: dict[int, int] = field(default_factory=dict)
    """In functions that have changed since they were counted, the count of each block that is still known."""


class _Result(NamedTuple):
    edges: list[Row]
    targets: list[Row]
    used: dict[object, int]
    """The observations that fit, with their counts."""


def edges_from_observations(program: Program, observed: Observed, progress: Progress) -> tuple[Profile, int]:
    """Also returns the sum of the counts that fit. Samples are used only where there are no branches."""
    if observed.samples and not observed.branches:
        return edges_from_samples(program, observed.samples, observed.snapshots, progress)
    program.prepare_for_workers()
    by_part: dict[int, Observed] = {}

    def share_of(address: int) -> Observed:
        part = program.part_at(address)
        return by_part.setdefault(part.start if part else 0, Observed())

    entries: Counter[int] = Counter()
    for (source, target), count in observed.branches.items():
        share_of(source).branches[source, target] = count
        part, caller = program.part_starting_at(target), program.part_at(source)
        if part and caller is not part and program.is_function(part):
            entries[target] += count * (caller is None or program.is_function(caller))
    for address in (entries := entries if observed.entries is None else observed.entries):
        share_of(address)
    for (start, end), count in observed.runs.items():
        share_of(start).runs[start, end] = count
    for address, count in observed.resumed.items():
        share_of(address).resumed[address] = count
    for address, count in observed.blocks.items():
        share_of(address).blocks[address] = count
    parts = [part for part in program.parts if part.start in by_part and program.is_function(part)]
    results = map_in_parallel(
        partial(_count_function, program, by_part, entries, observed.entries is None),
        parts,
        "Reading the profile",
        progress,
    )
    used = {key: count for result in results for key, count in result.used.items()}
    used |= {key: count for key, count in observed.branches.items() if not program.part_at(key[0]) or not key[1]}
    resumed = ((RESUMED, address, count) for address, count in observed.resumed.items())
    edges = edges_of([*resumed, *(row for result in results for row in result.edges)])
    targets = edges_of([*observed.targets, *(row for result in results for row in result.targets)])
    fitting = sum(used.values()) + observed.resumed.total() + (observed.entries or Counter()).total()
    return Profile(program.file.code_id, edges, targets), fitting


def _count_function(
    program: Program,
    by_part: Mapping[int, Observed],
    entries: Mapping[int, int],
    entries_are_inferred: bool,
    part: Part,
) -> _Result:
    own = by_part[part.start]
    try:
        function = recover(program, part)
    except Declined:
        # An entry count makes the report name the function.
        return _Result([(CALLED, part.start, max(entries.get(part.start, 0), 1))], [], dict(own.branches.items()))
    observed = Observed(entries=None if entries_are_inferred else Counter())
    for share in (by_part[start] for start in (each.start for each in function.parts) if start in by_part):
        observed.branches += share.branches
        observed.runs += share.runs
        observed.resumed += share.resumed
        observed.blocks |= share.blocks
    counter = _FunctionCounts(function)
    entered = counter.from_branches(observed, entries.get(part.start, 0))
    if any(observed.blocks.values()):
        entered = counter.from_known_blocks(observed.blocks, entered)
    rows = [
        (block.site, successor.origin, count)
        for block in function.nodes
        for successor, count in block.edges()
        if count and not isinstance(successor, Table)
    ]
    return _Result([(CALLED, function.address, entered), *rows, *counter.resumed], counter.targets, counter.used)


class _FunctionCounts:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._blocks = sorted(function.blocks, key=lambda block: block.origin)
        self._starts = [block.origin for block in self._blocks]
        self.targets: list[Row] = []
        self.resumed: list[Row] = []
        self.used: dict[object, int] = {}

    def _position(self, address: int) -> int:
        return max(bisect_right(self._starts, address) - 1, 0)

    def _block_at(self, address: int) -> Block | None:
        block = self._blocks[self._position(address)]
        return block if block.origin <= address <= block.site else None

    def from_known_blocks(self, known: Mapping[int, int], entered: int) -> int:
        """Flow passes easily through the blocks that are new, which would otherwise all seem cold."""
        blocks, graph = self._function.graph()
        inferred, flow = infer_flow(
            graph,
            [block.instructions if block.origin in known else int(isinstance(block, Block)) for block in blocks],
            [known.get(block.origin, 0) * isinstance(block, Block) for block in blocks],
            {index for index, block in enumerate(blocks) if block.is_dead_end},
        )
        for index, block in enumerate(blocks):
            block.counts = [flow.pop((index, successor), 0) for successor in graph[index]]
        return entered or inferred

    def from_branches(self, observed: Observed, entered: int) -> int:
        """Branches may lack the edges that fall through: those get what is left of their block's count."""
        for (source, target), count in observed.branches.items():
            if self._add_edge(source, target, count):
                self.used[source, target] = count
            elif self._add_call(source, target, count):
                self.used[source, target] = count
                entered += count * (target == self._function.address and observed.entries is None)
        for (start, end), count in observed.runs.items():
            passed = self._blocks[self._position(start) : self._position(end) + 1]
            for block, following in pairwise(passed):
                if block.exit is Exit.BRANCH and block.successors[1] is following:
                    block.counts[1] += count
        inflow: Counter[Node] = Counter({self._function.entry: entered})
        for node in self._function.nodes:
            inflow[node] += observed.resumed[node.origin] * isinstance(node, Block)
            for successor, count in node.edges():
                inflow[successor] += count
        for block in self._function.blocks:
            if block.ends_in_jumps and not block.counts[-1] and not (block.exit is Exit.BRANCH and observed.runs):
                left = max(inflow[block], block.count) - sum(block.counts)
                block.counts[-1] = 0 if block.is_dead_end else max(left, 0)
                inflow[block.successors[-1]] += block.counts[-1]
        return entered

    def _add_edge(self, source: int, target: int, count: int) -> bool:
        block = self._block_at(source)
        if block is None or (
            source != block.site and any(piece.kind and piece.origin == source for piece in block.pieces)
        ):
            return False
        node = block.successors[0] if block.exit is Exit.DISPATCH else block
        for position, successor in enumerate(node.successors):
            if successor.origin <= target <= successor.site or _leads_through_padding(successor, target):
                node.counts[position] += count
                return True
        # BOLT records a jump from a cold part back into its function as one to the function's start.
        first_part = self._function.parts[0]
        if target == first_part.start and source not in first_part and block.jump_bytes and source == block.site:
            block.counts[0] += count
            return True
        return False

    def _add_call(self, source: int, target: int, count: int) -> bool:
        """Returns and falls within a block also fit, though they tell nothing new."""
        block = self._block_at(source)
        if block is None:
            return False
        piece = next((piece for piece in block.pieces if piece.kind and piece.origin == source), None)
        if piece and piece.kind in (Kind.INDIRECT_CALL, Kind.INDIRECT_JUMP):
            self.targets.append((source, target, count))
        elif piece and piece.kind == Kind.CALL:
            block.count = max(block.count, count)
        if piece and piece.kind == Kind.INDIRECT_JUMP and self._block_at(target):
            self.resumed.append((RESUMED, target, count))
        return piece is not None or source < target <= block.site


def _leads_through_padding(block: Node, target: int) -> bool:
    return block.falls_through and not block.instructions and block.successors[0].origin == target
