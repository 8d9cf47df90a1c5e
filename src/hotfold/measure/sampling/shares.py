"""Samples by file, and the shares of a command's CPU time that follow from them."""

import resource
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

from hotfold.measure.mappings import DELETED, Mapping

Method = Literal["clock", "ptrace"]
KERNEL, GENERATED = "[vdso]", ""
"""In place of a file's name."""
# What the kernel calls memory that has no file.
_NAMELESS = ("//", "/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage")


@dataclass(frozen=True)
class FileTime:
    path: str
    share: float
    samples: Counter[int]
    """By file offset."""
    deleted: bool
    """Whether the file had been removed or replaced when it was seen. What is now at `path` is another."""


@dataclass(frozen=True)
class TimeShares:
    """The shares sum to 1."""

    files: list[FileTime]
    """Every file that was mapped as code, the busiest first."""
    kernel_share: float
    generated_share: float
    cpu_seconds: float
    samples: int
    method: Method


def owner_of(name: str) -> str:
    """For the name of a mapping: its file, `KERNEL` or `GENERATED`."""
    if name in (KERNEL, "[vsyscall]"):
        return KERNEL
    return name if name.startswith("/") and not name.startswith(_NAMELESS) else GENERATED


class Tally:
    def __init__(self) -> None:
        self._offsets: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._count = 0

    def add_file(self, name: str) -> None:
        self._offsets[owner_of(name)]

    def add_sample(self, mapping: Mapping | None, address: int) -> str:
        """Returns the sample's owner, as `owner_of` names it."""
        owner = owner_of(mapping.name) if mapping else GENERATED
        is_file = mapping and owner not in (KERNEL, GENERATED)
        self._offsets[owner][address - mapping.start + mapping.file_offset if mapping and is_file else 0] += 1
        self._count += 1
        return owner

    def counts(self) -> dict[str, int]:
        return {owner: offsets.total() for owner, offsets in self._offsets.items()}

    def shares(self, seconds: dict[str, float], method: Method) -> TimeShares:
        """In the keeper, once all processes have ended. `seconds` is the time that the samples found in user code."""
        usage, sampled = resource.getrusage(resource.RUSAGE_CHILDREN), sum(seconds.values())
        user, system = usage.ru_utime, usage.ru_stime
        if sampled > 2 * (user + system):  # The time of a process that nobody waited for is missing from `getrusage`.
            user = sampled
        scale = user / (user + system) / sampled if user and sampled else 0.0
        share = {owner: scale * seconds.get(owner, 0.0) for owner in (*self._offsets, GENERATED)}
        files = []
        for path in {owner.removesuffix(DELETED) for owner in self._offsets} - {KERNEL, GENERATED}:
            is_deleted = path not in self._offsets
            samples = self._offsets[path + DELETED if is_deleted else path]
            files.append(FileTime(path, share.get(path, 0.0) + share.get(path + DELETED, 0.0), samples, is_deleted))
        files.sort(key=lambda each: (-each.share, each.path))
        kernel = max(1 - share[GENERATED] - sum(each.share for each in files), 0.0)
        return TimeShares(files, kernel, share[GENERATED], user + system, self._count, method)
