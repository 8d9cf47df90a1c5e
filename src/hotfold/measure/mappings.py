"""Which file's code lies at an address of a process."""

import os
from collections.abc import Iterable
from typing import NamedTuple

DELETED = " (deleted)"


class Mapping(NamedTuple):
    start: int
    end: int
    file_offset: int
    name: str
    """As the kernel gives it: a path, a word in brackets, or nothing."""
    is_executable: bool = True


def mapping_at(mappings: Iterable[Mapping], address: int) -> Mapping | None:
    for mapping in mappings:
        if mapping.start <= address < mapping.end:
            return mapping
    return None


def read_mappings(thread: int, only_code: bool = True) -> list[Mapping]:
    with open(f"/proc/{thread}/maps", "rb", buffering=0) as file:
        lines = file.read().split(b"\n")[:-1]
    found = []
    for line in lines:
        span, rights, offset, _, _, *name = line.split(None, 5)
        if (is_executable := b"x" in rights) or not only_code:
            start, end = span.split(b"-")
            path = os.fsdecode(name[0].replace(b"\\012", b"\n")) if name else ""
            found.append(Mapping(int(start, 16), int(end, 16), int(offset, 16), path, is_executable))
    return found
