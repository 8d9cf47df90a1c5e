"""Connect the blocks of a rewritten region, and let them take over from the function's own."""

from collections.abc import Hashable
from dataclasses import replace

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.mir.cfg import Block, Exit, External, Function, Node
from hotfold.binary.mir.pieces import added
from hotfold.binary.mir.resumes import Inlining, Resume
from hotfold.binary.passes.regions.graph import Copy, Departure
from hotfold.binary.passes.regions.rewriting import Edge, Rewriter

_NEGLIGIBLE = 0.01


def install(function: Function, rewriter: Rewriter) -> None:
    blocks, stubs = rewriter.blocks, dict[Hashable, Block]()
    for copy in blocks:
        _take_counts(function, copy)
    for edge in rewriter.edges:
        successor, block = edge.source.edges()[edge.position][0], blocks[edge.source]
        count = round(edge.count) or int(edge.count > 0)
        target = blocks[successor] if isinstance(successor, Copy) else _target(function, edge, successor, stubs)
        if edge.machine.pieces and block.exit is Exit.GOTO:
            block.pieces, block.end = [*block.pieces, *edge.machine.pieces], edge.machine.place()
        elif pieces := edge.machine.pieces:
            key = target, *((each.data, each.fixup, each.state, each.handler, each.inlined_at) for each in pieces)
            target = stubs.setdefault(key, target.lead_in(pieces, 0, edge.machine.place()))
            target.counts[0] = target.count = target.count + count
        block.count = max(block.count, count)
        block.successors.append(target)
        block.counts.append(count)
    _hand_on_claims(list(blocks.values()))
    position = function.blocks.index(next(iter(blocks)).block) + 1
    function.blocks[position:position] = [*blocks.values(), *stubs.values()]
    for copy, block in blocks.items():
        if copy.is_entry and copy.activation.path:
            function.redirect_callers(copy.block, block)
        elif copy.is_entry:
            _turn_into_jump(copy.block, block)


def _hand_on_claims(blocks: list[Block]) -> None:
    """A block without code has no address of its own. Its state is that in which its successor starts."""
    own = set(blocks)
    for block in blocks:
        if block.exit is Exit.GOTO and not block.pieces:
            following, claim, block.claim = block.successors[0], block.claim, None
            if isinstance(following, Block) and following in own:
                following.claim = following.claim or claim


def _take_counts(function: Function, copy: Copy) -> None:
    block, activation = copy.block, copy.activation
    share = 0 if copy.is_entry else copy.count / max(block.count, 1)
    if activation.caller:
        function.inlined.setdefault(activation.function.address, Inlining()).add(Inlining(shares={block.origin: share}))
    elif share:
        left = max(1 - share, 0) if activation.path and 1 - share > _NEGLIGIBLE else 0
        block.count, block.counts = round(block.count * left), [round(each * left) for each in block.counts]


def _turn_into_jump(block: Block, entry: Block) -> None:
    """In place, so that whatever led to the block leads into the region."""
    block.end, block.pieces, block.jump_bytes, block.count = block.start.standing_for(b""), [], 0, entry.count
    block.go_to(entry, entry.count)


def _target(function: Function, edge: Edge, departure: Departure, stubs: dict[Hashable, Block]) -> Node:
    count, resume, target = round(edge.count), edge.resume, departure.target
    if resume is None:
        if isinstance(target, Block) and target.exit is Exit.LEAVE and target not in function.blocks:
            target = stubs.setdefault(edge, target)
            target.count = count
        return target
    site = edge.source.end_place.frames()[1].activation.site
    assert site
    place = replace(site.end, state=edge.machine.place().state, stale=function.target.isa.REGISTERS)
    if (key := (site, resume, place.state)) not in stubs:
        is_tail_call = isinstance(target, External) and resume[2:] == (0, resume.state, None, None, 0)
        call = function.target.snippets.call(resume.address) if is_tail_call else function.call_to(resume)
        (piece,) = added([call], place, Kind.CALL)
        piece.state_in_call = site.end.state
        stubs[key] = site.successors[0].lead_in([piece], 0, site.end)
    stubs[key].counts[0] = stubs[key].count = stubs[key].count + count
    _request(function, resume if resume in function.resumed else None, count)
    return stubs[key]


def _request(function: Function, resume: Resume | None, count: int) -> None:
    while resume:
        function.inlined.setdefault(resume.function, Inlining()).resumes[resume] += count
        resume = resume.inner
