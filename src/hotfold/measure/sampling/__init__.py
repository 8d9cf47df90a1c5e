"""Where a command's CPU time goes, file by file, without root, `perf` or hardware counters."""

from hotfold.measure.sampling.clock import ClockHook, can_use_clock
from hotfold.measure.sampling.interrupts import InterruptHook
from hotfold.measure.sampling.shares import FileTime, Method, TimeShares
from hotfold.measure.tracing.supervisor import can_trace
from hotfold.measure.watching import Hook
from hotfold.support.errors import HotfoldError

__all__ = ["FileTime", "Sampler", "TimeShares", "can_use_clock"]


class Sampler:
    """A `Launch.watcher`. If `can_use_clock`, the command cannot notice it."""

    def __init__(self) -> None:
        if not can_use_clock() and not can_trace():
            raise HotfoldError(
                "This system denies both perf_event_open and ptrace, so the command's time cannot be found; "
                "allow one of them, or name a file with `hotfold optimize`."
            )
        self.method: Method = "clock" if can_use_clock() else "ptrace"
        self._shares: TimeShares | None = None

    @property
    def has_result(self) -> bool:
        return self._shares is not None

    def result(self) -> TimeShares:
        """Of the last run, once its `Kept` is closed."""
        if not self._shares:
            raise HotfoldError("The process that watched over the command was killed.")
        return self._shares

    def hook(self) -> Hook:
        return ClockHook() if self.method == "clock" else InterruptHook()

    def receive(self, findings: TimeShares | None) -> None:
        self._shares = findings
