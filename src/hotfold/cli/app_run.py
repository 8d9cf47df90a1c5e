"""`app run`. What this imports, every command that it runs pays for."""

import ctypes
import errno
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from hotfold.application.covering import cover_for_command
from hotfold.application.status import find_covers, left_out
from hotfold.measure.namespace import LIBC
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

_CANNOT_RUN, _NOT_FOUND = 126, 127  # As in a shell.


def become(folder: StrPath, command: list[str]) -> NoReturn:
    """Replace this process by `command`, with the application's optimized files in place."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        environment = _inherited_environment()
        covers = find_covers(folder)
        for note in (*map(left_out, covers.stale), *cover_for_command(covers.usable, command[0])):
            _warn(note)
    except HotfoldError as error:
        _warn(str(error))
        raise SystemExit(1) from None
    # Python ignores these two before any of our code runs, and does not keep what they were.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # Unlike Python's own, this runs a script that has no `#!` line.
    LIBC.execvpe(os.fsencode(command[0]), _strings(list(map(os.fsencode, command))), _strings(environment))
    number_of_error = ctypes.get_errno()
    _warn(f"Cannot run {command[0]}: {os.strerror(number_of_error)}.")
    raise SystemExit(_NOT_FOUND if number_of_error == errno.ENOENT else _CANNOT_RUN)


def _inherited_environment() -> list[bytes]:
    """In the C locale, Python adds LC_CTYPE to its own. The kernel still shows what it started with."""
    try:
        return Path("/proc/self/environ").read_bytes().split(b"\0")[:-1]
    except OSError as error:
        raise HotfoldError(f"Cannot read /proc/self/environ: {error.strerror}; `app run` needs /proc.") from error


def _strings(items: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(items) + 1))(*items, None)


def _warn(message: str) -> None:
    from hotfold.report.text import printable

    # The command is to run even if standard error is closed or full.
    with suppress(OSError):
        os.write(2, f"hotfold: {printable(message)}\n".encode())
