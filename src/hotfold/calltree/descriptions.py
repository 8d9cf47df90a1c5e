"""What a profile knows about each function. A module carries this, and its runtime copies it into the profile."""

import json
import zlib
from collections.abc import Iterable
from itertools import starmap
from typing import NamedTuple

INDIRECT = ""  # In place of a slot's callee.
UNWINDING = "_Unwind_Resume"  # The callee of the slot that a function sets when an exception leaves it.
UNHANDLED = "[unhandled]"  # The callee of the slot that holds what LLVM's runtime could not place under a root.
_MAX_BYTES = 1 << 28


class Description(NamedTuple):
    id: int  # Differs whenever the layout or the meaning of a node does.
    guid: int
    symbol: str
    counter_count: int  # Without the entry count, which edges hold.
    slots: tuple[str, ...]  # The callee of each slot.
    checksum: int = 0
    unit: str = ""  # The file that was compiled.
    file: str = ""
    line: int = 0
    root_entries: int | None = None  # LLVM's TotalRootEntryCount, for a root that came from its YAML.
    folder: str = ""  # What `file` is relative to.


def encode(descriptions: Iterable[Description]) -> bytes:
    return zlib.compress(json.dumps(list(descriptions), separators=(",", ":")).encode())


def decode(data: bytes) -> list[Description]:
    """Raises ValueError for anything that `encode` did not make. The stream's checksum vouches for the fields."""
    try:
        stream = zlib.decompressobj()
        text = stream.decompress(data, _MAX_BYTES)
        if not stream.eof:
            raise ValueError("its names are cut short")
        rows = [[tuple(item) if isinstance(item, list) else item for item in row] for row in json.loads(text)]
        return list(starmap(Description, rows))
    except (zlib.error, TypeError, LookupError) as error:
        raise ValueError("its names are unreadable") from error
