"""The map from new addresses to old, which every output carries in a loaded section so that `strip` keeps it."""

import struct
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.support import packing
from hotfold.support.errors import HotfoldError

MAP_SECTION = ".hotfold.map"
_MAGIC, _VERSION = b"HOTFOLDM", 2
_PARTS = {1: 5, 2: 7}
"""By version. The first had no claims about states."""
_HEADER = struct.Struct("<8sII32s")  # Magic, version, whether this is a counting copy, and the original's code ID.


class RowKind(IntEnum):
    """What the bytes from a row's new address up to the next row's are. The values are stored."""

    COPIED = 0  # They follow the old ones from the row's old address on.
    ADDED = 1  # They all stand for the instruction at the row's old address.
    FILLER = 2  # They never run.
    KEPT = 3  # Like `COPIED`, but among code that was rewritten: registers may hold other values than they did.


COPIED, ADDED, FILLER, KEPT = RowKind


class TableClaim(NamedTuple):
    """About a jump through a table, for the verifier to check."""

    load: int  # The old address of the instruction that reads the entry.
    base_value: int  # What its base register holds.
    anchor: int  # What entries are relative to, or 0.
    size: int


class Holding(NamedTuple):
    """A register or slot holds the low `bits` of a symbol plus `offset`."""

    is_new: bool
    place: int  # A register's number, or a negative offset from the new code's stack pointer.
    symbol: int  # 0 for zero, 1 for that stack pointer, 2 for the load address; any other is an unknown value.
    offset: int
    bits: int


class Claim(NamedTuple):
    """How the two states correspond whenever the new code gets to some address, for the verifier to check."""

    old: int
    calls: int  # The sum of the addresses of the inlined calls that the old code is in, in 32 bits.
    same: int  # The mask of the registers and flags that hold the same on both sides.
    holdings: tuple[Holding, ...]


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
    claims: Mapping[int, Claim] = field(default_factory=dict)
    """By new address."""
    version: int = _VERSION

    def original(self, addresses: NDArray[np.int64]) -> NDArray[np.int64]:
        """The old address for each new one. Addresses outside moved code stay as they are."""
        new, old, kind = np.concatenate([[[0, 0, FILLER]], self.rows]).astype(np.int64).T
        row = new.searchsorted(addresses, side="right") - 1
        moved = old[row] + np.where(np.isin(kind[row], (COPIED, KEPT)), addresses - new[row], 0)
        return np.where(kind[row] == FILLER, addresses, moved)

    def copies(self, address: int, starts_between: Callable[[int, int], Container[int]]) -> list[int]:
        """Where the instruction at an old address was copied to.

        A jump that grew seems to hold the old bytes that followed it, so `starts_between` must tell the new
        instructions in a row.
        """
        new, old, kind = self.rows.T
        skip = np.uint32(address) - old[:-1]  # Wraps around where the row starts later.
        rows = np.flatnonzero(np.isin(kind[:-1], (COPIED, KEPT)) & (skip < np.diff(new)))
        found = zip(*(column.tolist() for column in (new[rows], new[rows + 1], new[rows] + skip[rows])), strict=True)
        return [copy for start, end, copy in found if copy in starts_between(start, end)]

    def encode(self) -> bytes:
        new, old, kind = self.rows.T
        # Code mostly keeps its distance from the original for a while.
        columns = [_by_byte(packing.pack_columns(column[:, None])) for column in (new, old - new)]
        claims = [
            _by_byte(packing.pack_columns(rows)) for rows in (self.entries, self.tables, *_claim_rows(self.claims))
        ]
        parts = [*columns, kind.astype(np.uint8).tobytes(), *claims]
        return _HEADER.pack(_MAGIC, _VERSION, self.is_counting, self.code_id) + packing.pack(
            parts, 1 if self.is_counting else 6
        )


def _claim_rows(claims: Mapping[int, Claim]) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    heads = [(new, old, calls, same, len(holdings)) for new, (old, calls, same, holdings) in claims.items()]
    rest = [(*each, each.offset >> 32) for claim in claims.values() for each in claim.holdings]
    return np.array(heads, np.int64).astype(np.uint32).reshape(-1, 5), np.array(rest, np.int64).astype(
        np.uint32
    ).reshape(-1, 6)


def _claims(heads: NDArray[np.uint32], rows: NDArray[np.uint32]) -> dict[int, Claim]:
    if heads[:, -1].sum() != len(rows):
        raise ValueError("its claims are incomplete")
    holdings = (
        Holding(bool(is_new), place, symbol, high << 32 | low & 0xFFFFFFFF, bits)
        for is_new, place, symbol, low, bits, high in rows.view(np.int32).tolist()
    )
    return {
        new: Claim(old, calls, same, tuple(islice(holdings, count))) for new, old, calls, same, count in heads.tolist()
    }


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
    if version not in _PARTS:
        raise HotfoldError(f"The address map in {file.path} has format version {version}; use a newer hotfold.")
    try:
        new_column, distance_column, kinds, entries, tables, *rest = packing.unpack(
            data[_HEADER.size :], _PARTS[version]
        )
        new, distance = _columns(new_column, 1), _columns(distance_column, 1)
        rows = np.hstack([new, new + distance, np.frombuffer(kinds, np.uint8)[:, None]])
        claims = _claims(_columns(rest[0], 5), _columns(rest[1], 6)) if rest else {}
        return AddressMap(code_id, rows, _columns(entries, 3), _columns(tables, 5), bool(is_counting), claims, version)
    except ValueError as error:
        raise file.damaged(f"in its address map, {error}") from error
