"""Write a rewritten program."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hotfold.errors import HotfoldError
from hotfold.files import StrPath, write_output
from hotfold.measure.launch import path_among_neighbours


def write_program(path: StrPath, data: bytes, original: StrPath) -> list[str]:
    """With the original's mode. Returns notes on what could not be kept."""
    status, notes = os.stat(original), []
    mode = stat.S_IMODE(status.st_mode)
    # On a file of another owner these bits would grant other rights.
    foreign = stat.S_ISUID * (status.st_uid != os.geteuid()) | stat.S_ISGID * (status.st_gid != os.getegid())
    if mode & foreign:
        notes.append("The set-ID bits were left off, because the copy has another owner or group.")
    write_output(path, data, mode & ~foreign)
    return notes


@contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="hotfold-", ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OSError as error:
        raise HotfoldError(
            f"Cannot write a temporary file: {error.strerror}; set TMPDIR to a folder with room."
        ) from error


def write_stand_in(data: bytes, original: StrPath, scratch: Path) -> Path:
    """A copy that finds the files beside `original` as if it were there."""
    path = path_among_neighbours(original, scratch)
    write_output(path, data, 0o755)
    return path
