"""Running a program, many waves per numpy operation.

Each wave has a program counter and an execution mask of its own, and only the five mask intrinsics change that mask.
The waves that stand at the earliest segment run it together, so those that parted at a branch soon run together again.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from hotfold.gpu.debuginfo import Position
from hotfold.gpu.simulator.arithmetic import select
from hotfold.gpu.simulator.datatypes import Array, Data, UnsupportedError
from hotfold.gpu.simulator.memory import Memory, Sharing
from hotfold.gpu.simulator.program import RUNNING, Program, Segment
from hotfold.gpu.simulator.waves import Batch, Grid, LaneError, Running, Selection, unpack
from hotfold.support.progress import Progress

MAX_GROUP_BYTES = 1 << 31
_BATCH_LANES = 1 << 15  # Enough to hide Python's cost per operation, and few enough for the processor's cache.
_RETRY_BATCH_LANES = 1 << 10  # One lane per cell wins each round of a retry loop, and the rest repeat their work.
_BATCH_BYTES = 1 << 29
_FAIRNESS_PERIOD = 1024  # After this many segments every ready wave gets a turn: a spinning one may wait for it.


class KernelError(Exception):
    def __init__(self, position: Position, work_item: tuple[int, ...], action: str) -> None:
        self.position = position
        self.work_item = work_item
        self.action = action


class _Register:
    """A value in all waves of a batch. It stays in its broadcast shape, and shares its array, as long as it can."""

    __slots__ = ("is_unshared", "value")

    def __init__(self, value: Array) -> None:
        self.value = value
        self.is_unshared = False  # No one else holds the array, so it may be changed in place.

    def read(self, selection: Selection) -> Array:
        if isinstance(selection, slice) or self.value.shape[-2] == 1:
            self.is_unshared = False
            return self.value
        return self.value.take(selection, axis=-2)

    def write(self, running: Running, value: Array, is_masked: bool) -> None:
        if is_masked and not running.all_active:
            value = select(running.active, value, self.read(running.selection))
        if isinstance(running.selection, slice):
            self.value, self.is_unshared = value, False
            return
        old = self.value
        if not self.is_unshared or old.shape[-1] < value.shape[-1]:
            shape = (*old.shape[:-2], running.batch.size, max(old.shape[-1], value.shape[-1]))
            self.value, self.is_unshared = np.broadcast_to(old, shape).copy(), True
        self.value[..., running.selection, :] = value


class _AggregateRegister:
    def __init__(self, value: tuple[Data, ...]) -> None:
        self.fields = [_new_register(field) for field in value]

    def read(self, selection: Selection) -> Data:
        return tuple(field.read(selection) for field in self.fields)

    def write(self, running: Running, value: Data, is_masked: bool) -> None:
        for field, part in zip(self.fields, value, strict=True):
            field.write(running, part, is_masked)


def _new_register(value: Data) -> _Register | _AggregateRegister:
    return _AggregateRegister(value) if isinstance(value, tuple) else _Register(value)


class Machine:
    def __init__(self, program: Program, memory: Memory, grid: Grid, budget: int) -> None:
        self.program = program
        self.memory = memory
        self.grid = grid
        self.budget = budget
        self.rank = {segment: rank for rank, segment in enumerate(program.segments)}
        self.wave_runs: Counter[Segment] = Counter()
        self.lane_runs: Counter[Segment] = Counter()
        self.unfinished_work_items = 0
        self.notes: dict[str, Position] = {}  # Where each first arose.

    def run(self, progress: Progress) -> None:
        with np.errstate(all="ignore"):
            for groups in self._batches():
                progress("Simulating work-groups", groups.start, math.prod(self.grid.groups))
                _BatchRun(self, Batch(self.grid, groups)).run()

    def _batches(self) -> Iterator[range]:
        """They start small, so that a kernel that never ends uses up its budget quickly."""
        group_lanes = self.grid.waves_per_group * self.grid.wave_size
        lane_bytes = self.memory.bytes_per(Sharing.LANE) + 8 * len(self.program.registers)
        group_bytes = self.memory.bytes_per(Sharing.WORK_GROUP) + group_lanes * lane_bytes
        if group_bytes > MAX_GROUP_BYTES:
            raise UnsupportedError(f"more than {MAX_GROUP_BYTES >> 30} GiB of local and private memory per work-group")
        lanes = _RETRY_BATCH_LANES if self.program.retries_atomics else _BATCH_LANES
        largest = max(1, min(lanes // group_lanes, _BATCH_BYTES // max(group_bytes, 1)))
        start, size, total = 0, 1, math.prod(self.grid.groups)
        while start < total:
            yield range(start, min(start + size, total))
            start, size = start + size, min(size * 16, largest)


class _BatchRun:
    def __init__(self, machine: Machine, batch: Batch) -> None:
        self.machine = machine
        self.batch = batch
        self.registers = {slot: _new_register(value) for slot, value in machine.program.registers.items()}
        self.masks = batch.filled.copy()
        self.spent = np.zeros(batch.size, np.int64)
        self.unchecked = 0  # No wave has spent more than this since the last look at `spent`.
        self.headroom = machine.budget
        self.ready: dict[int, list[Array]] = {0: [batch.waves]}  # By the rank of the segment that they stand at.
        self.at_barrier: dict[int, list[Array]] = {}

    def run(self) -> None:
        self.machine.memory.start(self.batch)
        turns = 0
        while self.ready:
            turns += 1
            if turns % _FAIRNESS_PERIOD == 0:
                self.release_whole_groups()
            for rank in sorted(self.ready) if turns % _FAIRNESS_PERIOD == 0 else [min(self.ready)]:
                arrivals = self.ready.pop(rank)
                waves = arrivals[0] if len(arrivals) == 1 else np.sort(np.concatenate(arrivals))
                self.run_segment(self.machine.program.segments[rank], waves)
            if not self.ready:  # Every wave of every group has ended or stands at a barrier.
                self.ready, self.at_barrier = self.at_barrier, {}
        self.machine.unfinished_work_items += int(np.count_nonzero(unpack(self.batch.filled & ~self.masks)))

    def release_whole_groups(self) -> None:
        """Let groups pass their barriers without waiting for the others, which may be spinning for them."""
        is_busy = np.zeros(self.batch.size, bool)
        for waves in itertools.chain.from_iterable(self.ready.values()):
            is_busy[self.batch.group_of_wave[waves]] = True
        waiting, self.at_barrier = self.at_barrier, {}
        for rank, arrivals in waiting.items():
            for waves in arrivals:
                must_wait = is_busy[self.batch.group_of_wave[waves]]
                for queue, part in ((self.at_barrier, waves[must_wait]), (self.ready, waves[~must_wait])):
                    if len(part):
                        queue.setdefault(rank, []).append(part)

    def run_segment(self, segment: Segment, waves: Array) -> None:
        selection: Selection = slice(None) if len(waves) == self.batch.size else waves
        registers = self.registers
        slots = segment.constants.copy()
        for slot in segment.inputs:
            slots[slot] = registers[slot].read(selection)
        masks = self.masks[waves]
        if segment.restores is not None:
            masks |= slots[segment.restores]
        running = slots[RUNNING] = Running(self.batch, selection, masks)
        position = segment.position
        try:
            self.charge(segment, running)
            for operation, operands, result, position, last_uses in segment.steps:
                slots[result] = operation(*[slots[operand] for operand in operands])
                while running.notes:
                    self.machine.notes.setdefault(running.notes.pop(), position)
                for slot in last_uses:
                    del slots[slot]
            for register, slot, is_masked in segment.outputs:
                registers[register].write(running, slots[slot], is_masked)
            self.masks[selection] = running.masks_after
            position = segment.position
            self.branch(segment, running, waves, slots)
        except LaneError as error:
            raise KernelError(position, running.work_item(error.position), error.action) from None

    def charge(self, segment: Segment, running: Running) -> None:
        self.machine.wave_runs[segment] += len(running.masks)
        self.machine.lane_runs[segment] += running.active_count
        cost = len(segment.steps) + 1  # Even an empty loop has its branch.
        self.spent[running.selection] += cost
        self.unchecked += cost
        if self.unchecked <= self.headroom:
            return
        spent = self.spent[running.selection]
        if spent.max() > self.machine.budget:
            row = int(spent.argmax())
            raise LaneError(
                row * self.batch.grid.wave_size + int(running.active[row].argmax()),
                f"is still running after the budget of {self.machine.budget:,} instructions per wave; "
                "if the kernel does end, raise it with --budget",
            )
        self.unchecked, self.headroom = 0, self.machine.budget - int(self.spent.max())

    def branch(self, segment: Segment, running: Running, waves: Array, slots: dict[int, Data]) -> None:
        queue = self.at_barrier if segment.ends_at_barrier else self.ready
        ranks = [self.machine.rank[successor] for successor in segment.successors]
        if segment.condition is None:
            if ranks:
                queue.setdefault(ranks[0], []).append(waves)
            return
        condition = slots[segment.condition]
        choices = segment.choice.follow(condition) if segment.choice else (~condition).view(np.uint8)
        if choices.shape[-1] > 1:
            choices = _uniform_choice(running, choices, fallback=ranks.index(max(ranks)))
        if choices.size == 1:
            queue.setdefault(ranks[choices.item()], []).append(waves)
            return
        for index, rank in enumerate(ranks):
            if len(going := waves[choices[:, 0] == index]):
                queue.setdefault(rank, []).append(going)


def _uniform_choice(running: Running, choices: Array, fallback: int) -> Array:
    """Per wave, what its lanes chose at a branch without a mask. A wave with no lane on takes `fallback`."""
    first = running.first_active(choices)
    if (disagreeing := (choices != first) & running.active).any():
        raise LaneError(
            int(disagreeing.argmax()),
            "disagrees with other lanes of its wave at a branch that has no mask, so the annotation is incomplete",
        )
    return np.where(running.masks == 0, fallback, first)
