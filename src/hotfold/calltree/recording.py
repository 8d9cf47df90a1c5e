"""Reading the call paths of a recording. A running program may be adding to it."""

import struct
from collections.abc import Iterator

import numpy as np

from hotfold.calltree import recording_layout as layout
from hotfold.calltree.store import Contents
from hotfold.calltree.tree import NO_PARENT, OVER_LIMIT, Columns, Function, Indices, Tree, sums
from hotfold.support.demangle import demangle
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

UNCOUNTED = "[uncounted code]"
_MARKS = (OVER_LIMIT, UNCOUNTED)
_NODE = np.dtype(
    {
        "names": list(layout.NODE_FIELDS),
        "offsets": list(layout.NODE_FIELDS.values()),
        "formats": ["<u4", "<u4", "<u4", "<i4", "<u8", "<u8"],
    }
)
_LANE, _FIRST_NODE, _BUCKETS = layout.CHUNK_FIELDS.values()


def is_recording(contents: Contents) -> bool:
    return contents[: len(layout.MAGIC)] == layout.MAGIC


def read_recording(path: StrPath, contents: Contents) -> Tree:
    try:
        header = layout.Header(*layout.HEADER.unpack_from(contents))
        if header.version != layout.VERSION:
            raise HotfoldError(f"{path} is a recording of version {header.version}; read it with a newer hotfold.")
        if not header.start <= header.end <= len(contents) or (header.start | header.end) % layout.CHUNK_BYTES:
            raise ValueError("it is cut short")
        return _read(contents, header, _files(contents))
    except (ValueError, struct.error) as error:
        cause = "it is cut short" if isinstance(error, struct.error) else error
        raise HotfoldError(f"{path} is damaged ({cause}); record it again.") from error


def functions_by_file(contents: Contents) -> Iterator[dict[int, int]]:
    """Of a recording that has been read: their numbers in its tree, and their addresses."""
    first = len(_MARKS)
    for file in _files(contents):
        yield dict(enumerate(file.addresses, first))
        first += len(file.addresses)


def _files(contents: Contents) -> list[layout.RecordedFile]:
    size = layout.Header(*layout.HEADER.unpack_from(contents)).names_bytes
    return layout.decode_files(contents[layout.HEADER.size : layout.HEADER.size + size])


def _read(contents: Contents, header: layout.Header, files: list[layout.RecordedFile]) -> Tree:
    places, lanes = _places(contents, header)
    every = np.frombuffer(contents, _NODE, header.end // layout.NODE_BYTES)
    nodes = every[places // layout.NODE_BYTES]
    is_top = places - lanes <= layout.OVERFLOW
    is_whole = is_top | (nodes["FUNCTION"] != 0)
    places, lanes, nodes, is_top = places[is_whole], lanes[is_whole], nodes[is_whole], is_top[is_whole]
    row_at = np.full(len(every) + 1, NO_PARENT, np.int32)
    row_at[places // layout.NODE_BYTES] = np.arange(len(places))

    def rows_at(wanted: Indices) -> Indices:
        return row_at[np.clip(wanted // layout.NODE_BYTES, 0, len(every))].astype(np.int64)

    own_row = np.arange(len(places))
    parent, target = rows_at(lanes + nodes["PARENT"]), rows_at(places + nodes["FOLD"])
    is_fold = target != own_row
    if ((parent < 0) | (parent >= own_row) | (target < 0) | is_fold[target] | is_fold[parent])[~is_top].any():
        raise ValueError("its tree is tangled")
    target[is_top] = own_row[is_top]
    instructions = nodes["INSTRUCTIONS"].copy()
    for current, count in _unsettled(contents, np.unique(lanes[is_top])):
        if (row := rows_at(np.array([current]))[0]) >= 0:
            instructions[row : row + 1] += count
    entries = sums(target, nodes["CALLS"], len(places))

    # A lane's root is no path. Its other top node is the mark above all that lies over the limit.
    rows = np.flatnonzero(~is_fold & (places != lanes))
    number = np.full(len(places), NO_PARENT)
    number[rows] = np.arange(len(rows))
    parent = np.where(is_top[rows], NO_PARENT, number[parent[rows]])
    keys = nodes["FUNCTION"][rows]
    functions, function = _functions(files, np.where(is_top[rows], 0, keys >> 1))
    marks = np.where((keys & layout.THROUGH_UNCOUNTED != 0) & (parent != NO_PARENT), _MARKS.index(UNCOUNTED), -1)
    own = Columns(entries[rows], entries[rows] - nodes["CALLS"][rows], entries[rows], instructions[rows])
    tree = Tree(functions, parent, function, own, has_instructions=True, lost_threads=header.lost_threads)
    return tree.under_marks(marks).merged()


def _places(contents: Contents, header: layout.Header) -> tuple[Indices, Indices]:
    """The rising offsets of the nodes, and that of each one's lane. A lane's older nodes are complete."""
    places, lanes, ends = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], dict[int, int]()
    for chunk in range(header.start, header.end, layout.CHUNK_BYTES):
        (lane,) = struct.unpack_from("<I", contents, chunk + _LANE)
        if lane == chunk:
            ends[lane] = lane + struct.unpack_from("<I", contents, lane + layout.LANE_FIELDS["FREE"])[0]
        if lane in ends:
            found = np.arange(chunk + _FIRST_NODE, min(chunk + _BUCKETS, ends[lane]), layout.NODE_BYTES)
            places.append(np.append([lane + layout.ROOT, lane + layout.OVERFLOW], found) if lane == chunk else found)
            lanes.append(np.full(len(places[-1]), lane))
    return np.concatenate(places), np.concatenate(lanes)


def _unsettled(contents: Contents, lanes: Indices) -> Iterator[tuple[int, np.uint64]]:
    """Each lane's current node, and the instructions that it has not been handed yet."""
    for lane in lanes.tolist():
        (current,) = struct.unpack_from("<I", contents, lane + layout.LANE_FIELDS["CURRENT"])
        yield lane + current, np.uint64(struct.unpack_from("<Q", contents, lane + layout.LANE_FIELDS["COUNT"])[0])


def _functions(files: list[layout.RecordedFile], addresses: Indices) -> tuple[list[Function], Indices]:
    """All functions after the marks, in the order of their addresses, and the number of each address. 0 is a mark."""
    functions = list(map(Function, _MARKS))
    for file in files:
        for address, symbol, fingerprint in zip(file.addresses, file.symbols, file.fingerprints, strict=True):
            name = demangle(symbol) or f"func_{address:x}"
            functions.append(Function(name, file.path, fingerprint=None if symbol else fingerprint))
    known = np.array([0, 1, *(file.base + address for file in files for address in file.addresses)])
    numbers = np.minimum(known.searchsorted(addresses), len(known) - 1)
    if (known[numbers] != addresses).any():
        raise ValueError("a function has no name")
    return functions, numbers
