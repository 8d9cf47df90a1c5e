"""Passes for tracers. With `--traceable`, a probe on a function's old entry fires as often as it did."""

from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from hotfold.binary.mir.cfg import Block, External, Function
from hotfold.binary.mir.pieces import single_instructions
from hotfold.binary.program import Program


def entry_patch(function: Function, program: Program) -> dict[int, Block]:
    """The only one that stays: uftrace will not hook a function that jumps into the middle of another."""
    first = program.reader.first_of(function.address).ip
    return {address: block for address, block in function.entries.patches.items() if block.origin == first}


def pass_old_entries(function: Function, program: Program) -> None:
    """A loop may start at the entry, and a function that is only jumped to may have been taken for a part of this."""
    parts = filter(None, (program.part_at(part.start) for part in function.parts))
    entries = {part.start: External(part.start) for part in parts if program.is_function(part)}
    for node in function.nodes:
        node.successors = [
            entries.get(each.origin, each) if isinstance(each, Block) else each for each in node.successors
        ]
    function.entries.patches = entry_patch(function, program)
    function.drop_unreachable()
    for address, block in function.entries.patches.items():
        if block.origin < address:  # The patch spares the no-operations that the block starts with.
            block.origin, block.pieces = address, [piece for piece in block.pieces if piece.origin >= address]


def hide_new_entry(function: Function) -> None:
    """Start the copy with an instruction that the old entry jumps past.

    Tools that go by debug data probe the copy too, and would count each call twice.
    """
    entry = function.entry
    if entry in function.entries.patches.values():
        place = replace(entry.start, origin=function.address)
        function.entry = entry.lead_in([place.standing_for(function.target.isa.nops(1))], 0, place)
        function.blocks.insert(function.blocks.index(entry), function.entry)


def guard_symbols(function: Function, is_traced: bool) -> None:
    """Keep uftrace from hooking a fragment in which it may not get to the fence: it stops at what it cannot decode."""
    isa = function.target.isa
    for fragment, group in groupby(function.blocks, attrgetter("fragment")):
        blocks = list(group)
        if isa.has_recent_instruction(b"".join([piece.data for block in blocks for piece in block.pieces])):
            # A traceable function's symbol starts where its patch leads.
            patched = [block for block in function.entries.patches.values() if is_traced and block.fragment == fragment]
            for block in patched or blocks[:1]:
                if is_marked := block.start.data.startswith(isa.LANDING_MARK) and bool(block.pieces):
                    block.pieces[:1] = single_instructions(block.pieces[0], isa)
                block.pieces.insert(is_marked, block.start.standing_for(isa.HOOK_GUARD))
