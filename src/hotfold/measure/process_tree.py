"""The keeper's side of a command: starting it, and waiting for it and for all that it started."""

import os
import select
import time
from collections.abc import Sequence
from resource import struct_rusage

from hotfold.measure.launch import Launch, Stream
from hotfold.measure.watching import TICK_SECONDS, Hook

Streams = tuple[Stream, Stream, Stream]


class ProcessTree:
    """Untraced. `tracing.supervisor.Supervisor` is the traced kind."""

    def __init__(self, hooks: Sequence[Hook]) -> None:
        self._hooks = hooks
        self._command = 0

    def start(self, launch: Launch, streams: Streams, own_group: bool, may_vfork: bool) -> int:
        self._child = launch.start(*streams, own_group, may_vfork)  # Dropping it would reap the command.
        self._command = self._child.pid
        return self._command

    def wait(self, stop_requests: select.poll) -> tuple[int, struct_rusage] | None:
        """How the command ended. None if one of the descriptors in `stop_requests` was ready first."""
        stop_requests.register(ended := os.pidfd_open(self._command), select.POLLIN)
        while not (ready := dict(stop_requests.poll(1000 * TICK_SECONDS))):
            self._reap_orphans()
            self._tick()
        return os.wait4(self._command, 0)[1:] if ended in ready else None

    def ends_within(self, seconds: float) -> bool:
        """Whether every process is gone."""
        deadline = time.monotonic() + seconds
        try:
            while True:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    if time.monotonic() >= deadline:
                        return False
                    time.sleep(TICK_SECONDS / 2)
                    self._tick()
        except ChildProcessError:
            return True

    def _tick(self) -> None:
        for hook in self._hooks:
            hook.on_tick()

    def _reap_orphans(self) -> None:
        """Scripts wait for a server that they stopped to be gone, and a zombie is not."""
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        while (found := os.waitid(os.P_ALL, 0, flags)) and found.si_pid != self._command:
            os.waitpid(found.si_pid, 0)
