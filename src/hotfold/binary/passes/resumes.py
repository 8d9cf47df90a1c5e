"""Serve the callers that have inlined the start of this function: let them in wherever their copies end."""

from collections.abc import Mapping
from dataclasses import replace

from hotfold.binary.arch.kinds import CALLS, Kind
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.mir.cfg import Block, External, Function, Node
from hotfold.binary.mir.pieces import Piece, added
from hotfold.binary.mir.resumes import Inlining, Resume

_LEAST_LEFT = 1 / 64
"""Of a block's count, so that its branches keep their shares."""


def open_resumes(function: Function, inlinings: Mapping[int, Inlining]) -> None:
    """It must run first, while blocks are as they were."""
    if inlining := inlinings.get(function.address):
        calls = _isolate_calls(
            function, {address for each in inlining.resumes for address in (each.address, each.site)}
        )
        blocks = {block.origin: block for block in reversed(function.blocks)} | calls
        for block in function.blocks:
            _discount(block, max(1 - inlining.shares.get(block.origin, 0), _LEAST_LEFT))
        for resume, count in inlining.resumes.items():
            target = blocks.get(resume.address) or External(resume.address)
            if isinstance(target, Block):
                function.entries.late_calls[resume.address] = target
            function.entries.resumes[resume] = stub = _stub(function, resume, target, calls.get(resume.site), count)
            function.blocks.append(stub)


def _isolate_calls(function: Function, addresses: set[int]) -> dict[int, Block]:
    """A copy may end before or after a call, or before an indirect jump. Returns the calls, each a block of its own."""
    calls: dict[int, Block] = {}
    for block in function.blocks:  # It grows.
        for position, piece in enumerate(block.pieces):
            if piece.kind is Kind.INDIRECT_JUMP and piece.origin in addresses and position and not block.access:
                function.insert_after(block, block.split_before(position))
            elif piece.kind in CALLS and not addresses.isdisjoint((piece.origin, piece.origin + len(piece.data))):
                function.insert_after(block, block.split_before(position) if position else block.split_after(0))
                calls |= {} if position else {piece.origin: block}
                break
    return calls


def _discount(block: Block, left: float) -> None:
    block.count = round(block.count * left) or int(block.count > 0)
    block.counts = [round(each * left) or int(each > 0) for each in block.counts]


def _stub(function: Function, resume: Resume, target: Node, call: Block | None, count: int) -> Block:
    isa, snippets = function.target.isa, function.target.snippets
    place = Piece(resume.site or resume.address, b"", resume.state, function.entry.start.handler, stale=isa.REGISTERS)
    pieces = (
        added([snippets.copy(isa.STACK_POINTER, isa.STACK_POINTER, -resume.frame_bytes)], place)
        if resume.frame_bytes
        else []
    )
    place = replace(place, state=cfi.with_deeper_stack(resume.state, resume.frame_bytes))
    if resume.frame_pointer is not None:
        pieces += added(
            [snippets.copy(isa.FRAME_POINTER, isa.STACK_POINTER, resume.frame_pointer + resume.frame_bytes)], place
        )
    if resume.inner and call:
        pieces += added([function.call_to(resume.inner)], place, Kind.CALL)
        pieces[-1].state_in_call, place = call.end.state, call.end
    stub = target.lead_in(pieces, count, place)
    stub.is_resume = True
    return stub
