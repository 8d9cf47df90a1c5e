"""Give many runs of a command the same standard input."""

import fcntl
import os
import select
import signal
import stat
import subprocess
import sys
import tempfile
import termios
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from hotfold.measure.namespace import LIBC
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

_STDIN = 0
_CHUNK_BYTES = 1 << 16


class SharedInput:
    """A file is opened again for each run. A pipe is read only as far as some run asks, since it may never end, and
    what came from it is kept for the other runs. A terminal gives nothing.

    The start of a pipe stays in it until a run reads. Another process may want it, as in `ls | while read name`.
    """

    def __init__(self, kept: IO[bytes], source: int = _STDIN) -> None:
        self._kept, self._kept_bytes, self._lock = kept, 0, threading.Lock()
        self._failure: OSError | None = None
        self._untaken_bytes = 0
        self._source, self._has_ended, self._was_given_up = source, False, False
        status = os.fstat(source)
        self._is_file = stat.S_ISREG(status.st_mode)
        self._start = os.lseek(source, 0, os.SEEK_CUR) if self._is_file else 0
        self._is_empty = os.isatty(source) or os.path.samestat(status, os.stat(os.devnull))

    @property
    def path(self) -> str:
        return f"/proc/self/fd/{self._source}"

    def give_up(self) -> bool:
        """Take a pipe that is open, but has nothing to read, to have ended. Returns whether it was such a pipe."""
        with self._lock:
            if self._is_file or self._is_empty or self._has_ended or self._is_readable():
                return False
            self._has_ended = self._was_given_up = True
            return True

    def went_on(self) -> bool:
        """Whether more came after `give_up`."""
        return self._was_given_up and self._is_readable() and bool(self._read_source())

    @property
    def gave_nothing(self) -> bool:
        """Whether the input is a pipe that ended without any data."""
        return self._has_ended and not self._kept_bytes

    @contextmanager
    def opened(self) -> Iterator[int]:
        if self._is_empty:
            yield subprocess.DEVNULL
        elif self._is_file and os.access(self.path, os.R_OK):
            with open(self.path, "rb", buffering=0) as stream:
                stream.seek(self._start)
                yield stream.fileno()
        else:
            reader, writer = os.pipe()
            feeder = threading.Thread(target=self._feed, args=(writer,), daemon=True)
            feeder.start()
            try:
                yield reader
            finally:
                os.close(reader)
            if self._failure:
                raise self._failure

    def _feed(self, writer: int) -> None:
        """Until the input ends, or nobody is left to read."""
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They are for the main thread.
        with suppress(BrokenPipeError), open(writer, "wb", buffering=0) as pipe:
            offset = 0
            while data := self._read(offset, writer):
                offset += pipe.write(data)

    def _read(self, offset: int, writer: int) -> bytes:
        waiting, abandoned = select.poll(), select.poll()
        waiting.register(self._source, select.POLLIN)
        for each in (waiting, abandoned):
            each.register(writer, 0)  # Reported only once it has no reader.
        try:
            while offset == self._untaken_bytes == _unread_bytes(writer) > 0:
                if writer in dict(abandoned.poll(50)):
                    return b""
            while offset == self._kept_bytes:
                if (self._has_ended and offset == self._kept_bytes) or writer in dict(waiting.poll(50)):
                    return b""
                with self._lock:
                    if offset == self._kept_bytes and not self._has_ended and self._is_readable():
                        if self._untaken_bytes:
                            self._untaken_bytes -= len(os.read(self._source, self._untaken_bytes))
                            continue
                        if not (data := self._peek() or self._read_source()):
                            self._has_ended = True
                            return b""
                        self._kept.write(data)
                        self._kept.flush()
                        self._kept_bytes += len(data)
            return os.pread(self._kept.fileno(), min(_CHUNK_BYTES, self._kept_bytes - offset), offset)
        except (OSError, ValueError) as error:
            self._failure = error if isinstance(error, OSError) else None  # Otherwise the job is over.
            return b""

    def _is_readable(self) -> bool:
        return bool(select.select([self._source], [], [], 0)[0])

    def _peek(self) -> bytes:
        """Copies the start of a pipe without consuming it. Empty after that, and for anything but a pipe."""
        if self._kept_bytes:
            return b""
        reader, writer = os.pipe()
        with open(reader, "rb") as copy:
            self._untaken_bytes = max(LIBC.tee(self._source, writer, _CHUNK_BYTES, os.SPLICE_F_NONBLOCK), 0)
            os.close(writer)
            return copy.read(self._untaken_bytes)

    def _read_source(self) -> bytes:
        try:
            return os.read(self._source, _CHUNK_BYTES)
        except OSError:  # `nohup` leaves it open for writing only.
            return b""


def _unread_bytes(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


@contextmanager
def shared_input(path: StrPath | None = None) -> Iterator[SharedInput]:
    """Our own standard input, unless a file is named. `-` names it too."""
    with ExitStack() as stack:
        source = _STDIN
        if path is not None and os.fspath(path) != "-":
            try:
                source = stack.enter_context(open(path, "rb", buffering=0)).fileno()
            except OSError as error:
                raise HotfoldError(f"Cannot read {path}: {error.strerror}.") from error
        yield SharedInput(stack.enter_context(tempfile.TemporaryFile()), source)
