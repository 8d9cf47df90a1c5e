"""Which way branches went, and where indirect calls did, just after the samples that came with registers."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from operator import itemgetter

from hotfold.binary.program import Program
from hotfold.profile.perf_data import Snapshot
from hotfold.support.parallel import map_in_parallel
from hotfold.support.progress import Progress

Outcomes = Counter[tuple[int, int]]
"""By source and target. Unlike the samples in two blocks, those of one source do not depend on what each way costs."""

_CHUNK = 4096
_POINTER_BYTES = 8


def outcomes_of(program: Program, snapshots: Sequence[tuple[int, Snapshot]], progress: Progress) -> Outcomes:
    by_address = sorted(snapshots, key=itemgetter(0))  # So that each worker prepares little code.
    chunks = [by_address[start : start + _CHUNK] for start in range(0, len(by_address), _CHUNK)]
    outcomes = Outcomes()
    for found in map_in_parallel(partial(_replayed, program), chunks, "Reading the registers", progress, batch=1):
        outcomes.update(found)
    return outcomes


def _replayed(program: Program, snapshots: Sequence[tuple[int, Snapshot]]) -> Outcomes:
    content, end = cache(partial(_content, program)), program.file.image_end

    def memory(address: int, size: int, bias: int) -> int | None:
        value, is_pointer = content(address, size) if 0 < address < end else (None, False)
        return value and value + bias * is_pointer

    replay, outcomes = program.target.replay(program.reader, memory), Outcomes()
    for address, snapshot in snapshots:
        for transfer in replay.transfers(address, snapshot.address - address, snapshot.registers()):
            outcomes[transfer] += snapshot.weight
    return outcomes


def _content(program: Program, address: int, size: int) -> tuple[int | None, bool]:
    """Also whether it is an address in the file. A pointer to a function is taken to keep its first value."""
    file, relocations = program.file, program.relocations
    is_constant = file.is_constant(address, size)
    if size == _POINTER_BYTES and (pointer := relocations.pointer_at(address)):
        return pointer if is_constant or program.part_starting_at(pointer) else None, True
    is_known = is_constant and not relocations.touches(address, address + size)
    return int.from_bytes(file.read(address, size), "little") if is_known else None, False
