"""The layout of a recording, version 1: the call paths of programs as shipped. `call_paths.s` explains and keeps it."""

import json
import struct
import zlib
from typing import NamedTuple

MAGIC = b"HFPATH\r\n"
VERSION = 1
CHUNK_BYTES = 1 << 16
DEFAULT_LIMIT_BYTES, LARGEST_LIMIT_BYTES = 1 << 30, 3 << 30
SPARE_BYTES = 256 << 20
"""Beyond the limit, for the first chunks of lanes and for the nodes under `OVERFLOW`."""
_MAX_NAMES_BYTES = 1 << 28

HEADER = struct.Struct("<8sII8sIIIIII")


class Header(NamedTuple):
    magic: bytes
    version: int
    names_bytes: int
    run: bytes
    """Random. A copy counts only into the file that was made for it."""
    start: int
    """Of the first chunk. Like the next four, an offset in the file."""
    end: int
    limit: int
    capacity: int
    lanes: int
    lost_threads: int


HEADER_FIELDS = {"RUN": 16, "END": 28, "LIMIT": 32, "CAPACITY": 36, "LANES": 40, "LOST_THREADS": 44}
NODE_BYTES = 32
NODE_FIELDS = {"PARENT": 0, "FUNCTION": 4, "CHAIN": 8, "FOLD": 12, "CALLS": 16, "INSTRUCTIONS": 24}
ROOT, OVERFLOW = 0, NODE_BYTES
"""The two nodes with which a lane starts."""
CHUNK_FIELDS = {"LANE": 64, "FIRST_NODE": 256, "BUCKETS": 0xC000}
LANE_FIELDS = {"CURRENT": 68, "COUNT": 72, "FREE": 112}
THROUGH_UNCOUNTED = 1
"""The low bit of a node's function. The rest is its address, plus its file's base."""


class RecordedFile(NamedTuple):
    path: str
    base: int
    addresses: list[int]
    """Of its counted functions, rising."""
    symbols: list[str]
    """Empty where a function has none."""
    fingerprints: list[int]
    """Hashes of their opcodes, by which another build's nameless functions are matched."""


def empty_recording(files: list[RecordedFile], run: bytes, limit_bytes: int) -> tuple[bytes, int]:
    """The start of the file, and its size."""
    names = zlib.compress(json.dumps(files, separators=(",", ":")).encode())
    start = (HEADER.size + len(names)) // CHUNK_BYTES * CHUNK_BYTES + CHUNK_BYTES
    limit = start + limit_bytes
    header = Header(MAGIC, VERSION, len(names), run, start, start, limit, limit + SPARE_BYTES, 0, 0)
    return HEADER.pack(*header) + names, header.capacity


def decode_files(data: bytes) -> list[RecordedFile]:
    """Raises ValueError for anything that `empty_recording` did not make."""
    try:
        return [RecordedFile(*each) for each in json.loads(zlib.decompressobj().decompress(data, _MAX_NAMES_BYTES))]
    except (zlib.error, TypeError, ValueError) as error:
        raise ValueError("its names are unreadable") from error
