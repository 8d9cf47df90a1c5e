"""USDT probes: notes that name a `nop` for tracers and debuggers to stop at."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from hotfold.binary.formats.elf.reader import ElfFile

SECTION = ".note.stapsdt"
_OWNER, _TYPE = b"stapsdt", 3


class Probe(NamedTuple):
    address: int
    rest: bytes  # Of its description: the base, the semaphore, its names and its arguments.


def read_probes(file: ElfFile) -> list[Probe]:
    section = file.section(SECTION)
    notes = [note for note in file.notes(section) if (note.owner, note.type) == (_OWNER, _TYPE)] if section else []
    descriptions = (file.data[note.offset : note.offset + note.size] for note in notes)
    return [Probe(int.from_bytes(description[:8], "little"), description[8:]) for description in descriptions]


def encode_probes(probes: Iterable[Probe]) -> bytes:
    return b"".join(
        struct.pack("<III8sQ", len(_OWNER) + 1, 8 + len(rest), _TYPE, _OWNER, address) + rest + bytes(-len(rest) % 4)
        for address, rest in probes
    )
