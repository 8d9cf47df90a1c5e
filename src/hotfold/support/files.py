"""Reading inputs and writing outputs, so that errors name the file and nothing is left half written."""

import os
import secrets
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from hotfold.support.errors import HotfoldError

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]


def path_list(paths: Paths) -> list[StrPath]:
    """A lone string is one path, not its letters."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def read_input(path: StrPath, limit_bytes: int) -> bytes:
    """The contents of a regular file of at most `limit_bytes`."""
    with _opened(path) as stream:
        if os.fstat(stream.fileno()).st_size > limit_bytes:
            raise HotfoldError(f"{path} is larger than the limit of {limit_bytes >> 20} MiB.")
        return stream.read()


def read_start(path: StrPath, size: int) -> bytes:
    with _opened(path) as stream:
        return stream.read(size)


@contextmanager
def _opened(path: StrPath) -> Iterator[BinaryIO]:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise HotfoldError(f"{path} is not a regular file; give the path of a file.")
        with open(path, "rb") as stream:
            yield stream
    except OSError as error:
        raise HotfoldError(f"Cannot read {path}: {error.strerror}.") from error


def check_output(output: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse, before any long work, an output path that cannot be written or that is one of the inputs."""
    target = Path(output)
    if os.path.exists(target):
        if not target.is_file():
            raise HotfoldError(f"Cannot write {output}: it is not a regular file; name a file to create.")
        for source in inputs:
            if os.path.exists(source) and target.samefile(source):
                raise HotfoldError(f"The output {output} is the input {source}; choose another output path.")
    if not os.access(target.absolute().parent, os.W_OK | os.X_OK):
        raise HotfoldError(f"Cannot write {output}: its folder is missing or not writable.")


def write_output(
    path: StrPath, data: bytes | bytearray, mode: int | None = None, prepare: Callable[[Path], None] | None = None
) -> None:
    """Replace `path` by `data` in one step. Without `mode`, the umask decides the permissions.

    `prepare` gets the finished file, with its mode set, just before it takes its name.
    """
    check_output(path)
    partial = Path(path).with_name(f".hotfold-{secrets.token_hex(8)}")
    try:
        with partial.open("xb") as stream:
            stream.write(data)
        if mode is not None:
            partial.chmod(mode)
        if prepare:
            prepare(partial)
        partial.replace(path)
    except OSError as error:
        raise HotfoldError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        partial.unlink(missing_ok=True)


def unused_name(path: str) -> str:
    """`path`, or else that with a number added."""
    names = (f"{path}{number if number > 1 else ''}" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def file_version(path: StrPath) -> object:
    """Changes whenever the file is written, replaced or removed."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _runnable_temporary_folder() -> str:
    usual = tempfile.gettempdir()
    for folder in (usual, "/var/tmp", "/tmp", os.path.expanduser("~")):
        if os.access(folder, os.W_OK | os.X_OK) and not os.statvfs(folder).f_flag & os.ST_NOEXEC:
            return folder
    raise HotfoldError(f"The temporary folder {usual} is mounted noexec; set TMPDIR to one where programs may run.")


@contextmanager
def scratch_folder(runnable: bool = False) -> Iterator[Path]:
    try:
        parent = _runnable_temporary_folder() if runnable else None
        with tempfile.TemporaryDirectory(prefix="hotfold-", dir=parent, ignore_cleanup_errors=True) as folder:
            yield Path(folder).resolve()
    except OSError as error:
        raise HotfoldError(
            f"Cannot write a temporary file: {error.strerror}; set TMPDIR to a folder with room."
        ) from error
