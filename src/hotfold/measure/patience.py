"""What to say or do about a run that does not end."""

from collections.abc import Callable

from hotfold.support.errors import HotfoldError

Warn = Callable[[str], None]
"""Called with a sentence that cannot wait for the result."""

_LONG_SECONDS = 60
_IDLE_SECONDS = 10
_SERVER_ADVICE = "time a server with --server 'COMMAND LINE' --ready 'COMMAND LINE' -- LOAD"


class Patience:
    def __init__(self, timeout: float | None = None, warn: Warn | None = None) -> None:
        self._timeout, self._warn = timeout, warn

    def running(self, what: str, seconds: float) -> None:
        if self._timeout is not None and seconds > self._timeout:
            raise HotfoldError(f"{what} did not end within {self._timeout:g} s; raise --timeout, or give it less work.")
        if seconds > _LONG_SECONDS:
            self._say(f"{what} has not ended after {_LONG_SECONDS} s. Still waiting; --timeout sets a limit.")

    def idle(self, what: str, seconds: float, only_listens: Callable[[], bool]) -> None:
        if seconds <= _IDLE_SECONDS or self._timeout is not None:
            return
        if only_listens():
            raise HotfoldError(
                f"{what} has only waited for connections for {_IDLE_SECONDS} s; {_SERVER_ADVICE}, "
                "or give --timeout if it does end by itself."
            )
        self._say(f"{what} has been idle for {_IDLE_SECONDS} s. Still waiting; if it never ends, {_SERVER_ADVICE}.")

    def _say(self, sentence: str) -> None:
        if self._warn:
            self._warn(sentence)
            self._warn = None
