"""A kernel as the machine runs it: straight-line segments over numbered slots."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hotfold.gpu.debuginfo import Position
from hotfold.gpu.simulator.datatypes import Array, Data, Operation

RUNNING = 0  # The slot that holds the `Running` waves.


class Step(NamedTuple):
    operation: Operation
    operands: tuple[int, ...]
    result: int
    position: Position
    last_uses: tuple[int, ...] = ()  # Slots that are dead afterwards, and are dropped so that their memory is reused.


class Output(NamedTuple):
    register: int
    slot: int
    is_masked: bool  # Lanes that are off must keep what they had.


@dataclass(frozen=True, slots=True)
class Choice:
    """A switch's cases: values, sorted, and where each leads."""

    values: Array
    targets: Array
    default: int

    def follow(self, value: Array) -> Array:
        if not len(self.values):
            return np.full(value.shape, self.default)
        index = np.minimum(np.searchsorted(self.values, value), len(self.values) - 1)
        return np.where(self.values[index] == value, self.targets[index], self.default)


@dataclass(eq=False, slots=True)
class Segment:
    """Runs under one mask per wave. It is a block, or the part of one between calls, barriers and `end.cf`s."""

    position: Position = field(default_factory=Position)
    restores: int | None = None  # The slot of a mask whose lanes are switched on first.
    steps: list[Step] = field(default_factory=list)
    constants: dict[int, Data] = field(default_factory=dict)
    inputs: list[int] = field(default_factory=list)  # Registers to read.
    outputs: list[Output] = field(default_factory=list)
    lines: list[Position] = field(default_factory=list)  # One per instruction that counts as work.
    successors: list["Segment"] = field(default_factory=list)  # None at the kernel's end.
    condition: int | None = None  # The slot that picks a successor: the first if true, or as `choice` says.
    choice: Choice | None = None
    ends_at_barrier: bool = False


@dataclass(slots=True)
class BranchCounter:
    executions: int = 0
    divergent_executions: int = 0


@dataclass(frozen=True, slots=True)
class Program:
    segments: list[Segment]  # The entry first, and each before its successors except around loops.
    registers: dict[int, Data]  # The slots that outlive a segment, with their first contents.
    parameters: list[int]  # The registers of the kernel's parameters.
    retries_atomics: bool
