"""Reading a context profile into flat arrays, one row a node. A running program may be adding to it."""

import mmap
import os
import stat
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.calltree import layout
from hotfold.calltree.descriptions import Description, decode
from hotfold.calltree.tree import NO_PARENT, Counts, Indices
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

Contents = bytes | mmap.mmap

_NODE = np.dtype(
    [("function", "<u8"), *((name, "<u4") for name in ("parent_slot", "lane", "mark", "slots", "counters", "parent"))]
)
_EDGE = np.dtype([("tag", "<u4"), ("distance", "<i4"), ("count", "<u8")])
_ENTRY = np.dtype([("slot", "<u4"), ("edge", "<u4"), ("function", "<u8")])
_ALIGNMENT = layout.EDGE_BYTES


class _Header(NamedTuple):
    magic: bytes
    version: int
    reserved_bytes: int
    used_bytes: int
    first_lane: int
    first_names: int
    lost: int


class _Lane(NamedTuple):
    next: int
    table: int
    root: int
    overflow: int
    imported: bool


@dataclass(frozen=True)
class Edges:
    """Every edge from a caller to a callee, recursive ones included. `caller` and `callee` are rows."""

    caller: Indices
    slot: Indices
    callee: Indices
    count: Counts


@dataclass(frozen=True)
class Store:
    """A parent's row precedes its children's. The rows without a parent are each lane's ROOT and OVERFLOW."""

    descriptions: dict[int, Description]  # By id. Includes the functions that never ran.
    function: Counts  # The id.
    parent: Indices
    slot: Indices  # In the parent.
    entries: Counts
    recursive_entries: Counts  # The part of `entries` that came from the node itself, or from below it.
    first_counter: Indices  # Into `words`.
    words: Counts
    edges: Edges
    imported: NDArray[np.bool_]  # Whether the row came from LLVM's YAML.
    lost: int  # Calls for which the file had no room.


def map_file(path: StrPath) -> Contents:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise HotfoldError(f"{path} is not a regular file; give the path of a context profile.")
        with open(path, "rb") as stream:
            size_bytes = os.fstat(stream.fileno()).st_size
            return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if size_bytes else b""
    except OSError as error:
        raise HotfoldError(
            f"Cannot read {path}: {error.strerror}; `hotfold context record` writes a profile, as does a program "
            "built by `hotfold cc --contexts`."
        ) from error


def is_store(contents: Contents) -> bool:
    return contents[: len(layout.MAGIC)] == layout.MAGIC


def read_store(path: StrPath, contents: Callable[[], Contents]) -> Store:
    """`contents` maps the file. It is called again whenever a link leads past the end of the last mapping."""
    try:
        image = _Image(contents)
        header = image.header()
        if header.version != layout.VERSION:
            raise HotfoldError(
                f"{path} is a context profile of version {header.version}; read it with a newer hotfold."
            )
        image.ensure_mapped(header.used_bytes)
        return _read(image, header.first_lane)
    except ValueError as error:
        raise HotfoldError(f"{path} is damaged ({error}); delete it and run the program again.") from error


class _Image:
    def __init__(self, contents: Callable[[], Contents]) -> None:
        self._contents = contents
        self.data = contents()

    def ensure_mapped(self, end: int) -> None:
        """Maps the file again if `end` lies past what is mapped: a running program may have grown it."""
        if end > len(self.data):
            self.data = self._contents()
        if end > len(self.data):
            raise ValueError("it is cut short")

    def unpack(self, record: struct.Struct, offset: int) -> tuple[Any, ...]:
        self.ensure_mapped(offset + record.size)
        return record.unpack_from(self.data, offset)

    def header(self) -> _Header:
        return _Header(*self.unpack(layout.HEADER, 0))

    def gather(self, record: np.dtype[np.void], offsets: Indices) -> NDArray[np.void]:
        if (offsets < layout.PAGE_BYTES).any() or (offsets % _ALIGNMENT).any():
            raise ValueError("a link leads nowhere")
        self.ensure_mapped(int(offsets.max(initial=0)) + record.itemsize)
        places = (len(self.data) - record.itemsize) // _ALIGNMENT + 1
        every: NDArray[np.void] = np.ndarray(places, record, self.data, strides=_ALIGNMENT)
        return every[offsets // _ALIGNMENT]

    def follow(self, record: struct.Struct, first: int) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """The offset and fields of each record in a list whose first field is the link."""
        seen = set()
        while first:
            if first in seen:
                raise ValueError("a list has no end")
            seen.add(first)
            fields = self.unpack(record, first)
            yield first, fields
            first = fields[0]


def runs(starts: Indices, lengths: Indices, step: int = 1) -> Indices:
    """For each start in turn, `length` numbers from it, `step` apart."""
    before = np.cumsum(lengths) - lengths
    numbers: Indices = np.repeat(starts - before * step, lengths) + np.arange(lengths.sum()) * step
    return numbers


def _read(image: _Image, first_lane: int) -> Store:
    lanes = {offset: _Lane(*fields) for offset, fields in image.follow(layout.LANE, first_lane)}
    table_slots, table_edges = _table_edges(image, [lane.table for lane in lanes.values()])
    table_targets = table_edges + image.gather(_EDGE, table_edges)["distance"]
    tops = np.array([top for lane in lanes.values() for top in (lane.root, lane.overflow)], np.int64)
    offsets, slot_edges = _find_nodes(image, np.concatenate([tops, table_targets]))
    nodes = image.gather(_NODE, offsets)
    slots_start = offsets + layout.NODE_BYTES

    def row_at(places: Indices) -> Indices:
        return np.searchsorted(offsets, places, side="right") - 1

    slots, places = np.concatenate([slot_edges, table_slots]), np.concatenate([slot_edges, table_edges])
    records = image.gather(_EDGE, places)
    callers = row_at(slots)
    edges = Edges(
        callers,
        (slots - slots_start[callers]) // layout.EDGE_BYTES,
        row_at(places + records["distance"]),
        records["count"],
    )
    is_top = nodes["parent"] == 0
    parent = np.where(is_top, NO_PARENT, row_at(nodes["parent"]))
    slot = np.where(is_top, 0, (nodes["parent_slot"] - slots_start[parent]) // layout.EDGE_BYTES)
    if (parent >= np.arange(len(parent))).any() or (slot < 0).any() or (slot >= nodes["slots"][parent])[~is_top].any():
        raise ValueError("its tree is tangled")

    entries, recursive = np.zeros((2, len(offsets)), np.uint64)
    np.add.at(entries, edges.callee, edges.count)
    has_context = is_top | (nodes["function"][parent] != layout.OVERFLOW)
    folds = (slots != nodes["parent_slot"][edges.callee]) & has_context[edges.callee]
    np.add.at(recursive, edges.callee[folds], edges.count[folds])

    # Read last: a function's names reach the file before its first node does.
    header = image.header()
    descriptions = _read_descriptions(image, header.first_names)
    _check_shapes(nodes, is_top, descriptions)
    first_counter = (slots_start + nodes["slots"] * np.int64(layout.EDGE_BYTES)) // layout.COUNTER_BYTES
    words = np.frombuffer(image.data, np.uint64, len(image.data) // layout.COUNTER_BYTES)
    imported = np.isin(nodes["lane"], [offset for offset, lane in lanes.items() if lane.imported])
    return Store(
        descriptions,
        nodes["function"],
        parent,
        slot,
        entries,
        recursive,
        first_counter,
        words,
        edges,
        imported,
        header.lost,
    )


def _table_edges(image: _Image, tables: list[int]) -> tuple[Indices, Indices]:
    """The slot and the place of each edge that is not a slot itself."""
    found = [np.zeros(0, _ENTRY)]
    for table in dict.fromkeys(tables):
        size = image.unpack(layout.TABLE, table)[0] + 1
        image.ensure_mapped(table + layout.TABLE.size + size * _ENTRY.itemsize)
        entries = np.frombuffer(image.data, _ENTRY, size, table + layout.TABLE.size)
        entries = entries[entries["slot"] != 0]  # An entry is complete once it has its slot.
        found.append(entries[entries["edge"] & layout.ALIAS == 0])
    every = np.concatenate(found)
    return every["slot"].astype(np.int64), every["edge"].astype(np.int64)


def _find_nodes(image: _Image, frontier: Indices) -> tuple[Indices, Indices]:
    """The offsets, in order, of all nodes that links lead to; and of their slots that are edges."""
    seen = np.zeros(layout.CAPACITY_BYTES // _ALIGNMENT, np.bool_)  # Only the pages that are touched cost memory.
    found, edges = [frontier[:0]], [frontier[:0]]
    total_bytes = 0
    while len(frontier := np.unique(frontier)):
        nodes = image.gather(_NODE, frontier)
        is_new = ~seen[frontier // _ALIGNMENT % len(seen)]
        frontier, nodes = frontier[is_new], nodes[is_new]
        seen[frontier // _ALIGNMENT % len(seen)] = True
        slot_counts = nodes["slots"].astype(np.int64)
        sizes = layout.NODE_BYTES + slot_counts * layout.EDGE_BYTES + nodes["counters"] * np.int64(layout.COUNTER_BYTES)
        if (nodes["mark"] != layout.NODE_MARK).any():
            raise ValueError("a link leads to no node")
        total_bytes += int(sizes.sum())
        image.ensure_mapped(max(total_bytes, int((frontier + sizes).max(initial=0))))
        slots = runs(frontier + layout.NODE_BYTES, slot_counts, layout.EDGE_BYTES)
        slots = slots[image.gather(_EDGE, slots)["tag"] & 1 == 1]
        found.append(frontier)
        edges.append(slots)
        parents = nodes["parent"][nodes["parent"] != 0]  # In a live table we may have missed a parent's entry.
        frontier = np.concatenate([slots + image.gather(_EDGE, slots)["distance"], parents])
    return np.sort(np.concatenate(found)), np.concatenate(edges)


def _read_descriptions(image: _Image, first: int) -> dict[int, Description]:
    descriptions: dict[int, Description] = {}
    for offset, (_, size_bytes, _) in image.follow(layout.NAMES, first):  # Newest first, so its lines win.
        start = offset + layout.NAMES.size
        image.ensure_mapped(start + size_bytes)
        for description in decode(image.data[start : start + size_bytes]):
            descriptions.setdefault(description.id, description)
    return descriptions


def _check_shapes(nodes: NDArray[np.void], is_top: NDArray[np.bool_], descriptions: dict[int, Description]) -> None:
    if (nodes["function"][is_top] > layout.OVERFLOW).any():
        raise ValueError("a node has lost its parent")
    inner = nodes[~is_top]
    identities, kinds = np.unique(inner["function"], return_inverse=True)
    if not descriptions.keys() >= set(identities.tolist()):
        raise ValueError("a function has no name")
    known = [descriptions[identity] for identity in identities.tolist()]
    slots, counters = np.array([len(each.slots) for each in known]), np.array([each.counter_count for each in known])
    if (inner["slots"] != slots[kinds]).any() or (inner["counters"] != counters[kinds]).any():
        raise ValueError("a node has the wrong size")
