"""Keep a stand-in over the program's path, even while the command replaces the program.

The kernel refuses to unlink or rename a mount point, yet build tools do that: `cargo test` links its program anew on
every run. So a seccomp filter pauses the command at each such call, and the stand-in is lifted if the call names the
program. At the next `execve` it is put back, provided that the program still has its old contents. No call is refused
or changed. Before Linux 5.19 the filter cannot be installed, and the stand-in simply stays.

A process can notice the filter: a signal may interrupt a paused call, and seccomp's strict mode is refused. So a
command that only runs the program does without.
"""

import ctypes
import fcntl
import os
import shutil
import struct
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hotfold.measure import seccomp
from hotfold.measure.namespace import cover, enter_namespace, uncover
from hotfold.measure.syscalls import AT_FDCWD, Syscall
from hotfold.support.files import StrPath, file_version


class _PathArgument(NamedTuple):
    """The positions of a path, and of the descriptor of the folder that it is relative to, among the arguments."""

    path: int
    folder: int | None = None


_PATH_ARGUMENTS: dict[int, tuple[_PathArgument, ...]] = {
    Syscall.RENAME: (_PathArgument(0), _PathArgument(1)),
    Syscall.LINK: (_PathArgument(0),),
    Syscall.UNLINK: (_PathArgument(0),),
    Syscall.UNLINKAT: (_PathArgument(1, folder=0),),
    Syscall.RENAMEAT: (_PathArgument(1, folder=0), _PathArgument(3, folder=2)),
    Syscall.LINKAT: (_PathArgument(1, folder=0),),
    Syscall.RENAMEAT2: (_PathArgument(1, folder=0), _PathArgument(3, folder=2)),
}
_EXECUTING = (Syscall.EXECVE, Syscall.EXECVEAT)
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTIFICATION, _RESPONSE = struct.Struct("<QI4xi12x6Q"), struct.Struct("<QqiI")
_MAX_PATH_BYTES = 4096


def only_runs(executable: str, program: StrPath) -> bool:
    """Whether a command that starts with `executable` is the program itself, or is linked against it."""
    found, real = Path(shutil.which(executable) or executable).resolve(), Path(program).resolve()
    stem, suffix, _ = real.name.partition(".so")
    with suppress(OSError):
        if found != real and suffix:
            data = found.read_bytes()
            return data.startswith(b"\x7fELF") and os.fsencode(stem + suffix) in data
    return found == real


class Overlay:
    """Moves the calling process into a new namespace. Its children then see `stand_in` at `path`."""

    def __init__(self, stand_in: StrPath, path: StrPath, data: bytes | None) -> None:
        self._stand_in, self._path = stand_in, Path(path).resolve()
        self._original = self._path.read_bytes()
        self._mode = self._path.stat().st_mode
        self._rejected: object = None
        self._data, self._version = data, file_version(stand_in)
        enter_namespace()
        cover(self._path, stand_in)
        self._is_covered = True
        calls = map(seccomp.Call, (*_PATH_ARGUMENTS, *_EXECUTING))
        flags = seccomp.NEW_LISTENER | seccomp.WAIT_KILLABLE_RECV
        if (listener := seccomp.install_filter(calls, seccomp.NOTIFY, flags)) >= 0:
            threading.Thread(target=self._serve, args=(listener,), daemon=True).start()

    def _serve(self, listener: int) -> None:
        while True:
            # A caller may be killed at any point, and its memory may be closed to us.
            with suppress(OSError):
                notification = bytearray(_NOTIFICATION.size)
                fcntl.ioctl(listener, _RECEIVE, notification)
                identifier, thread, number, *arguments = _NOTIFICATION.unpack(notification)
                with suppress(OSError, OverflowError):
                    self._before_call(thread, number, arguments)
                fcntl.ioctl(listener, _SEND, _RESPONSE.pack(identifier, 0, 0, _CONTINUE))

    def _before_call(self, thread: int, number: int, arguments: list[int]) -> None:
        if number in _EXECUTING:
            if not self._is_covered:
                self._cover_again()
            elif file_version(self._stand_in) != self._version:
                self._undo_overwrite()
        elif self._is_covered and any(
            self._is_program(thread, AT_FDCWD if folder is None else arguments[folder], arguments[path])
            for path, folder in _PATH_ARGUMENTS[number]
        ):
            uncover(self._path)
            self._is_covered = False

    def _is_program(self, thread: int, folder: int, address: int) -> bool:
        with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
            named = os.fsdecode(os.pread(memory.fileno(), _MAX_PATH_BYTES, address).partition(b"\0")[0])
        folder = ctypes.c_int(folder).value
        path = Path(f"/proc/{thread}", "cwd" if folder == AT_FDCWD else f"fd/{folder}", named)
        return path.name == self._path.name and path.parent.samefile(self._path.parent)

    def _undo_overwrite(self) -> None:
        """`cp saved app` writes into the stand-in itself."""
        if self._data and Path(self._stand_in).read_bytes() == self._original != self._data:
            Path(self._stand_in).write_bytes(self._data)
        self._version = file_version(self._stand_in)

    def _cover_again(self) -> None:
        status, version = self._path.lstat(), file_version(self._path)
        # While the owner's permissions differ a `chmod` is still to come, which must reach the real file.
        if version != self._rejected and not (status.st_mode ^ self._mode) & ~0o7077:
            self._rejected = version
            if self._path.read_bytes() == self._original:
                os.utime(self._stand_in, ns=(status.st_atime_ns, status.st_mtime_ns))
                self._version = file_version(self._stand_in)
                cover(self._path, self._stand_in)
                self._is_covered, self._rejected = True, None
