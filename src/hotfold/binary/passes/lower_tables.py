"""Send jumps through tables to the copies of their targets.

Each table gets a copy. The load that reads it keeps its base register and gets a new displacement, so the old table and
every label keep their values. Two things could tell: an index outside the table, for which a test takes the old jump;
and the register that carried the entry, which a stub sets to its old value wherever the target might read it.

Where one case takes most of the jumps, a comparison goes there directly.
"""

from hotfold.binary.analysis.liveness import Liveness, OtherCode
from hotfold.binary.arch.fixups import Snippet
from hotfold.binary.arch.operations import NO_REGISTER
from hotfold.binary.mir.cfg import Block, Exit, External, Function, Node, Table, TableAccess
from hotfold.binary.mir.pieces import Piece, added

_DOMINANT_SHARE = 0.7


def lower_tables(function: Function, other: OtherCode, is_fixed: bool, hot: int | None = None) -> None:
    """A table that was used at least `hot` times may get a comparison for its dominant case."""
    sites: dict[Node, list[Block]] = {table: [] for table in function.tables}
    for block in function.blocks if sites else ():
        if block.access:
            sites[block.successors[0]].append(block)
    # All are planned first: liveness must not be asked of a graph that is half changed.
    lowerings = {table: _Lowering(function, table, sites[table], other, is_fixed) for table in function.tables}
    following: dict[Block, list[Block]] = {}
    for number, (table, lowering) in enumerate(lowerings.items()):
        table.number, table.new_anchor = number, lowering.new_anchor
        may_test = hot is not None and len(sites[table]) == 1 and table.count >= hot
        following |= {site: lowering.rewrite(site, may_test) for site in sites[table]}
        function.blocks += lowering.add_stubs()
        function.unreliable_registers |= lowering.borrowed
    if following:
        function.blocks = [each for block in function.blocks for each in (block, *following.get(block, ()))]


class _Lowering:
    def __init__(self, function: Function, table: Table, sites: list[Block], other: OtherCode, is_fixed: bool) -> None:
        self._function, self._table, self._access = function, table, table.access
        self._isa, self._snippets = function.target.isa, function.target.snippets
        # Whole addresses would need relocating, so there the copy holds distances: from the address that each site has
        # in its base register, or else from the first old entry, which takes a load.
        self._is_converted = table.anchor is None and not is_fixed
        self._adds_base = all(
            each.base not in (NO_REGISTER, each.selector, each.loaded) and each.base_value == table.access.base_value
            for site in sites
            if (each := site.access)
        )
        origin = table.access.base_value if self._adds_base else table.targets[0]
        self.new_anchor = origin if self._is_converted else table.anchor
        self.borrowed = 1 << self._access.selector if self._is_converted and self._access.loaded == NO_REGISTER else 0
        """The register that carries the entry, where the old jump needed none."""
        changed = self.borrowed
        for register in {self._access.loaded, self._access.destination} - {NO_REGISTER}:
            changed |= 1 << register
        self._live = list(map(Liveness(function, other, changed).live, table.successors))

    def rewrite(self, site: Block, may_test: bool) -> list[Block]:
        """Returns the blocks that now follow the site."""
        assert site.access
        access, new_blocks = site.access, []
        position = next(
            position for position, piece in enumerate(site.pieces) if piece.origin == access.load and not piece.is_added
        )
        load, *rest = site.pieces[position:]
        self._function.dispatching |= {load.origin, site.end.origin}
        adds_apart = self._table.anchor is not None and not self._table.is_added_as_read
        is_bare = sum(piece.instructions for piece in rest) <= 1 + adds_apart
        if may_test and is_bare and (index := self._dominant_index()) is not None:
            case = self._direct_case(index, load)
            site = _test(site, position, self._snippets.compare(access.selector, index), self._isa.EQUAL, case)
            new_blocks, position = [case, site], 0
        self._function.stats["cases_promoted"] += bool(new_blocks)
        if not access.is_bounded:
            fallback = Block(load.origin, [], [], 0, [load, *rest], site.end, Exit.LEAVE)
            site = _test(
                site,
                position,
                self._snippets.compare(access.selector, len(self._table.entries)),
                self._isa.NOT_BELOW,
                fallback,
            )
            new_blocks, position = [*new_blocks, site, fallback], 0
        site.pieces[position : position + 1] = self._new_load(access, load)
        return new_blocks

    def add_stubs(self) -> list[Block]:
        table = self._table
        cases: dict[tuple[int, tuple[Snippet, ...]], int] = {}
        for index, position in enumerate(table.entries):
            if position >= 0:
                is_unchanged = isinstance(table.successors[position], External)
                restores = self._restores(index, bool(self.borrowed), not is_unchanged)
                table.entries[index] = cases.setdefault((position, tuple(restores)), len(cases))
        successors, counts, stubs = [], [], []
        shares = [0] * len(table.successors)
        for position, _ in cases:
            shares[position] += 1
        for position, code in cases:
            target, count = table.successors[position], -(-table.counts[position] // shares[position])
            if code:
                target = target.lead_in(added(code, table.end), count, table.end)
                stubs.append(target)
            successors.append(target)
            counts.append(count)
        table.successors, table.counts = successors, counts
        return stubs

    def _new_load(self, access: TableAccess, load: Piece) -> list[Piece]:
        table = self._table
        if table.is_added_as_read:
            add = self._snippets.table_add(
                access.destination, access.base, access.selector, table.number, access.base_value
            )
            return added([add], load)
        register, width = access.selector if self.borrowed else access.loaded, table.new_width
        code = [
            self._snippets.table_load(register, access.base, access.selector, width, table.number, access.base_value)
        ]
        if self._is_converted and self._adds_base:
            code.append(self._snippets.add(register, access.base))
        elif self._is_converted:
            code.append(self._snippets.add_word(register, table.origin))
        if access.loaded == NO_REGISTER:
            code[-1:] = [code[-1], self._snippets.jump_to(register)] if self._is_converted else code[-1:]
            code[-1] = self._snippets.tracked_like(load.data, code[-1])
        return added(code, load, load.kind)

    def _restores(self, index: int, lost_index: bool, lost_entry: bool) -> list[Snippet]:
        """What sets the registers that the target may read to the values that the old jump gave them."""
        access, target, anchor = self._access, self._table.targets[index], self._table.anchor
        assert target is not None
        values = {access.selector: self._snippets.load_number(access.selector, index)} if lost_index else {}
        if lost_entry and access.destination != NO_REGISTER:
            if anchor is not None and access.loaded not in (NO_REGISTER, access.destination):
                values[access.loaded] = self._snippets.load_number(access.loaded, target - anchor)
            values[access.destination] = self._snippets.load_address(access.destination, target)
        return [code for register, code in values.items() if self._live[self._table.entries[index]] >> register & 1]

    def _dominant_index(self) -> int | None:
        table, entries = self._table, self._table.entries
        position = table.counts.index(max(table.counts))
        is_dominant = table.counts[position] >= _DOMINANT_SHARE * table.count and isinstance(
            table.successors[position], Block
        )
        return entries.index(position) if is_dominant and entries.count(position) == 1 else None

    def _direct_case(self, index: int, load: Piece) -> Block:
        table, position = self._table, self._table.entries[index]
        count, table.counts[position] = table.counts[position], 0
        table.count -= count
        return table.successors[position].lead_in(added(self._restores(index, False, True), load), count, load)


def _test(site: Block, position: int, compare: Snippet, condition: int, taken: Block) -> Block:
    """Branch to `taken` before the piece at `position`. Returns the block with the rest."""
    rest = site.split_before(position)
    site.pieces += added([compare], rest.pieces[0])
    rest.count = max(site.count - taken.count, 0)
    rest.counts = [rest.count]
    site.branch(condition, taken, taken.count, rest, rest.count)
    return rest
