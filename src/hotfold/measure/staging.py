"""What is common to all methods of putting a copy in a program's place."""

import mmap
import os
import secrets
import signal
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Protocol, TypeVar

from hotfold.measure.keeper import JOB_SIGNALS
from hotfold.measure.namespace import LIBC
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, scratch_folder, write_output

Copy = TypeVar("Copy")
_FIRST_OPEN = 0x20 | 0x80000000  # IN_OPEN | IN_ONESHOT
_IN_OPEN = 0x20
_EVENT = struct.Struct("iI8x")  # A watch on a file reports no name.


class Staging(Protocol[Copy]):
    program: StrPath
    """What messages call it."""
    original: Copy
    folder: Path
    was_opened: bool
    """Whether any process opened the last stand-in. Where that cannot be watched, it is assumed."""

    def holding(self, data: Copy, mark: bytes | None = None) -> AbstractContextManager[None]:
        """`data` stands in while the block runs. `mark` is bytes found only in its copies, even stripped ones."""


@contextmanager
def staging_folder() -> Iterator[Path]:
    with scratch_folder(runnable=True) as scratch:
        if os.geteuid() == 0:
            scratch.chmod(0o711)  # The command may switch users. Those may pass through, but not look around.
        yield scratch


def secret_file(folder: Path) -> Path:
    """An empty file that the command can write as any user that it may switch to. Others cannot guess its name."""
    path = folder / secrets.token_hex(16)
    path.touch(0o600)
    if os.geteuid() == 0:
        path.chmod(0o666)
    return path


def write_stand_in(path: Path, data: bytes, original: StrPath) -> None:
    """With the times and owner of the file `original`, and its permission to read and run."""
    status = os.stat(original)
    try:
        write_output(path, b"", stat.S_IMODE(status.st_mode) & 0o055 | 0o700, lambda new: _write_pages(new, data))
    except HotfoldError as error:
        raise error.__cause__ or error from None  # The temporary folder's own message says what to do.
    with suppress(OSError):
        os.chown(path, status.st_uid, status.st_gid)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # Or `make` would take it for a new build.


def _write_pages(path: Path, data: bytes) -> None:
    """One large write would get large folios in the page cache, and so run faster than an installed file."""
    with path.open("wb", buffering=0) as stream:
        rest = memoryview(data)
        while rest:
            rest = rest[stream.write(rest[: mmap.PAGESIZE]) :]


@contextmanager
def watching_opens(paths: Iterable[Path]) -> Iterator[set[Path]]:
    """Once the block has ended, the set holds those that a process opened, and those that cannot be watched."""
    watcher, opened = LIBC.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK), set[Path]()
    try:
        watches = {path: LIBC.inotify_add_watch(watcher, os.fsencode(path), _FIRST_OPEN) for path in paths}
        yield opened
        events = b""
        with suppress(OSError):
            events = os.read(watcher, 2 * _EVENT.size * len(watches))  # Each watch also reports its removal.
        seen = {watch for watch, mask in _EVENT.iter_unpack(events) if mask & _IN_OPEN}
        opened.update(path for path, watch in watches.items() if watch < 0 or watch in seen)
    finally:
        LIBC.close(watcher)


@contextmanager
def uninterrupted() -> Iterator[None]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, JOB_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def replace_contents(path: Path, data: bytes) -> None:
    status = path.stat()

    def keep_owner(new: Path) -> None:
        with suppress(OSError):
            os.chown(new, status.st_uid, status.st_gid)
        new.chmod(stat.S_IMODE(status.st_mode))

    write_output(path, data, prepare=keep_owner)
