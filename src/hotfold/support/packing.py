"""Several byte strings as one compressed and checksummed string, for the formats that hotfold stores."""

import struct
import zlib
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

_MAX_UNPACKED_BYTES = 4 << 30


def pack(parts: Sequence[bytes], level: int = 6) -> bytes:
    sizes = struct.pack(f"<Q{len(parts)}Q", len(parts), *map(len, parts))
    return zlib.compress(b"".join([sizes, *parts]), level)


def unpack(data: bytes, count: int) -> list[bytes]:
    """The first `count` parts. Raises ValueError if the data is damaged."""
    try:
        stream = zlib.decompressobj()
        plain = stream.decompress(data, _MAX_UNPACKED_BYTES)
        stored, *sizes = struct.unpack_from(f"<Q{count}Q", plain)
    except (zlib.error, struct.error) as error:
        raise ValueError("its checksum does not match") from error
    ends = list(accumulate(sizes, initial=8 + 8 * stored))
    if not stream.eof or stored < count or ends[-1] > len(plain):
        raise ValueError("a record is incomplete")
    return [plain[start:end] for start, end in pairwise(ends)]


def pack_columns(rows: NDArray[np.uint32]) -> bytes:
    """Each column in turn, as differences from row to row: addresses that rise then compress well."""
    return np.diff(rows.astype("<u4"), axis=0, prepend=np.zeros((1, rows.shape[1]), "<u4")).T.tobytes()


def unpack_columns(data: bytes, columns: int) -> NDArray[np.uint32]:
    return np.frombuffer(data, "<u4").reshape(columns, -1).T.cumsum(axis=0, dtype=np.uint32)
