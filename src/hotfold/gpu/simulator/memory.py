"""Memory as separate objects, so that every access is checked against the object that it points into.

Each object lies in the middle of a window of addresses of its own, so an index that runs off either end still names
it. Local and private objects have 32-bit addresses, which serve as their generic addresses too; behind one such address
is a copy for each work-group or for each lane.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from hotfold.gpu.simulator.datatypes import Array, Data, DataType, UnsupportedError, bitcast, stack, wrap
from hotfold.gpu.simulator.waves import Batch, LaneError, Running

MAX_SMALL_OBJECT_BYTES = 1 << 20
_SMALL_WINDOW_BITS = 22
_LARGE_WINDOW_BITS = 44
_ALIGNMENT = 256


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

    def view(self, dtype: np.dtype, start: int = 0) -> Array:
        """Element i is the value at byte `start + i`, whatever its alignment."""
        return np.ndarray((len(self.data) - start - dtype.itemsize + 1,), dtype, self.data, start, (1,))


@dataclass(frozen=True, slots=True)
class Access:
    """The part of an operation that falls into one object."""

    target: MemoryObject
    lanes: Array | slice  # Which of the lanes that are on.
    offsets: Array  # Into `target.data`.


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
        if not target:
            return f"{action} out of bounds, at an address ({address:#x}) that is far from every buffer"
        if writes and not target.is_writable:
            return f"{action} to {target.name}, which is constant"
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
