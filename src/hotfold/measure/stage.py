"""Let a copy of a program stand in for it, and leave the user's files as a run of the program itself would."""

import os
import secrets
import select
import shlex
import signal
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from hotfold.errors import HotfoldError
from hotfold.files import StrPath, file_version, scratch_folder, write_output
from hotfold.measure.keeper import JOB_SIGNALS
from hotfold.measure.launch import Launch, standing_in
from hotfold.measure.mirror import Mirror
from hotfold.measure.namespace import LIBC
from hotfold.measure.strays import new_programs

_IN_OPEN = 0x20


class Stage:
    """Every stand-in gets the same path, and the program's name, times, owner and permission to read and run."""

    def __init__(self, program: StrPath, original: bytes, folder: Path) -> None:
        self.program, self.original, self.folder = program, original, folder
        self._real = Path(program).resolve()
        self.mirror = Mirror(program, folder / "root")
        self.path = self.mirror.path
        self._data = original
        self.was_opened = False
        """Whether any process opened the last stand-in. Where that cannot be watched, it is assumed."""

    def launch(self, command: Sequence[StrPath]) -> Launch:
        path = self.path
        if shlex.quote(str(path.parent)) != str(path.parent):  # `sh -c '{} x'` would split it.
            path = self.folder / "folder" / path.name
            with suppress(FileExistsError):
                path.parent.symlink_to(self.path.parent)
        return replace(standing_in(path, self.program, command), stand_in_data=lambda: self._data)

    @contextmanager
    def holding(self, data: bytes, mark: bytes | None = None) -> Iterator[None]:
        """`data` stands in while the block runs. `mark` tells its copies, even stripped ones, from all else."""
        program_version = file_version(self._real)
        self.mirror.build()
        self._write(data)
        self._data = data
        written = self.path.stat()
        try:
            self.mirror.take_permissions()
            with self._watching():
                yield
        finally:
            with _uninterrupted():
                self.mirror.settle()
                self._keep_rebuild(data, mark or data, written)
                if data != self.original:
                    self._restore_copies(mark or data, written)
        if file_version(self._real) != program_version and not self._is_unchanged():
            raise HotfoldError(
                f"The command rebuilt or removed {self.program}, so nothing was written; "
                "finish the build first, and then run this again."
            )

    def _write(self, data: bytes) -> None:
        status = self._real.stat()
        try:
            write_output(self.path, data, stat.S_IMODE(status.st_mode) & 0o055 | 0o700)
        except HotfoldError as error:
            raise error.__cause__ or error from None  # The temporary folder's own message says what to do.
        with suppress(OSError):
            os.chown(self.path, status.st_uid, status.st_gid)
        os.utime(self.path, ns=(status.st_atime_ns, status.st_mtime_ns))  # Or `make` would take it for a new build.

    @contextmanager
    def _watching(self) -> Iterator[None]:
        watcher = LIBC.inotify_init1(os.O_CLOEXEC)
        try:
            is_watched = LIBC.inotify_add_watch(watcher, os.fsencode(self.path), _IN_OPEN) >= 0
            yield
            self.was_opened = not is_watched or bool(select.select([watcher], [], [], 0)[0])
        finally:
            LIBC.close(watcher)

    def _keep_rebuild(self, data: bytes, mark: bytes, written: os.stat_result) -> None:
        """What the command wrote over the stand-in was meant for the program."""
        if self.path.is_file() and self.path.stat().st_ctime_ns != written.st_ctime_ns:
            found = self.path.read_bytes()
            if found not in (data, self.original) and mark not in found and b".hotfold." not in found:
                _replace_contents(self._real, found)

    def _restore_copies(self, mark: bytes, written: os.stat_result) -> None:
        folders = [self._real.parent, Path.cwd()]
        for path in new_programs(folders, written.st_ctime_ns, 2 * written.st_size, self.folder):
            with suppress(OSError):
                if mark in path.read_bytes():
                    _replace_contents(path, self.original)

    def _is_unchanged(self) -> bool:
        return self._real.is_file() and self._real.read_bytes() == self.original


@contextmanager
def _uninterrupted() -> Iterator[None]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, JOB_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def synchronize(stages: Sequence[Stage]) -> None:
    """Between runs: let each stand-in see what the others, and the program itself, wrote beside them."""
    with _uninterrupted():
        for stage in stages:
            stage.mirror.settle()
        for stage in stages:
            stage.mirror.build()
            stage.mirror.take_permissions()


def _replace_contents(path: Path, data: bytes) -> None:
    status = path.stat()

    def keep_owner(new: Path) -> None:
        with suppress(OSError):
            os.chown(new, status.st_uid, status.st_gid)
        new.chmod(stat.S_IMODE(status.st_mode))

    write_output(path, data, prepare=keep_owner)


@contextmanager
def stage_for(program: StrPath, original: bytes) -> Iterator[Stage]:
    with scratch_folder(runnable=True) as scratch:
        if os.geteuid() == 0:
            scratch.chmod(0o711)  # The command may switch users. Those may pass through, but not look around.
        yield Stage(program, original, scratch)


def secret_file(stage: Stage) -> Path:
    """An empty file that the command can write as any user that it may switch to. Others cannot guess its name."""
    path = stage.folder / secrets.token_hex(16)
    path.touch(0o600)
    if os.geteuid() == 0:
        path.chmod(0o666)
    return path
