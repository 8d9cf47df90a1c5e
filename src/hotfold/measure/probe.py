"""Find out what the system allows, without changing our own process."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress


def succeeds_in_child(attempt: Callable[[], object]) -> bool:
    """False if it raises, or if a seccomp filter kills the child for it."""
    reader, writer = os.pipe()
    with open(reader, "rb") as answer:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # Our handlers must not run there.
        try:
            if not (child := os.fork()):
                try:
                    attempt()
                    os.write(writer, b"1")
                finally:
                    os._exit(0)
        finally:
            os.close(writer)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        with suppress(ChildProcessError):
            os.waitpid(child, 0)
        return bool(answer.read(1))
