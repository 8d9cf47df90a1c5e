"""Pick a program's samples out of a `perf` recording, also where it ran as our output."""

import os
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import takewhile
from pathlib import Path

import numpy as np

from hotfold.binary.formats.address_map import MAP_SECTION, read_map
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.program import Program
from hotfold.binary.weights.inferred import Observed
from hotfold.profile.perf_data import MappedFile, Recording
from hotfold.support.errors import HotfoldError

_CHECKED_ADDRESSES = 100
_MOST_MISPLACED = 0.1  # In another build, about three samples in four fall inside an instruction.


def without_other_builds(recording: Recording, program: Program) -> Recording:
    """Leave out runs that perf names as `program`, but whose samples fall inside its instructions.

    perf reads a build ID only as it finishes, and nothing in the recording shows that a file was overwritten before.
    """
    file_that_ran, sections = cache(partial(_file_that_ran, program=program.file)), program.file.code_sections
    ranges = [*((part.start, part.end) for part in program.parts), *((each.address, each.end) for each in sections)]
    bounds = sorted({0, *(bound for ends in ranges for bound in ends), 1 << 64})

    @cache
    def instructions_between(start: int, end: int) -> set[int]:
        return {each.ip for each in takewhile(lambda each: each.ip < end, program.reader.following(start))}

    def is_misplaced(address: int) -> bool:
        position = bisect_right(bounds, address)
        return address not in instructions_between(bounds[position - 1], bounds[position])

    def is_other_build(path: str, mapped: MappedFile) -> bool:
        file = file_that_ran(path, mapped.build_id)
        if not file or file.code_id != program.file.code_id:
            return False
        hottest = mapped.samples.most_common(_CHECKED_ADDRESSES)
        misplaced = sum(count for offset, count in hottest if is_misplaced(_address(file, offset)))
        return misplaced > _MOST_MISPLACED * sum(count for _, count in hottest)

    return {path: [run for run in runs if not is_other_build(path, run)] for path, runs in recording.items()}


def observed_in(recording: Recording, program: ElfFile) -> Observed:
    observed = Observed()
    for path, mapped in _by_build(recording):
        file = _file_that_ran(path, mapped.build_id, program)
        if file and file.code_id == program.code_id:
            observed.samples.update({_address(file, offset): count for offset, count in mapped.samples.items()})
            observed.snapshots += [(_address(file, each.offset), each) for each in mapped.snapshots]
            for totals, added in ((observed.branches, mapped.branches), (observed.runs, mapped.runs)):
                for (one, other), count in added.items():
                    totals[_address(file, one), _address(file, other)] += count
        elif file and file.section(MAP_SECTION) and (address_map := read_map(file)).code_id == program.code_id:
            # Our branches are not the original's, so their ends count as samples.
            hits = Counter(mapped.samples)
            for ends, count in mapped.runs.items():
                hits.update(dict.fromkeys(ends, count))
            addresses = address_map.original(np.array([_address(file, offset) for offset in hits], np.int64))
            for address, count in zip(addresses.tolist(), hits.values(), strict=True):
                observed.samples[address] += count
    return observed


def _by_build(recording: Recording) -> Iterator[tuple[str, MappedFile]]:
    for path, runs in recording.items():
        builds: dict[bytes, MappedFile] = {}
        for run in runs:
            total = builds.setdefault(run.build_id, MappedFile(run.build_id))
            total.samples.update(run.samples)
            total.branches.update(run.branches)
            total.runs.update(run.runs)
            total.snapshots += run.snapshots
        yield from ((path, total) for total in builds.values())


def _file_that_ran(path: str, build_id: bytes, program: ElfFile) -> ElfFile | None:
    """The path may hold another file by now, or none. perf keeps copies under the build ID."""
    if build_id and is_same_id(build_id.hex(), program):
        return program
    cached = Path(os.path.expanduser("~/.debug/.build-id"), build_id[:1].hex(), build_id[1:].hex(), "elf")
    for candidate in (Path(path), cached):
        with suppress(HotfoldError):
            file = ElfFile.open(candidate)
            if not build_id or is_same_id(build_id.hex(), file):
                return file
    return program if not build_id and Path(path).name == Path(program.path).name else None


def is_same_id(digits: str, file: ElfFile) -> bool:
    """perf pads or cuts an ID to 20 bytes."""
    return digits[:40].ljust(40, "0") == file.build_id_bytes[:20].hex().ljust(40, "0")


def _address(file: ElfFile, offset: int) -> int:
    """0 outside the file's code."""
    sections = (section for section in file.code_sections if 0 <= offset - section.offset < section.size)
    return next((section.address + offset - section.offset for section in sections), 0)
