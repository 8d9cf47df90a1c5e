"""Check that no flag is read wherever an indirect jump that was not followed may lead."""

from itertools import pairwise

import numpy as np

from hotfold.binary.arch.kinds import NO_FALL_THROUGH
from hotfold.binary.verify.dead import check_dead
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.files import Files


def check_flags_at_labels(files: Files, jumps: set[int]) -> None:
    """`jumps` are the old indirect jumps that the new code reaches with other flags."""
    for start, end in sorted(set(filter(None, map(files.old_frames.range_at, jumps)))):
        for label in sorted(_labels(files, start, end)):
            try:
                check_dead(files.old_code, label, files.isa.FLAGS)
            except Mismatch as mismatch:
                raise Mismatch(
                    f"the flags changed before an indirect jump, and are read after {label:#x}"
                ) from mismatch


def _labels(files: Files, start: int, end: int) -> set[int]:
    """The instructions that the function or a table points at, and those that nothing else leads to."""
    instructions = [
        each for each in files.isa.decode(files.old.read(start, end - start), start) if not files.isa.is_filler(each)
    ]
    unreached = {each.ip for before, each in pairwise(instructions) if files.isa.KIND[before.code] in NO_FALL_THROUGH}
    unreached = {address for address in unreached if not files.is_branch_target(address)}
    taken = {each.memory_displacement for each in instructions if each.is_ip_rel_memory_operand}
    slots, targets = files.stored_pointers(start + 1, end)
    if not files.old.is_position_independent:  # There a word on its own may be any number.
        targets = targets[np.isin(slots + 8, slots) | np.isin(slots - 8, slots)]
    return unreached | {each.ip for each in instructions}.intersection([*taken, *targets.tolist()])
