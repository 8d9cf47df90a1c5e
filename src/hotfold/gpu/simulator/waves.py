"""The waves that run together, their execution masks, and the intrinsics that read or change those masks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hotfold.gpu.simulator.datatypes import Array, DataType, Operation
from hotfold.gpu.simulator.intrinsics import count_ones

Triple = tuple[int, int, int]
Selection = Array | slice  # Some waves of a batch: sorted indices, or the slice of all.


class LaneError(Exception):
    """A work-item did something forbidden. `position` is its index among the lanes of the running waves."""

    def __init__(self, position: int, action: str) -> None:
        self.position = position
        self.action = action


@dataclass(frozen=True, slots=True)
class Grid:
    global_size: Triple
    local_size: Triple
    dimensions: int
    wave_size: int

    @property
    def groups(self) -> Triple:
        x, y, z = (total // local for total, local in zip(self.global_size, self.local_size, strict=True))
        return x, y, z

    @property
    def group_items(self) -> int:
        return self.local_size[0] * self.local_size[1] * self.local_size[2]

    @property
    def waves_per_group(self) -> int:
        return -(-self.group_items // self.wave_size)


class Batch:
    """Some whole work-groups. Work-items fill a group's waves in order, x fastest, so the last may have room."""

    def __init__(self, grid: Grid, groups: range) -> None:
        self.grid = grid
        self.size = len(groups) * grid.waves_per_group
        self.waves = np.arange(self.size)
        self.group_of_wave = self.waves // grid.waves_per_group
        item = (self.waves % grid.waves_per_group)[:, np.newaxis] * grid.wave_size + np.arange(grid.wave_size)
        self.local_ids = _coordinates(item, grid.local_size)
        self.group_ids = _coordinates(groups.start + self.group_of_wave[:, np.newaxis], grid.groups)
        self.filled = pack(item < grid.group_items)


def _coordinates(number: Array, size: Triple) -> list[Array]:
    axes = (number % size[0], number // size[0] % size[1], number // (size[0] * size[1]) % size[2])
    return [axis.astype(np.uint32) for axis in axes]


def pack(flags: Array) -> Array:
    """From a flag per (wave, lane) to a mask per (wave, 1), with lane 0 as the lowest bit."""
    return np.packbits(flags.reshape(-1), bitorder="little").view(f"u{flags.shape[1] // 8}").reshape(-1, 1)


def unpack(masks: Array) -> Array:
    flags = np.unpackbits(np.ascontiguousarray(masks).view(np.uint8).reshape(-1), bitorder="little")
    return flags.view(bool).reshape(len(masks), -1)


class Running:
    """The waves that are running a segment now, under one execution mask each."""

    def __init__(self, batch: Batch, selection: Selection, masks: Array) -> None:
        self.batch = batch
        self.selection = selection
        self.masks = masks
        self.masks_after = masks  # `if`, `else` and `loop` take effect at the branch, after the copies into phis.
        self.active = unpack(masks)
        self.active_count = int(np.count_nonzero(self.active))
        self.all_active = self.active_count == self.active.size
        self.notes: list[str] = []  # What the current step did that a GPU may do differently.

    @cached_property
    def positions(self) -> Array:
        """The lanes that are on, as flat indices."""
        return np.flatnonzero(self.active)

    def pick(self, value: Array) -> Array:
        """A scalar's values in the lanes that are on, as a flat array."""
        flat = self.spread(value).reshape(-1)
        return flat if self.all_active else flat.take(self.positions)

    def place(self, picked: Array) -> Array:
        """The inverse of `pick`."""
        if self.all_active:
            return picked.reshape(self.active.shape)
        flat = np.zeros(self.active.size, picked.dtype)
        flat[self.positions] = picked
        return flat.reshape(self.active.shape)

    def spread(self, value: Array) -> Array:
        if value.shape == self.active.shape:
            return value
        full = np.empty(self.active.shape, value.dtype)
        full[...] = value
        return full

    def first_active(self, value: Array) -> Array:
        """Per wave, a scalar's value in the first lane that is on."""
        first: Array = self.spread(value)[np.arange(len(self.masks)), self.active.argmax(axis=1)]
        return first[:, np.newaxis]

    def where(self, condition: Array) -> Array:
        """Per wave, the mask of lanes that are on and meet the condition."""
        return pack(condition & self.active)

    def only(self, condition: Array) -> "Running":
        """The same waves, with only those lanes on that meet the condition."""
        return Running(self.batch, self.selection, self.where(condition))

    def forbid(self, lanes: Array, action: str) -> None:
        if lanes.any():
            raise LaneError(int(self.spread(lanes).argmax()), action)

    def work_item(self, position: int) -> tuple[int, ...]:
        """The global id of the lane at a flat index."""
        row, lane = divmod(position, self.active.shape[1])
        batch, grid = self.batch, self.batch.grid
        wave = batch.waves[self.selection][row]
        return tuple(
            int(batch.group_ids[axis][wave, 0]) * grid.local_size[axis] + int(batch.local_ids[axis][wave, lane])
            for axis in range(grid.dimensions)
        )


def _if(running: Running, condition: Array) -> tuple[Array, Array]:
    running.masks_after = running.where(condition)
    return running.masks_after != 0, running.masks ^ running.masks_after


def _else(running: Running, waiting: Array) -> tuple[Array, Array]:
    """Both sides' lanes are on by now, since they all pass through this block."""
    running.masks_after = running.masks & waiting
    return running.masks_after != 0, running.masks ^ running.masks_after


def _loop(running: Running, left: Array) -> Array:
    running.masks_after = running.masks & ~left
    finished: Array = running.masks_after == 0
    return finished


def _read_lane(running: Running, value: Array, lane: Array) -> Array:
    if value.shape[-1] == 1:
        return value
    lanes = running.first_active(lane).astype(np.intp) % running.active.shape[1]
    return value[..., np.arange(len(lanes)) % value.shape[-2], lanes[:, 0]][..., np.newaxis]


def _lane_numbers(running: Running) -> Array:
    return np.arange(running.active.shape[1], dtype=np.uint32)[np.newaxis]


def _count_lanes_below(first_lane: int) -> Operation:
    def compute(running: Running, mask: Array, base: Array) -> Array:
        below = (1 << np.clip(_lane_numbers(running).astype(np.int64) - first_lane, 0, 32)) - 1
        return base + count_ones(mask & below.astype(np.uint32), DataType(32))

    return compute


def stop(action: str) -> Operation:
    def check(running: Running, *operands: Array) -> None:
        if running.active_count:
            raise LaneError(int(running.positions[0]), action)

    return check


reach_unreachable = stop("reaches code that the compiler took to be unreachable, so the kernel has undefined behaviour")


def _id(table: str, axis: int) -> Operation:
    return lambda running: getattr(running.batch, table)[axis][running.selection]


def _wave_in_group(running: Running) -> Array:
    batch = running.batch
    return (batch.waves[running.selection] % batch.grid.waves_per_group).astype(np.uint32)[:, np.newaxis]


# Their first argument is the `Running` waves.
WAVE_INTRINSICS: dict[str, Operation] = {
    "amdgcn.if": _if,
    "amdgcn.else": _else,
    "amdgcn.if.break": lambda running, condition, left: running.where(condition) | left,
    "amdgcn.loop": _loop,
    **{f"amdgcn.workitem.id.{name}": _id("local_ids", axis) for axis, name in enumerate("xyz")},
    **{f"amdgcn.workgroup.id.{name}": _id("group_ids", axis) for axis, name in enumerate("xyz")},
    "amdgcn.wavefrontsize": lambda running: np.full((1, 1), running.active.shape[1], np.uint32),
    "amdgcn.readlane": _read_lane,
    "amdgcn.readfirstlane": lambda running, value: _read_lane(running, value, _lane_numbers(running)),
    "amdgcn.writelane": lambda running, value, lane, old: np.where(_lane_numbers(running) == lane, value, old),
    "amdgcn.mbcnt.lo": _count_lanes_below(0),
    "amdgcn.mbcnt.hi": _count_lanes_below(32),
    "amdgcn.unreachable": reach_unreachable,
    "amdgcn.wave.id": _wave_in_group,
}
