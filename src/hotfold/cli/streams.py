"""Standard output and standard error that may be full, closed, or read by nobody."""

import io
import os
import select
import sys
from contextlib import suppress
from typing import Any

from hotfold.support.errors import HotfoldError


class ReaderLeftError(Exception):
    """Standard output is a pipe whose reader wants no more, as after `| head`."""


class _Stream(io.FileIO):
    """Takes all that it is given, and after a failure discards it, so that Python's last flush cannot fail."""

    _has_failed = False

    def write(self, data: Any, /) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self._has_failed:
                with suppress(BlockingIOError):
                    rest = rest[os.write(self.fileno(), rest) :]
                if rest:
                    select.select([], [self], [])
        except OSError as error:
            self._has_failed = True
            self._report(error)
        return size

    def _report(self, error: OSError) -> None:
        """There is nowhere to say that standard error failed."""


class _Output(_Stream):
    def _report(self, error: OSError) -> None:
        if isinstance(error, BrokenPipeError):
            raise ReaderLeftError from error
        raise HotfoldError(f"Cannot write to standard output: {error.strerror}.") from error


def guard_standard_streams() -> None:
    """From now on, a failure of standard output cannot be mistaken for one of a file."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = _reopened(sys.stdout, _Output, 1)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _reopened(sys.stderr, _Stream, 2)


def _reopened(old: Any, kind: type[_Stream], descriptor: int) -> io.TextIOWrapper:
    if old is None:
        # It was closed. Keep its number from going to a file that we open, and let writes still fail.
        placeholder = os.open(os.devnull, os.O_RDONLY)
        if placeholder != descriptor:
            os.dup2(placeholder, descriptor, inheritable=False)
            os.close(placeholder)
        return io.TextIOWrapper(kind(descriptor, "w", closefd=False), errors="backslashreplace")
    stream = kind(descriptor, "w", closefd=False)
    return io.TextIOWrapper(stream, old.encoding, old.errors, None, old.line_buffering, old.write_through)
