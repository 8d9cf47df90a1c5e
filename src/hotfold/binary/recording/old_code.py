"""The old code that still runs: from an entry or label without room for a jump, up to the next place that has one."""

from hotfold.binary.arch.kinds import ENDS_BLOCK, Kind
from hotfold.binary.mir.cfg import Block, Declined, Exit, Node
from hotfold.binary.recover import Recovered


def entry_patches(recovered: Recovered) -> list[int]:
    """The patches that a call of the old address comes to. Declines if a jump to a label may come there too."""
    function, listing = recovered.function, recovered.body.listing
    patches = function.entries.patches
    if not function.entries.has_labels:
        return list(patches)
    if (first := recovered.body.program.reader.first_of(function.address).ip) in patches:
        return [first]
    reached: list[Node] = [function.entry]
    for block in reached:
        reached += [each for each in block.successors if each not in reached and block.origin not in patches]
    blocks = [each for each in reached if isinstance(each, Block)]
    old = {index for block in blocks if block.origin not in patches for index in recovered.spans[block]}
    for block in blocks:
        start = recovered.spans[block].start
        sources = [*listing.arrivals.get(start, ()), *[start - 1] * listing.follows(start)]
        if not old.issuperset(sources) or (start in old and block.exit in (Exit.LEAVE, Exit.DISPATCH)):
            raise Declined("its entry has no room for a jump")
    return [block.origin for block in blocks if block.origin in patches]


def instructions_before(recovered: Recovered, patch: int) -> int:
    """How many have run since the label, where a straight run is the only way to this patch. Otherwise 0."""
    listing, patches = recovered.body.listing, recovered.function.entries.patches
    first = index = listing.index_at[patch]
    while listing.follows(first):
        if first in listing.arrivals or listing.addresses[first - 1] in patches:
            return 0
        first -= 1
    is_straight = not ENDS_BLOCK.intersection(listing.kinds[first:index])
    return sum(kind != Kind.NOP for kind in listing.kinds[first:index]) * is_straight
