"""Memory as separate objects, so that every access is checked against the object that it points into.

Each object lies in the middle of a window of addresses of its own, so an index that runs off either end still names
it. Local and private objects have 32-bit addresses, which serve as their generic addresses too; behind one such address
is a copy for each work-group or for each lane.
"""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from hotfold.gpu.simulator.datatypes import Array, Data, DataType, UnsupportedError, bitcast, stack, wrap
from hotfold.gpu.simulator.waves import Batch, LaneError, Running

MAX_SMALL_OBJECT_BYTES = 1 << 20
_SMALL_WINDOW_BITS = 22
_LARGE_WINDOW_BITS = 44
_ALIGNMENT = 256
_MAX_STRING_BYTES = 1 << 16


class Sharing(Enum):
    ALL = auto()
    WORK_GROUP = auto()
    LANE = auto()


@dataclass(eq=False, slots=True)
class MemoryObject:
    name: str
    address: int
    size_bytes: int
    sharing: Sharing
    is_writable: bool
    data: Array = field(default_factory=lambda: np.zeros(0, np.uint8))
    is_written: Array | None = None  # For local memory, a flag per byte of `data`.
    is_partial: bool = False  # A GPU has more of it, which we do not know.

    def view(self, dtype: np.dtype, start: int = 0) -> Array:
        """Element i is the value at byte `start + i`, whatever its alignment."""
        return _unaligned(self.data, dtype, start)


def _unaligned(data: Array, dtype: np.dtype, start: int) -> Array:
    return np.ndarray((len(data) - start - dtype.itemsize + 1,), dtype, data, start, (1,))


@dataclass(frozen=True, slots=True)
class Access:
    """The part of an operation that falls into one object."""

    target: MemoryObject
    lanes: Array | slice  # Which of the lanes that are on.
    offsets: Array  # Into `target.data`.

    def check_written(self, running: Running) -> None:
        flags = self.target.is_written
        if flags is not None and not flags[self.offsets].all():
            running.notes.append(f"reads {self.target.name} before it is written, which gave 0 but is undefined")

    def mark_written(self, size_bytes: int) -> None:
        if (flags := self.target.is_written) is not None:
            word = np.dtype(f"u{math.gcd(size_bytes, 8)}")
            for start in range(0, size_bytes, word.itemsize):
                _unaligned(flags, word, start)[self.offsets] = np.iinfo(word).max


class Memory:
    def __init__(self) -> None:
        self._by_window: dict[int, MemoryObject] = {}
        self._copied: list[MemoryObject] = []

    def add_shared(self, name: str, data: Array, *, is_writable: bool) -> MemoryObject:
        """An object that all work-items share. `data` is its bytes, which stores change in place."""
        window = len(self._by_window) + 1 << _LARGE_WINDOW_BITS
        address = window + (1 << _LARGE_WINDOW_BITS - 1)
        self._by_window[window] = MemoryObject(name, address, len(data), Sharing.ALL, is_writable, data)
        return self._by_window[window]

    def add_partial(self, name: str, known: bytes) -> int:
        """The address of constant data of which we know only the start."""
        added = self.add_shared(name, np.frombuffer(known, np.uint8), is_writable=False)
        added.is_partial = True
        return added.address

    def add_copied(self, name: str, size_bytes: int, sharing: Sharing) -> MemoryObject:
        number = len(self._copied) + 1
        if size_bytes > MAX_SMALL_OBJECT_BYTES:
            raise UnsupportedError(f"{name}, which is larger than the limit of {MAX_SMALL_OBJECT_BYTES >> 20} MiB")
        if number + 1 >= 1 << 32 - _SMALL_WINDOW_BITS:
            raise UnsupportedError(f"more than {number - 1} local and private objects")
        window = number << _SMALL_WINDOW_BITS
        # Staggered, so that an index which is too large by a power of two does not land in another object.
        address = window + (1 << _SMALL_WINDOW_BITS - 1) + number * 131 * _ALIGNMENT % MAX_SMALL_OBJECT_BYTES
        self._by_window[window] = MemoryObject(name, address, size_bytes, sharing, True)
        self._copied.append(self._by_window[window])
        return self._by_window[window]

    def bytes_per(self, sharing: Sharing) -> int:
        return sum(each.size_bytes for each in self._copied if each.sharing is sharing)

    def start(self, batch: Batch) -> None:
        """Give a batch its local and private memory, zeroed."""
        for each in self._copied:
            is_local = each.sharing is Sharing.WORK_GROUP
            copies = batch.size // batch.grid.waves_per_group if is_local else batch.size * batch.grid.wave_size
            each.data = np.zeros(copies * each.size_bytes, np.uint8)
            each.is_written = np.zeros_like(each.data) if is_local else None

    def lies_in(self, address: Array, sharing: Sharing) -> Array:
        windows = [each.address >> _SMALL_WINDOW_BITS for each in self._copied if each.sharing is sharing]
        return np.isin(address >> _SMALL_WINDOW_BITS, windows)

    def read_strings(self, running: Running, address: Array) -> list[str]:
        """The C string that each lane that is on points to."""
        strings = np.empty(running.active_count, object)
        for access in self.locate(running, address, 1, writes=False):
            starts, lanes = np.unique(access.offsets, return_inverse=True)
            found = [access.target.data[at : at + _MAX_STRING_BYTES].tobytes().partition(b"\0")[0] for at in starts]
            strings[access.lanes] = np.array([text.decode(errors="replace") for text in found], object)[lanes]
        return list(strings)

    def _object_at(self, address: int) -> MemoryObject | None:
        bits = _LARGE_WINDOW_BITS if address >> 32 else _SMALL_WINDOW_BITS
        return self._by_window.get(address >> bits << bits)

    def locate(self, running: Running, address: Array, size_bytes: int, *, writes: bool) -> list[Access]:
        """Where the lanes that are on point to. Raises for the first that is out of bounds."""
        addresses = running.pick(address)
        if not len(addresses):
            return []
        target = self._object_holding(int(addresses.min()), int(addresses.max()), size_bytes, writes)
        if target:
            return [Access(target, slice(None), self._offsets(running, target, addresses, slice(None)))]
        accesses = []
        remaining = np.arange(len(addresses))
        while len(remaining):
            first = int(addresses[remaining[0]])
            target = self._object_holding(first, first, size_bytes, writes)
            if not target:
                raise LaneError(int(running.positions[remaining[0]]), self._describe(first, size_bytes, writes))
            inside = addresses[remaining] - addresses.dtype.type(target.address) <= target.size_bytes - size_bytes
            lanes, remaining = remaining[inside], remaining[~inside]
            accesses.append(Access(target, lanes, self._offsets(running, target, addresses, lanes)))
        return accesses

    def _object_holding(self, lowest: int, highest: int, size_bytes: int, writes: bool) -> MemoryObject | None:
        target = self._object_at(lowest)
        if not target or (writes and not target.is_writable):
            return None
        return (
            target if target.address <= lowest and highest + size_bytes <= target.address + target.size_bytes else None
        )

    @staticmethod
    def _offsets(running: Running, target: MemoryObject, addresses: Array, lanes: Array | slice) -> Array:
        offsets: Array = addresses[lanes].astype(np.int64) - target.address
        batch = running.batch
        if target.sharing is Sharing.WORK_GROUP:
            copy = batch.group_of_wave[running.selection][:, np.newaxis]
        elif target.sharing is Sharing.LANE:
            wave_size = batch.grid.wave_size
            copy = batch.waves[running.selection][:, np.newaxis] * wave_size + np.arange(wave_size)
        else:
            return offsets
        offsets += running.pick(copy * target.size_bytes)[lanes]
        return offsets

    def _describe(self, address: int, size_bytes: int, writes: bool) -> str:
        action = f"{'writes' if writes else 'reads'} {size_bytes} byte{'s' * (size_bytes != 1)}"
        target = self._object_at(address)
        if address < MAX_SMALL_OBJECT_BYTES:
            return f"{action} through a null pointer"
        if not target:
            return f"{action} out of bounds, at an address ({address:#x}) that is far from every buffer"
        if writes and not target.is_writable:
            return f"{action} to {target.name}, which is constant"
        if target.is_partial:
            return f"{action} at offset {address - target.address} of {target.name}, which only a GPU's runtime knows"
        return (
            f"{action} out of bounds, at offset {address - target.address} of {target.name} ({target.size_bytes} bytes)"
        )

    def load(self, running: Running, address: Array, kind: DataType) -> Data:
        if kind.fields is not None:
            return tuple(self.load(running, address + offset, part) for offset, part in kind.fields)
        if not kind.is_native:
            stored, whole = _as_bytes(kind)
            number = bitcast(self.load(running, address, stored), stored, DataType(stored.total_bits))
            return bitcast(wrap(number, whole), whole, kind)
        starts = range(0, kind.total_bits // 8, kind.bits // 8)
        if shared := self._shared_by_lanes(address, starts.stop):
            offsets = address.astype(np.int64) - shared.address
            elements = [shared.view(kind.dtype, start)[offsets] for start in starts]
        else:
            accesses = self.locate(running, address, starts.stop, writes=False)
            for access in accesses:
                access.check_written(running)
            elements = [running.place(_gather(accesses, running.active_count, kind.dtype, start)) for start in starts]
        return stack(elements) if kind.length else elements[0]

    def _shared_by_lanes(self, address: Array, size_bytes: int) -> MemoryObject | None:
        """The object, if each wave needs one value from it for all its lanes."""
        if address.shape[-1] != 1:
            return None
        target = self._object_holding(int(address.min()), int(address.max()), size_bytes, False)
        return target if target and target.sharing is Sharing.ALL else None

    def store(self, running: Running, value: Data, address: Array, kind: DataType) -> None:
        if kind.fields is not None:
            for part, (offset, part_kind) in zip(value, kind.fields, strict=True):
                self.store(running, part, address + offset, part_kind)
        elif not kind.is_native:
            stored, whole = _as_bytes(kind)
            padded = DataType(stored.total_bits)
            self.store(running, bitcast(wrap(bitcast(value, kind, whole), padded), padded, stored), address, stored)
        else:
            accesses = self.locate(running, address, kind.total_bits // 8, writes=True)
            for access in accesses:
                access.mark_written(kind.total_bits // 8)
            for position, element in enumerate(value if kind.length else [value]):
                picked = running.pick(element)
                for access in accesses:
                    access.target.view(kind.dtype, position * kind.bits // 8)[access.offsets] = picked[access.lanes]


def _gather(accesses: list[Access], count: int, dtype: np.dtype, start: int) -> Array:
    result = np.empty(count, dtype)
    for access in accesses:
        result[access.lanes] = access.target.view(dtype, start)[access.offsets]
    return result


def _as_bytes(kind: DataType) -> tuple[DataType, DataType]:
    """For a type of odd width: the bytes that hold it, and the integer with exactly its bits."""
    return DataType(8, length=-(-kind.total_bits // 8)), DataType(kind.total_bits)
