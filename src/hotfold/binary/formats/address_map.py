"""The map from new addresses to old, which every output carries in a loaded section so that `strip` keeps it."""

import struct
from collections.abc import Callable, Container
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.support import packing
from hotfold.support.errors import HotfoldError

MAP_SECTION = ".hotfold.map"
_MAGIC, _VERSION = b"HOTFOLDM", 1
_HEADER = struct.Struct("<8sII32s")  # Magic, version, whether this is a counting copy, and the original's code ID.


class RowKind(IntEnum):
    """What the bytes from a row's new address up to the next row's are. The values are stored."""

    COPIED = 0  # They follow the old ones from the row's old address on.
    ADDED = 1  # They all stand for the instruction at the row's old address.
    FILLER = 2  # They never run.


COPIED, ADDED, FILLER = RowKind


class TableClaim(NamedTuple):
    """About a jump through a table, for the verifier to check."""

    load: int  # The old address of the instruction that reads the entry.
    base_value: int  # What its base register holds.
    anchor: int  # What entries are relative to, or 0.
    size: int


@dataclass(frozen=True)
class AddressMap:
    code_id: bytes
    rows: NDArray[np.uint32]
    """A new address, an old one and a kind, in the order of the new. The last row is `FILLER`."""
    entries: NDArray[np.uint32]
    """Where other functions, patches and pointers may enter moved code: the new address, the old, and the function."""
    tables: NDArray[np.uint32]
    """Jumps through tables: the function, and a `TableClaim`."""
    is_counting: bool = False

    def original(self, addresses: NDArray[np.int64]) -> NDArray[np.int64]:
        """The old address for each new one. Addresses outside moved code stay as they are."""
        new, old, kind = np.concatenate([[[0, 0, FILLER]], self.rows]).astype(np.int64).T
        row = new.searchsorted(addresses, side="right") - 1
        moved = old[row] + np.where(kind[row] == COPIED, addresses - new[row], 0)
        return np.where(kind[row] == FILLER, addresses, moved)

    def copies(self, address: int, starts_between: Callable[[int, int], Container[int]]) -> list[int]:
        """Where the instruction at an old address was copied to.

        A jump that grew seems to hold the old bytes that followed it, so `starts_between` must tell the new
        instructions in a row.
        """
        new, old, kind = self.rows.T
        skip = np.uint32(address) - old[:-1]  # Wraps around where the row starts later.
        rows = np.flatnonzero((kind[:-1] == COPIED) & (skip < np.diff(new)))
        found = zip(*(column.tolist() for column in (new[rows], new[rows + 1], new[rows] + skip[rows])), strict=True)
        return [copy for start, end, copy in found if copy in starts_between(start, end)]

    def encode(self) -> bytes:
        new, old, kind = self.rows.T
        # Code mostly keeps its distance from the original for a while.
        columns = [_by_byte(packing.pack_columns(column[:, None])) for column in (new, old - new)]
        claims = [_by_byte(packing.pack_columns(rows)) for rows in (self.entries, self.tables)]
        parts = [*columns, kind.astype(np.uint8).tobytes(), *claims]
        return _HEADER.pack(_MAGIC, _VERSION, self.is_counting, self.code_id) + packing.pack(
            parts, 1 if self.is_counting else 6
        )


def _by_byte(words: bytes) -> bytes:
    """All first bytes, then all second bytes, and so on: the high ones are much alike."""
    return np.frombuffer(words, np.uint8).reshape(-1, 4).T.tobytes()


def _columns(data: bytes, count: int) -> NDArray[np.uint32]:
    return packing.unpack_columns(np.frombuffer(data, np.uint8).reshape(4, -1).T.tobytes(), count)


def read_map(file: ElfFile) -> AddressMap:
    section = file.section(MAP_SECTION)
    data = file.contents(section) if section else b""
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise HotfoldError(f"{file.path} was not written by hotfold; give the optimized file.")
    _, version, is_counting, code_id = _HEADER.unpack_from(data)
    if version != _VERSION:
        raise HotfoldError(f"The address map in {file.path} has format version {version}; use a newer hotfold.")
    try:
        new_column, distance_column, kinds, entries, tables = packing.unpack(data[_HEADER.size :], 5)
        new, distance = _columns(new_column, 1), _columns(distance_column, 1)
        rows = np.hstack([new, new + distance, np.frombuffer(kinds, np.uint8)[:, None]])
        return AddressMap(code_id, rows, _columns(entries, 3), _columns(tables, 5), bool(is_counting))
    except ValueError as error:
        raise file.damaged(f"in its address map, {error}") from error
