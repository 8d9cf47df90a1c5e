"""Give many runs of a command the same standard input."""

import os
import select
import signal
import stat
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

_STDIN = 0
_CHUNK_BYTES = 1 << 16


class SharedInput:
    """A file is opened again for each run. A pipe is read only as far as some run asks, since it may never end, and
    what came from it is kept for the other runs. A terminal gives nothing."""

    def __init__(self, kept: IO[bytes]) -> None:
        self._kept, self._kept_bytes, self._lock = kept, 0, threading.Lock()
        self._failure: OSError | None = None
        self._is_file = stat.S_ISREG(os.fstat(_STDIN).st_mode)
        self._start = os.lseek(_STDIN, 0, os.SEEK_CUR) if self._is_file else 0

    @contextmanager
    def opened(self) -> Iterator[int]:
        if os.isatty(_STDIN):
            yield subprocess.DEVNULL
        elif self._is_file and os.access(path := f"/proc/self/fd/{_STDIN}", os.R_OK):
            with open(path, "rb", buffering=0) as stream:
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
        waiting = select.poll()
        waiting.register(_STDIN, select.POLLIN)
        waiting.register(writer, 0)  # Reported only once it has no reader.
        try:
            while offset == self._kept_bytes:
                if writer in dict(waiting.poll(50)):
                    return b""
                with self._lock:
                    if offset == self._kept_bytes and select.select([_STDIN], [], [], 0)[0]:
                        if not (data := _read_stdin()):
                            return b""
                        self._kept.write(data)
                        self._kept.flush()
                        self._kept_bytes += len(data)
            return os.pread(self._kept.fileno(), min(_CHUNK_BYTES, self._kept_bytes - offset), offset)
        except (OSError, ValueError) as error:
            self._failure = error if isinstance(error, OSError) else None  # Otherwise the job is over.
            return b""


def _read_stdin() -> bytes:
    try:
        return os.read(_STDIN, _CHUNK_BYTES)
    except OSError:  # `nohup` leaves it open for writing only.
        return b""


@contextmanager
def shared_input() -> Iterator[SharedInput]:
    with tempfile.TemporaryFile() as kept:
        yield SharedInput(kept)
