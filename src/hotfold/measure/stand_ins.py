"""Let copies stand in for several files at once, at the files' own paths."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from hotfold.measure.staging import replace_contents, uninterrupted, watching_opens, write_stand_in
from hotfold.measure.strays import new_programs
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

_CLOCK_REALTIME_COARSE = 5  # The clock of files' times.


class StandIn(NamedTuple):
    file: Path
    """In the scratch folder."""
    mark: bytes | None = None
    """Bytes found only in its copies, even stripped ones."""


Chosen = Mapping[str, StandIn]
"""By the real path of the file that each stands in for. The other files stay as they are."""


class Place(NamedTuple):
    names: Sequence[str]
    """The real path of a file, and those of its hard links."""
    original: Path
    """A copy of it in the scratch folder."""


def file_clock_ns() -> int:
    """A time after that of every file changed so far, and before that of every later one.

    The kernel dates a file by either clock, so this waits, for up to a tick, until the coarse one has caught up.
    """
    now = time.time_ns()
    while time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) <= now <= time.time_ns():
        time.sleep(0.001)
    return now


class StandIns:
    """Runs of the originals see copies too, so that being covered makes no difference between runs."""

    def __init__(self, places: Sequence[Place], folder: Path, are_scratch: bool) -> None:
        """Files that `are_scratch` are our own, on the file system of `folder`. They are replaced, not covered."""
        self.places, self.folder = {place.names[0]: place for place in places}, folder
        self.program: StrPath = " or ".join(list(self.places)[:3])
        self.original: Chosen = {}
        self.opened: set[str] = set()
        self.was_opened = False
        self.slots = {path: Path(path) if are_scratch else folder / f"slots{path}" for path in self.places}
        self.covers = {} if are_scratch else {name: self.slots[each.names[0]] for each in places for name in each.names}

    @contextmanager
    def holding(self, data: Chosen, mark: bytes | None = None) -> Iterator[None]:
        self._fill(data)
        started, written = file_clock_ns(), {path: _last_write(slot) for path, slot in self.slots.items()}
        try:
            with watching_opens(self.slots.values()) as opened:
                yield
        finally:
            changed = [path for path, slot in self.slots.items() if _last_write(slot) != written[path]]
            with uninterrupted():
                self._fill({})
                self._restore_copies(data, started)
        self.opened = {path for path, slot in self.slots.items() if slot in opened}
        self.was_opened = bool(self.opened) or not self.places
        if changed:
            raise HotfoldError(
                f"The command tried to write {changed[0]}, so nothing was written; "
                "finish the build first, or leave that file out with --exclude."
            )

    def _fill(self, chosen: Chosen) -> None:
        for path, slot in self.slots.items():
            slot.parent.mkdir(parents=True, exist_ok=True)
            slot.unlink(missing_ok=True)
            slot.hardlink_to(chosen[path].file if path in chosen else self.places[path].original)

    def _restore_copies(self, chosen: Chosen, started: int) -> None:
        """The command may have copied a stand-in, as `make install` does."""
        sizes = {path: stand_in.file.stat().st_size for path, stand_in in chosen.items()}
        for stray in new_programs([Path.cwd()], started, 2 * max(sizes.values()), self.folder) if chosen else ():
            with suppress(OSError):
                data = stray.read_bytes()
                for path, (file, mark) in chosen.items():
                    if (mark and mark in data) or (len(data) == sizes[path] and data == file.read_bytes()):
                        replace_contents(stray, self.places[path].original.read_bytes())


def _last_write(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return (status := os.stat(path)).st_size, status.st_mtime_ns
    return None


class OneAmong:
    """Stages copies of one file, while the others keep the stand-ins that they were given."""

    def __init__(self, stand_ins: StandIns, path: str, others: Chosen) -> None:
        self._stand_ins, self._path, self._others = stand_ins, path, others
        self.program: StrPath = path
        self.original, self.folder = stand_ins.places[path].original.read_bytes(), stand_ins.folder
        self.was_opened = False

    @contextmanager
    def holding(self, data: bytes, mark: bytes | None = None) -> Iterator[None]:
        write_stand_in(file := self.folder / "trial", data, self._stand_ins.places[self._path].original)
        with self._stand_ins.holding({**self._others, self._path: StandIn(file, mark)}):
            yield
        self.was_opened = self._path in self._stand_ins.opened
