"""Run a user's command with one file standing in for another."""

import ctypes
import os
import select
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from hotfold.errors import HotfoldError
from hotfold.files import StrPath, write_output

PLACEHOLDER = "{}"
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_IN_OPEN = 0x20
Stream = int | IO[Any] | None


@dataclass(frozen=True)
class Launch:
    """A command, and what it sees when it runs."""

    command: Sequence[str]
    environment: Mapping[str, str] | None = None
    folder: StrPath | None = None
    overlay: tuple[StrPath, StrPath] | None = None
    """A file, and the path at which only this command sees it."""

    def start(self, stdin: Stream, stdout: Stream, stderr: Stream, own_group: bool) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                self.command,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=self.environment,
                cwd=self.folder,
                process_group=0 if own_group else None,
                preexec_fn=self._enter_namespace if self.overlay else None,
            )
        except OSError as error:
            raise HotfoldError(f"Cannot run {self.command[0]}: {error.strerror}; check the command.") from error
        except subprocess.SubprocessError as error:
            raise HotfoldError(
                "This system denies the private mount namespace that a command without {} needs; "
                "put {} where the command names the program, or use `hotfold instrument` and run the copy yourself."
            ) from error

    def _enter_namespace(self) -> None:
        assert self.overlay
        libc = ctypes.CDLL(None)
        user, group = os.geteuid(), os.getegid()
        # Root needs no user namespace, and without one can still switch users.
        if libc.unshare(_CLONE_NEWNS):
            _check(libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        _check(libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None))
        source, target = map(os.fsencode, self.overlay)
        _check(libc.mount(source, target, None, ctypes.c_ulong(_MS_BIND), None))


def _check(status: int) -> None:
    if status:
        raise PermissionError


def check_command(command: Sequence[StrPath]) -> None:
    if not command or isinstance(command, str):
        raise HotfoldError("No command was given; put its words after --, with {} for the program.")
    if PLACEHOLDER not in os.fspath(command[0]) and not shutil.which(command[0]):
        raise HotfoldError(f"Cannot run {command[0]}: it is not found, or not executable; check the command.")


def standing_in(stand_in: StrPath, original: StrPath, command: Sequence[StrPath]) -> Launch:
    """`command` with `stand_in` in the place of `{}`, or else bound over the path of `original`."""
    words = [os.fspath(word) for word in command]
    check_command(command)
    path = os.path.abspath(stand_in)
    if any(PLACEHOLDER in word for word in words):
        return Launch([word.replace(PLACEHOLDER, path) for word in words])
    return Launch(words, overlay=(path, os.path.abspath(original)))


def _path_among_neighbours(original: StrPath, scratch: Path) -> Path:
    """A free path under `scratch` from which relative paths lead where they lead from `original`.

    Programs find libraries (`$ORIGIN`) and data relative to themselves, and choose what to do by their own name.
    """
    real = Path(original).resolve()
    folder, mirror = Path(real.anchor), scratch
    for part in real.parts[1:]:
        mirror.mkdir(exist_ok=True)
        with suppress(PermissionError):
            for name in os.listdir(folder):
                if name != part:
                    (mirror / name).symlink_to(folder / name)
        folder, mirror = folder / part, mirror / part
    called = mirror.with_name(Path(original).name)
    if called != mirror:
        called.unlink(missing_ok=True)
        mirror.symlink_to(called.name)
    return called


def write_stand_in(data: bytes, original: StrPath, scratch: Path) -> Path:
    """A copy that finds the files beside `original` as if it were there."""
    path = _path_among_neighbours(original, scratch)
    write_output(path, data, 0o755)
    return path


@contextmanager
def must_be_used(path: Path, complaint: str) -> Iterator[None]:
    """Raise `complaint` at the end unless some process opened the file. Where that cannot be watched, assume so."""
    libc = ctypes.CDLL(None)
    watcher = libc.inotify_init1(os.O_CLOEXEC)
    try:
        is_watched = libc.inotify_add_watch(watcher, os.fsencode(path), _IN_OPEN) >= 0
        yield
        if is_watched and not select.select([watcher], [], [], 0)[0]:
            raise HotfoldError(complaint)
    finally:
        libc.close(watcher)
