"""How a job learns what a command's processes do: it gives the launch a `Watcher`, whose `Hook` runs in the keeper."""

from collections.abc import Sequence
from typing import Any, Protocol

from hotfold.measure.seccomp import Call
from hotfold.measure.tracee import Tracee

TICK_SECONDS = 0.02


class Hook:
    """Only a hook that `traces` hears of threads. Each is stopped meanwhile, but may be killed at any point."""

    traces = False
    calls: Sequence[Call] = ()
    """The system calls for `on_call`, which may also hear of those that other hooks asked for."""
    wants_exits = False
    tick_seconds = TICK_SECONDS

    def on_tick(self) -> None:
        """Called about every `tick_seconds`, or more often."""

    def on_start(self, thread: Tracee) -> None:
        """A new thread or process, which need not be stopped."""

    def on_exec(self, thread: Tracee) -> None:
        """Before the new program's first instruction."""

    def on_call(self, thread: Tracee) -> None:
        """Before the system call."""

    def on_interrupt(self, thread: Tracee) -> None:
        """After `Tracee.interrupt`, and at a thread's first stop."""

    def on_trap(self, thread: Tracee) -> bool:
        """Whether this SIGTRAP was dealt with, and is not to be delivered."""
        return False

    def on_exit(self, thread: Tracee) -> None:
        """Only if it `wants_exits`."""

    def findings(self) -> object:
        """For `Watcher.receive`, once every process has ended."""
        return None


class Watcher(Protocol):
    def hook(self) -> Hook:
        """Called in the keeper, just before it starts the command."""

    def receive(self, findings: Any) -> None:
        """Called in our own process, as `Kept` closes. None if the keeper was killed."""
