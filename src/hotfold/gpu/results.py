"""What `explain` and `simulate` find: plain objects, which the reports show."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

BranchKind = Literal["if", "switch", "loop", "loop entry"]
BufferKey = int | str | tuple[int | str, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Branch:
    """A branch of the source, and what the analysis says of it."""

    function: str
    """The function that holds it after inlining."""
    file: str
    line: int
    """0 without debug information."""
    column: int
    kind: BranchKind
    """"loop" is a way out of a loop. "loop entry" decides whether a loop, or an unrolled part of it, runs at all."""
    may_diverge: bool
    """False means that the lanes of a wave always agree here. True means only that this cannot be shown."""
    because: str
    """The chain of causes; empty for a uniform branch."""
    context: str
    """The inlined function, built-in function or macro that it comes from; empty if it is the function's own."""
    copies: int
    """How many branch instructions it became."""
    in_library: bool = False
    """Whether it lies inside a library or built-in function. Its line is then that of the call, if it was inlined."""


@dataclass(frozen=True, slots=True, kw_only=True)
class BranchActivity:
    """What a branch did in one simulation."""

    branch: Branch
    executions: int
    """How often a wave reached it with at least one lane on."""
    divergent_executions: int
    """How often those lanes disagreed."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LineActivity:
    """What a source line did in one simulation."""

    file: str
    line: int
    wave_instructions: int
    """IR instructions run for the line, counted once per wave."""
    lane_utilisation: float
    """The share of lanes that were on for those instructions, from 0 to 1."""


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Simulation:
    """The outcome of one launch of a kernel. It holds counts, not timings."""

    kernel: str
    work_items: int
    wave_size: int
    waves: int
    wave_instructions: int
    lane_utilisation: float
    """The share of lanes that were on, over all instructions. Lanes that no work-item fills count as off."""
    unfinished_work_items: int
    """Those whose lane was still off when its wave ended. Anything but 0 means that the annotation is wrong."""
    branches: tuple[BranchActivity, ...]
    lines: tuple[LineActivity, ...]
    buffers: Mapping[BufferKey, NDArray[Any]]
    """The final contents of each array: by its argument's position or its variable's name, paired with its place in
    the list if it was given in one."""
    sources: Mapping[str, tuple[str, ...]]
    """The text of the files that `lines` refers to, where it could be read."""
    printed: str = ""
    """What the kernel wrote with `printf`."""
    notes: tuple[str, ...] = ()
    """Where a GPU could give another result, and why."""

    @property
    def wave_fill(self) -> float:
        """The share of lanes that hold a work-item: the utilisation of a kernel without divergence."""
        return self.work_items / (self.waves * self.wave_size)
