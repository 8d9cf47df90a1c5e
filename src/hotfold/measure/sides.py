"""The things to time, each on copies that are made in the same way and in the same place.

How a file lies in the page cache changes its speed: by several percent for a short run, between a file that was
installed and one that was just copied. So no side runs in place.
A copy's physical pages also bias its speed, which more rounds would not average out, so the copies are made anew.
"""

import os
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from hotfold.measure.launch import Launch, standing_in
from hotfold.measure.namespace import can_enter_namespace
from hotfold.measure.placeholder import PLACEHOLDER
from hotfold.measure.stage import stage_for, synchronize
from hotfold.measure.staging import staging_folder, watching_opens, write_stand_in
from hotfold.measure.stand_ins import file_clock_ns
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input

MAX_PROGRAM_BYTES = 8 << 30
_Copy = TypeVar("_Copy")


class Sides(ABC):
    """The last side is the first again, to show the noise."""

    names: Sequence[StrPath]
    launches: list[Launch]
    paths: list[str]
    """The user's own files."""

    @abstractmethod
    @contextmanager
    def fresh_copies(self) -> Iterator[None]:
        """For the runs in the block. At its end it is an error if they never used the first side."""

    @abstractmethod
    def settle(self) -> None:
        """Call after each run."""

    def notes(self) -> list[str]:
        return []

    @property
    def are_traced(self) -> bool:
        return bool(self.launches[0].overlay or self.launches[0].covers) and not can_enter_namespace()


class Build(NamedTuple):
    name: StrPath
    program: StrPath
    """The copy gets this file's name and neighbours."""
    original: bytes
    """What that file holds."""
    data: bytes


class Programs(Sides):
    def __init__(self, builds: Sequence[Build], command: Sequence[StrPath], stack: ExitStack) -> None:
        self._builds = builds = [*builds, builds[0]]
        self._stages = [stack.enter_context(stage_for(build.program, build.original)) for build in builds]
        self.names, self.paths = [build.name for build in builds], [os.fspath(build.program) for build in builds]
        self.launches = []
        for stage in self._stages:
            launch = stage.launch([PLACEHOLDER])
            assert launch.own_path
            standing = standing_in(launch.own_path, builds[0].program, command)
            self.launches.append(replace(standing, stand_in_data=launch.stand_in_data))
        places = (path for stage in self._stages for path in (stage.path, Path(stage.program).resolve()))
        self._folders = list(dict.fromkeys(folder for path in places for folder in path.parents))
        self._settled: list[int] = []

    @contextmanager
    def fresh_copies(self) -> Iterator[None]:
        with ExitStack() as stack:
            for stage in self._stages:
                stage.path.unlink(missing_ok=True)
            for stage, build in shuffled(zip(self._stages, self._builds, strict=True)):
                stack.enter_context(stage.holding(build.data))
            yield
        if not self._stages[0].was_opened:
            raise HotfoldError(f"The command never ran {self.names[0]}; put {{}} where it names the program.")

    def settle(self) -> None:
        """Going through the mirrors of a folder like /usr/bin takes far longer than a short run."""
        if self._change_times() != self._settled:
            synchronize(self._stages)
            now, times = file_clock_ns(), self._change_times()
            self._settled = times if max(times) < now else []  # A further change in this tick would not show.

    def _change_times(self) -> list[int]:
        return [folder.stat().st_ctime_ns if folder.is_dir() else 0 for folder in self._folders]


def two_programs(first: StrPath, second: StrPath, command: Sequence[StrPath], stack: ExitStack) -> Programs:
    """With `{}` each keeps its own name and neighbours. Without, both are seen at the path of `first`."""
    old, new = (read_input(program, MAX_PROGRAM_BYTES) for program in (first, second))
    is_covered = standing_in(first, first, command).overlay
    other = Build(second, first, old, new) if is_covered else Build(second, second, new, new)
    return Programs([Build(first, first, old, old), other], command, stack)


class CoveredFiles(Sides):
    """Several files at once, each seen at its own path."""

    def __init__(
        self, name: StrPath, pairs: Mapping[str, tuple[StrPath, StrPath]], command: Sequence[StrPath], stack: ExitStack
    ) -> None:
        """`pairs` has the old and the new file for each path. Paths with the same new file are hard links."""
        folder = stack.enter_context(staging_folder())
        self.names, self.paths = ["the originals", name, "the originals"], list(pairs)
        self._sources: dict[Path, tuple[StrPath, str]] = {}
        self._used: set[Path] = set()
        main_names = {new: path for path, (_, new) in reversed(list(pairs.items()))}
        self.launches = []
        for side in range(3):
            covers = {path: Path(f"{folder}/{side}{main_names[new]}") for path, (_, new) in pairs.items()}
            self._sources |= {covers[path]: (pairs[path][side % 2], path) for path in main_names.values()}
            self.launches.append(Launch([os.fspath(word) for word in command], covers=covers))
        self._first = {Path(self.launches[0].covers[path]): path for path in main_names.values()}

    @contextmanager
    def fresh_copies(self) -> Iterator[None]:
        for copy in self._sources:
            copy.unlink(missing_ok=True)
        for copy, (source, path) in shuffled(self._sources.items()):
            for folder in reversed(copy.parents):
                if not folder.exists():
                    folder.mkdir()
                    folder.chmod(0o711)  # Whatever the umask: the command may switch users.
            write_stand_in(copy, read_input(source, MAX_PROGRAM_BYTES), path)
        with watching_opens(self._first) as opened:
            yield
        if not opened:
            raise HotfoldError(
                f"The command used none of the files in {self.names[1]}, such as {self.paths[0]}, "
                "so there is nothing to compare; give a command that runs them."
            )
        self._used |= opened

    def settle(self) -> None:
        """The command writes where it always does."""

    def notes(self) -> list[str]:
        unused = sorted(path for copy, path in self._first.items() if copy not in self._used)
        return [f"The command never used {listed(unused)}."] if unused else []


def shuffled(copies: Iterable[_Copy]) -> list[_Copy]:
    """A new file gets the pages that were just freed, so a fixed order would give each side its old bias."""
    return sorted(copies, key=lambda _: random.random())


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
