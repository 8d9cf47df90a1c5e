"""Check that nothing in the old image depends on the bytes under a patch."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from hotfold.binary.arch.kinds import NO_FALL_THROUGH
from hotfold.binary.formats.elf.symbols import symbol_addresses
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.files import Addresses, Files
from hotfold.support.parallel import map_in_parallel
from hotfold.support.progress import Progress

_RANGES_PER_ITEM = 8
_MAX_TABLE_JUMP_BYTES = 128


class NamedAddresses(NamedTuple):
    """What the old instructions name: sorted, with repeats."""

    branches: Addresses
    addressed: Addresses
    read: Addresses
    taken: Addresses


def sweep(files: Files, progress: Progress) -> NamedAddresses:
    """Decode all old code, starting afresh wherever an unwind entry starts or ends."""
    file = files.old
    edges = [edge for frame in files.old_frames.eh_frame.frames for edge in frame[:2]]
    cuts = sorted({*edges, *(edge for section in file.code_sections for edge in (section.address, section.end))})
    ranges = [(start, end) for start, end in pairwise(cuts) if files.old_code.is_code(start)]
    items = [ranges[start : start + _RANGES_PER_ITEM] for start in range(0, len(ranges), _RANGES_PER_ITEM)]
    found = map_in_parallel(partial(_references_in, files), items, "Reading the original", progress)
    return NamedAddresses(*(np.sort(np.concatenate(column)) for column in zip(*found, strict=True)))


def _references_in(files: Files, ranges: list[tuple[int, int]]) -> tuple[Addresses, ...]:
    isa, file = files.isa, files.old
    instructions = [each for start, end in ranges for each in isa.decode(file.read(start, end - start), start)]
    relative = list(filter(attrgetter("is_ip_rel_memory_operand"), instructions))
    return tuple(
        np.fromiter(addresses, np.uint64).astype(np.int64)
        for addresses in (
            set(map(attrgetter("near_branch_target"), instructions)),
            (each.memory_displacement for each in relative),
            (each.memory_displacement for each in relative if not isa.takes_address(each)),
            (each.memory_displacement for each in relative if isa.takes_address(each)),
        )
    )


def check_patches(files: Files, patches: dict[int, int], references: NamedAddresses) -> Iterator[tuple[int, str]]:
    starts, ends = np.array(sorted(patches.items()), np.int64).reshape(-1, 2).T
    users = {
        "a branch target": (references.branches, 1),
        "an address that code takes": (references.addressed, 1),
        "data that code reads": (references.read, 0),
        "an address that data holds": (files.old_relocations.code_pointers, 1),
        "a symbol": (symbol_addresses(files.old), 1),
    }
    for what, (addresses, skip) in users.items():
        for start in starts[addresses.searchsorted(starts + skip) != addresses.searchsorted(ends)].tolist():
            yield start, f"the patch at {start:#x} covers {what}"
    for start in patches:
        if files.old_code.has_landing_mark(start):
            yield start, f"the patch at {start:#x} covers a landing mark"


def check_computed_jump(files: Files, function: int, jump: int, entries: list[int]) -> None:
    """A jump to a sum may reach any instruction that has its frame. A table that the walk followed is no such jump."""
    is_table = any((function, load) in files.tables for load in range(jump - _MAX_TABLE_JUMP_BYTES, jump))
    if is_table or not files.target.proof_steps.jumps_to_sum(files.old_code, jump):
        return
    state, frame = files.old_frames.at(jump).state, files.old_frames.at
    for start in entries:
        covered = files.old_code.at(start)
        while (
            covered.len
            and covered.next_ip in files.inside_patches
            and files.isa.KIND[covered.code] not in NO_FALL_THROUGH
        ):
            if frame(covered.next_ip).state is state:
                raise Mismatch(f"the jump at {jump:#x} may lead into the patch at {start:#x}")
            covered = files.old_code.at(covered.next_ip)
