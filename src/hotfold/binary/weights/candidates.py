"""Which functions are worth compiling."""

import numpy as np

from hotfold.binary.program import Part, Program
from hotfold.binary.program.selection import Selection
from hotfold.profile.counts import Profile

_SMALL_BYTES = 4 << 20  # Where less code ran, all of it is moved.
_LEAST_COUNTS_PER_BYTE = 1
_NEGLIGIBLE_SHARE = 1e-4
_INSTRUCTIONS_PER_EDGE = 5


def worth_a_look(program: Program, profile: Profile, selection: Selection) -> list[Part]:
    """What ran, and what had no counters: that may have run too, and the report should say why it stays."""
    ran = set(program.parts_holding(np.append(profile.addresses(), profile.targets["target"])).tolist())
    if profile.shapes:
        counted = {shape.address for shape in profile.shapes}
        ran.update(part.start for part in program.parts if part.start not in counted and selection.may_run(part.start))
    return [part for part in program.parts if part.start in ran and program.is_function(part)]


def barely_ran(program: Program, profile: Profile) -> dict[int, int]:
    """The functions of a large program that would add the most bytes for the least gain, with about how many
    instructions each ran. Together they have a negligible share of the counts."""
    starts, owners = np.unique(program.parts_holding(profile.edges["target"].astype(np.int64)), return_inverse=True)
    counts, parts = (
        np.bincount(owners, profile.edges["count"].astype(float)),
        list(map(program.part_at, starts.tolist())),
    )
    sizes = np.array([part.end - part.start if part else 1 for part in parts])
    if sizes.sum() <= _SMALL_BYTES:
        return {}
    order = np.argsort(counts / sizes, kind="stable")
    is_negligible = counts[order].cumsum() <= _NEGLIGIBLE_SHARE * counts.sum()
    return {
        part.start: _INSTRUCTIONS_PER_EDGE * int(counts[index])
        for index in sorted(order[is_negligible & (counts < _LEAST_COUNTS_PER_BYTE * sizes)[order]].tolist())
        if (part := parts[index]) and program.is_function(part)
    }
