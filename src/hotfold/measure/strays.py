"""Undo a command's copying of a stand-in, as by `cp app staged` or `make install`."""

import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_MAX_ENTRIES = 20_000  # The nearest are looked at first.
_SKIPPED = {".git", ".venv", "node_modules", "proc", "sys"}


def new_programs(folders: Iterable[Path], since_ns: int, max_bytes: int, leave_out: Path) -> Iterator[Path]:
    """The ELF files in or below these folders that were written since then."""
    pending, room = deque(dict.fromkeys(map(os.fspath, folders))), _MAX_ENTRIES
    seen = {os.fspath(leave_out), *pending}
    while pending and room > 0:
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                room -= 1
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        # Other jobs keep their own stand-ins in such folders.
                        if entry.path not in seen and entry.name not in _SKIPPED and not _is_scratch(entry.name):
                            pending.append(entry.path)
                    elif _is_new_program(entry, since_ns, max_bytes):
                        yield Path(entry)


def _is_scratch(name: str) -> bool:
    return name.startswith("hotfold-") and len(name) == len("hotfold-12345678")


def _is_new_program(entry: os.DirEntry[str], since_ns: int, max_bytes: int) -> bool:
    status = entry.stat(follow_symlinks=False)
    if not stat.S_ISREG(status.st_mode) or status.st_ctime_ns < since_ns or not 0 < status.st_size <= max_bytes:
        return False
    with open(entry, "rb") as stream:
        header = stream.read(18)
    return header.startswith(b"\x7fELF") and header[16:] in (b"\2\0", b"\3\0")  # Not a core dump.
