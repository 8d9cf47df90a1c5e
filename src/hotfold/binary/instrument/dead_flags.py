"""A quick pass over a function's old code that spares most searches for whether a counter may change the flags."""

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.operations import FlagUse
from hotfold.binary.recover import Recovered


def blocks_with_dead_flags(recovered: Recovered) -> set[int]:
    """The starts of those at which the flags are plainly dead."""
    body, dead = recovered.body, set[int]()
    program, listing = body.program, body.listing
    callees = {listing.instructions[index].near_branch_target for index in listing.special}
    has_jump = Kind.INDIRECT_JUMP in listing.kinds
    if not all(program.observers.flags.are_conventional_in(part, callees, has_jump) for part in body.parts):
        return dead
    uses, ignoring = bytes(map(program.isa.FLAG_USE.__getitem__, listing.codes)), bytes([FlagUse.IGNORES])
    for block in reversed(recovered.function.blocks):
        span = recovered.spans[block]
        telling = uses[span.start : span.stop].lstrip(ignoring)
        if telling[0] == FlagUse.ENDS if telling else all(each.origin in dead for each in block.successors):
            dead.add(block.origin)
    return dead
