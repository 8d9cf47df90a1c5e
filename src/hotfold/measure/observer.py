"""Learn from a run that happens anyway where its time goes, and whether it is a server's. The command cannot tell."""

import os
import time
from contextlib import suppress

from hotfold.measure.processes import Processes
from hotfold.measure.sampling import TimeShares
from hotfold.measure.sampling.clock import ClockHook
from hotfold.measure.watching import Hook
from hotfold.support.errors import HotfoldError

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class Observer:
    """A `Launch.watcher`."""

    shares: TimeShares | None = None
    """None where the kernel's clock is denied."""
    saw_server = False
    """Whether the command at some point did nothing but wait for connections."""

    def hook(self) -> Hook:
        return _ObservingHook()

    def receive(self, findings: tuple[TimeShares | None, bool] | None) -> None:
        self.shares, self.saw_server = findings or (None, False)


class _ObservingHook(Hook):
    def __init__(self) -> None:
        self._clock = Hook()
        with suppress(HotfoldError):
            self._clock = ClockHook()
        self._processes, self._idle_looks = Processes(os.getpid()), 0
        self._started = self._looked = time.monotonic()

    def on_tick(self) -> None:
        self._clock.on_tick()
        now = time.monotonic()
        pause = min(max((now - self._started) / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if not self._saw_server and now > self._looked + pause:
            is_idle = self._processes.runnable() == 0 and self._processes.only_listens()
            self._looked, self._idle_looks = now, self._idle_looks + 1 if is_idle else 0

    @property
    def _saw_server(self) -> bool:
        return self._idle_looks > 1

    def findings(self) -> object:
        return self._clock.findings(), self._saw_server
