"""Ending cleanly when asked to, and taking child processes along."""

import ctypes
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_PR_SET_PDEATHSIG = 1


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP came. Whatever cleans up after Ctrl-C does so after these too."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


@contextmanager
def exit_when_terminated() -> Iterator[None]:
    """For entry points only: a library leaves its caller's signals alone."""
    received: list[int] = []

    def terminate(number: int, _frame: object) -> None:
        received.append(number)
        # `timeout` and closing terminals send two, and the second must not cut the cleanup short.
        if len(received) == 1:
            raise Terminated(number)

    handled = [number for number in SIGNALS if signal.getsignal(number) == signal.SIG_DFL]  # `nohup` ignores one.
    try:
        for number in handled:
            signal.signal(number, terminate)
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            raise SystemExit(128 + received[0])


def end_with_parent(parent: int) -> None:
    """Call in a new child, to have it killed when the thread that forked it ends in any way."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)
