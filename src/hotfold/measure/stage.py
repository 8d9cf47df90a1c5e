"""Let a copy of a program stand in for it, and leave the user's files as a run of the program itself would."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from hotfold.measure.launch import Launch, standing_in
from hotfold.measure.mirror import Mirror
from hotfold.measure.staging import replace_contents, staging_folder, uninterrupted, watching_opens, write_stand_in
from hotfold.measure.strays import new_programs
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, file_version


class Stage:
    """Every stand-in gets the same path, and the program's name, times, owner and permission to read and run."""

    def __init__(self, program: StrPath, original: bytes, folder: Path) -> None:
        self.program, self.original, self.folder = program, original, folder
        self._real = Path(program).resolve()
        self.mirror = Mirror(program, folder / "root")
        self.path = self.mirror.path
        self._data = original
        self.was_opened = False

    def launch(self, command: Sequence[StrPath]) -> Launch:
        path = self.path
        if shlex.quote(str(path.parent)) != str(path.parent):  # `sh -c '{} x'` would split it.
            path = self.folder / "folder" / path.name
            with suppress(FileExistsError):
                path.parent.symlink_to(self.path.parent)
        return replace(standing_in(path, self.program, command), stand_in_data=lambda: self._data)

    @contextmanager
    def holding(self, data: bytes, mark: bytes | None = None) -> Iterator[None]:
        program_version = file_version(self._real)
        self.mirror.build()
        write_stand_in(self.path, data, self._real)
        self._data = data
        written = self.path.stat()
        try:
            self.mirror.take_permissions()
            with watching_opens([self.path]) as opened:
                yield
            self.was_opened = bool(opened)
        finally:
            with uninterrupted():
                self.mirror.settle()
                self._keep_rebuild(data, mark or data, written)
                if data != self.original:
                    self._restore_copies(mark or data, written)
        if file_version(self._real) != program_version and not self._is_unchanged():
            raise HotfoldError(
                f"The command rebuilt or removed {self.program}, so nothing was written; "
                "finish the build first, and then run this again."
            )

    def _keep_rebuild(self, data: bytes, mark: bytes, written: os.stat_result) -> None:
        """What the command wrote over the stand-in was meant for the program."""
        if self.path.is_file() and self.path.stat().st_ctime_ns != written.st_ctime_ns:
            found = self.path.read_bytes()
            if found not in (data, self.original) and mark not in found and b".hotfold." not in found:
                replace_contents(self._real, found)

    def _restore_copies(self, mark: bytes, written: os.stat_result) -> None:
        folders = [self._real.parent, Path.cwd()]
        for path in new_programs(folders, written.st_ctime_ns, 2 * written.st_size, self.folder):
            with suppress(OSError):
                if mark in path.read_bytes():
                    replace_contents(path, self.original)

    def _is_unchanged(self) -> bool:
        return self._real.is_file() and self._real.read_bytes() == self.original


def synchronize(stages: Sequence[Stage]) -> None:
    """Between runs: let each stand-in see what the others, and the program itself, wrote beside them."""
    with uninterrupted():
        for stage in stages:
            stage.mirror.settle()
        for stage in stages:
            stage.mirror.build()
            stage.mirror.take_permissions()


@contextmanager
def stage_for(program: StrPath, original: bytes) -> Iterator[Stage]:
    with staging_folder() as scratch:
        yield Stage(program, original, scratch)
