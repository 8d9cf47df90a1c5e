"""Send jumps through tables to the copies of their targets.

Each table gets a copy. The load that reads it keeps its base register and gets a new displacement, so the old table and
every label keep their values. Two things could tell: an index outside the table, for which a test takes the old way;
and the register that carried the entry, which a stub sets to its old value wherever the target might read it.

Where one case takes most of the jumps, a comparison goes there directly.
"""

from functools import cache

from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86 import snippets
from hotfold.binary.arch.x86.snippets import Snippet
from hotfold.binary.mir import cfg
from hotfold.binary.mir.cfg import Block, Function, Piece
from hotfold.binary.mir.pieces import added, end_of
from hotfold.binary.program import Program

_DOMINANT_SHARE = 0.7


def lower_dispatch(function: Function, program: Program, hot_count: int | None = None) -> None:
    """A table that was used at least `hot_count` times may get a comparison for its dominant case."""
    if not function.tables:
        return
    predecessors = function.predecessors()
    following: dict[Block, list[Block]] = {}
    for number, table in enumerate(function.tables):
        lowering = _Lowering(program, table, number)
        sites = predecessors[table]
        for site in sites:
            assert site.jump and table.table
            claim = site.jump.load, site.jump.base_value, table.table.anchor or 0, len(table.table.entries)
            function.table_jumps.append(claim)
            may_test = hot_count is not None and len(sites) == 1 and table.count >= hot_count
            following[site] = lowering.rewrite(site, may_test)
            function.stats["cases_promoted"] += lowering.has_tested
        function.blocks += lowering.add_stubs()
        function.unreliable_registers |= lowering.borrowed
    function.blocks = [each for block in function.blocks for each in (block, *following.get(block, ()))]


class _Lowering:
    def __init__(self, program: Program, block: Block, number: int) -> None:
        assert block.table and block.jump
        self._program, self._block, self._table, self._jump = program, block, block.table, block.jump
        self._table.number = number
        # Whole addresses would need relocating, so there the copy holds distances from the first old entry.
        self._is_converted = self._table.anchor is None and program.file.is_position_independent
        self._table.new_anchor = self._table.targets[0] if self._is_converted else self._table.anchor
        self.has_tested = False
        self._is_live = cache(program.is_live)
        self.borrowed = 1 << self._jump.selector if self._is_converted and self._jump.loaded < 0 else 0
        """The register that carries the entry, where the old jump needed none."""

    def rewrite(self, site: Block, may_test: bool) -> list[Block]:
        """Returns the blocks that now follow the site."""
        assert site.jump
        jump, new_blocks = site.jump, []
        position = next(
            position for position, piece in enumerate(site.pieces) if piece.origin == jump.load and not piece.is_added
        )
        load, *rest = site.pieces[position:]
        is_bare = sum(piece.instructions for piece in rest) <= 1 + (self._table.anchor is not None)
        if may_test and is_bare and (index := self._dominant_index()) is not None:
            case = self._direct_way(index, load)
            site = _test(site, position, snippets.compare(jump.selector, index), x86.EQUAL, case)
            new_blocks, position, self.has_tested = [case, site], 0, True
        if not jump.is_bounded:
            old_way = Block(load.origin, cfg.END, site.state, site.handler, [load, *rest], site=site.site)
            site = _test(
                site, position, snippets.compare(jump.selector, len(self._table.entries)), x86.NOT_BELOW, old_way
            )
            new_blocks, position = [*new_blocks, site, old_way], 0
        site.pieces[position : position + 1] = self._new_load(jump, load)
        return new_blocks

    def add_stubs(self) -> list[Block]:
        block, table = self._block, self._table
        ways: dict[tuple[int, tuple[Snippet, ...]], int] = {}
        for index, position in enumerate(table.entries):
            if position >= 0:
                is_unchanged = block.successors[position].exit == cfg.OUTSIDE
                restores = self._restores(index, bool(self.borrowed), not is_unchanged)
                table.entries[index] = ways.setdefault((position, tuple(restores)), len(ways))
        successors, counts, stubs = [], [], []
        shares = [0] * len(block.successors)
        for position, _ in ways:
            shares[position] += 1
        for position, restores in ways:  # type: ignore[assignment]
            target, count = block.successors[position], -(-block.counts[position] // shares[position])
            if restores:
                target = target.lead_in(added(restores, end_of(block)), count, end_of(block))
                stubs.append(target)
            successors.append(target)
            counts.append(count)
        block.successors, block.counts = successors, counts
        return stubs

    def _new_load(self, jump: cfg.TableJump, load: Piece) -> list[Piece]:
        table = self._table
        register = jump.selector if self.borrowed else jump.loaded
        width = 8 if table.new_anchor is None else 4
        code = [snippets.table_load(register, jump.base, jump.selector, width, table.number, jump.base_value)]
        if self._is_converted:
            code.append(snippets.add_word(register, table.address))
        if jump.loaded < 0:
            code[-1:] = [code[-1], snippets.jump_to(register)] if self._is_converted else code[-1:]
            code[-1] = snippets.tracked_like(load.data, code[-1])
        return added(code, load, load.kind)

    def _restores(self, index: int, lost_index: bool, lost_entry: bool) -> list[Snippet]:
        """What sets the registers that the target may read to the values that the old way gave them."""
        jump, target, anchor = self._jump, self._table.targets[index], self._table.anchor
        assert target is not None
        values = {jump.selector: snippets.load_number(jump.selector, index)} if lost_index else {}
        if lost_entry and jump.loaded >= 0:
            if anchor is not None and jump.loaded != jump.destination:
                values[jump.loaded] = snippets.load_number(jump.loaded, target - anchor)
            values[jump.destination] = snippets.load_address(jump.destination, target)
        return [code for register, code in values.items() if self._is_live(target, 1 << register)]

    def _dominant_index(self) -> int | None:
        block, entries = self._block, self._table.entries
        position = block.counts.index(max(block.counts))
        is_dominant = block.counts[position] >= _DOMINANT_SHARE * block.count and block.successors[position].is_code
        return entries.index(position) if is_dominant and entries.count(position) == 1 else None

    def _direct_way(self, index: int, load: Piece) -> Block:
        block, position = self._block, self._table.entries[index]
        count, block.counts[position] = block.counts[position], 0
        block.count -= count
        return block.successors[position].lead_in(added(self._restores(index, False, True), load), count, load)


def _test(site: Block, position: int, compare: Snippet, condition: int, taken: Block) -> Block:
    """Branch to `taken` before the piece at `position`. Returns the block with the rest."""
    rest = site.split_before(position)
    site.pieces += added([compare], rest.pieces[0])
    rest.count = max(site.count - taken.count, 0)
    rest.counts = [rest.count]
    site.branch(condition, taken, taken.count, rest, rest.count)
    return rest
