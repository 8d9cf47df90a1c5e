"""Pick a program's samples out of a `perf` recording, also where it ran as our output."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from hotfold.binary.address_map import MAP_SECTION, read_map
from hotfold.binary.elf.reader import ElfFile
from hotfold.binary.fit.edges import Observed
from hotfold.errors import HotfoldError
from hotfold.profile.perf_data import MappedFile


def observed_in(recording: dict[str, MappedFile], program: ElfFile) -> Observed:
    observed = Observed()
    for path, mapped in recording.items():
        file = _file_that_ran(path, mapped.build_id, program)
        if file and file.code_id == program.code_id:
            observed.samples.update({_address(file, offset): count for offset, count in mapped.samples.items()})
            for ours, theirs in ((observed.branches, mapped.branches), (observed.runs, mapped.runs)):
                for (one, other), count in theirs.items():
                    ours[_address(file, one), _address(file, other)] += count
        elif file and file.section(MAP_SECTION) and (address_map := read_map(file)).code_id == program.code_id:
            # Our branches are not the original's, so their ends count as samples.
            hits = Counter(mapped.samples)
            for ends, count in mapped.runs.items():
                hits.update(dict.fromkeys(ends, count))
            addresses = address_map.original(np.array([_address(file, offset) for offset in hits], np.int64))
            for address, count in zip(addresses.tolist(), hits.values(), strict=True):
                observed.samples[address] += count
    return observed


def _file_that_ran(path: str, build_id: bytes, program: ElfFile) -> ElfFile | None:
    """The path may hold another file by now, or none. perf keeps copies under the build ID."""
    if build_id and _is_same_id(build_id, program):
        return program
    cached = Path(os.path.expanduser("~/.debug/.build-id"), build_id[:1].hex(), build_id[1:].hex(), "elf")
    for candidate in (Path(path), cached):
        with suppress(HotfoldError):
            file = ElfFile.open(candidate)
            if not build_id or _is_same_id(build_id, file):
                return file
    return program if not build_id and Path(path).name == Path(program.path).name else None


def _is_same_id(recorded: bytes, file: ElfFile) -> bool:
    """perf pads or cuts an ID to 20 bytes."""
    return recorded.ljust(20, b"\0") == file.build_id_bytes[:20].ljust(20, b"\0")


def _address(file: ElfFile, offset: int) -> int:
    """0 outside the file's code."""
    sections = (section for section in file.code_sections if 0 <= offset - section.offset < section.size)
    return next((section.address + offset - section.offset for section in sections), 0)
