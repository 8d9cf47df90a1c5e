"""What a rewrite did, in plain numbers for the report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hotfold.binary.compiling import Compiled
from hotfold.binary.mir.printing import block_lines
from hotfold.binary.rewrite import Rewritten

LISTED_FUNCTIONS, DETAILED_FUNCTIONS, MAX_BLOCKS = 2000, 150, 1500
MAX_LINES = 300  # Of one function, before or after.
HEAT_CELLS = 4096


@dataclass(frozen=True)
class BlockRow:
    origin: int
    size: int
    count: int
    fragment: int
    is_new: bool = False
    inlined_from: str = ""
    code: Sequence[str] = ()


@dataclass(frozen=True)
class FunctionRow:
    name: str
    address: int
    executed: int
    entries: int
    size: int
    hot_size: int
    changes: dict[str, int]
    before: list[BlockRow]
    after: list[BlockRow]


@dataclass(frozen=True)
class PageData:
    executed: int
    functions: list[FunctionRow]
    """The busiest first."""
    cell_bytes: int
    heat_before: list[int]
    heat_after: list[int]
    """The executed instructions in each stretch of `cell_bytes` of the old code, and of the new."""


def page_data(rewritten: Rewritten) -> PageData:
    program = rewritten.compiler.callees.program
    moved = [function for function in rewritten.functions if function.unit]
    old = [(part.start, part.end - part.start) for function in moved if (part := program.part_at(function.address))]
    new = [
        (rewritten.linker.chunk_addresses(index)[0], len(each.unit.chunks[0].data))
        for index, each in enumerate(moved)
        if each.unit
    ]
    low, high = program.file.code_sections[0].address, program.file.code_sections[-1].end
    cell_bytes = max(-(-(high - low) // HEAT_CELLS), 16)
    weights = [function.executed for function in moved]
    busiest = sorted(zip(moved, old, new, strict=True), key=lambda row: -row[0].executed)[:LISTED_FUNCTIONS]
    rows = [
        _row(rewritten, function, was[1], now[1], rank < DETAILED_FUNCTIONS)
        for rank, (function, was, now) in enumerate(busiest)
    ]
    before, after = _heat(old, weights, low, cell_bytes), _heat(new, weights, new[0][0], cell_bytes)
    return PageData(
        sum(weights), rows, cell_bytes, before + [0] * (-(-(high - low) // cell_bytes) - len(before)), after
    )


def _heat(spans: list[tuple[int, int]], weights: list[int], start: int, cell_bytes: int) -> list[int]:
    """Each function's instructions, spread evenly over its span."""
    order = np.argsort([first for first, _ in spans])
    firsts, sizes = np.array(spans, np.int64)[order].T
    totals = np.array(weights, float)[order].cumsum()
    edges = np.column_stack([firsts, firsts + sizes]).ravel()
    reached = np.column_stack([np.append(0, totals[:-1]), totals]).ravel()
    cuts = np.arange(start, edges[-1] + cell_bytes, cell_bytes)
    return list(np.ceil(np.diff(np.interp(cuts, edges, reached))).astype(np.int64).tolist())


def _row(rewritten: Rewritten, compiled: Compiled, size: int, hot_size: int, with_blocks: bool) -> FunctionRow:
    assert compiled.unit
    changes = {name: count for name, count in compiled.unit.stats.items() if count and not name.startswith("taken")}
    before, after = _blocks(rewritten, compiled.address) if with_blocks else ([], [])
    entries = rewritten.compiler.callees.weights.entries.get(compiled.address, 0)
    return FunctionRow(
        compiled.unit.name, compiled.address, compiled.executed, entries, size, hot_size, changes, before, after
    )


def _blocks(rewritten: Rewritten, address: int) -> tuple[list[BlockRow], list[BlockRow]]:
    """Compiles the function again, since units keep no blocks."""
    compiler, program = rewritten.compiler, rewritten.compiler.callees.program
    part = program.part_at(address)
    assert part
    function = compiler.weighted(part)
    old_blocks = set(function.blocks)

    def rows() -> Iterator[BlockRow]:
        lines_left = MAX_LINES
        for block in function.blocks[:MAX_BLOCKS]:
            code = block_lines(function, block) if block.count and lines_left > 0 else []
            lines_left -= len(code)
            callee = program.part_at(block.origin) if block.end.inlined_at else None
            inlined_from, size = program.name_of(callee.start) if callee else "", block.size + block.jump_bytes
            yield BlockRow(
                block.origin, size, block.count, block.fragment.section, block not in old_blocks, inlined_from, code
            )

    before = list(rows())
    for _ in compiler.steps(function):
        pass
    return before, list(rows())
