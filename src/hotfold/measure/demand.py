"""Whether a command keeps just one core busy, however busy the machine is.

CPU time over elapsed time cannot tell: a job that waits for a core looks like one that sleeps, and four threads on one
free core look like one. The states of its threads can, since a thread in the run queue counts as runnable.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

_LEAST_AWAKE = 0.6
_MOST_CORES = 1.2
_IDLE_CPU_SHARE = 0.02
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02
_FEW_SAMPLES = 3  # A process that is being started or reaped may be caught asleep, or beside its parent.
_HANDOVER_SECONDS = 0.01  # On a busy machine, a parent queues this long behind the child that it is about to wait for.


@dataclass
class CpuDemand:
    asleep_seconds: float = 0.0
    """While no thread could run."""
    awake_seconds: float = 0.0
    thread_seconds: float = 0.0
    samples: int = 0
    _last: float = field(default_factory=time.monotonic)

    def add(self, runnable: int | None) -> None:
        now = time.monotonic()
        seconds, self._last = now - self._last, now
        if runnable is not None:
            self.samples += 1
            self.asleep_seconds += 0 if runnable else seconds
            self.awake_seconds += seconds if runnable else 0
            self.thread_seconds += runnable * seconds

    @property
    def pause(self) -> float:
        """Until the next sample."""
        return min(max((self.asleep_seconds + self.awake_seconds) / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def waits(self, cpu_seconds: float) -> bool:
        return self.samples > _FEW_SAMPLES and cpu_seconds < _LEAST_AWAKE * (cpu_seconds + self.asleep_seconds)

    def uses_several_cores(self, cpu_seconds: float, seconds: float) -> bool:
        wanted = self.thread_seconds - _HANDOVER_SECONDS
        wants_several = self.samples > _FEW_SAMPLES and wanted > _MOST_CORES * self.awake_seconds
        return wants_several or cpu_seconds > _MOST_CORES * seconds


class Idleness:
    """For how long a command has done next to nothing. An idle server still wakes for its timers."""

    def __init__(self, cpu_seconds: Callable[[], float]) -> None:
        self._cpu_seconds, self._used, self._was_asleep = cpu_seconds, 0.0, False
        self._looked = self._since = time.monotonic()

    def seconds(self, is_runnable: bool) -> float:
        self._was_asleep |= not is_runnable  # Otherwise it only lacked a core.
        if (now := time.monotonic()) > self._looked + 0.5:
            used = self._cpu_seconds()
            if used - self._used > _IDLE_CPU_SHARE * (now - self._looked) or not self._was_asleep:
                self._since = now
            self._looked, self._used, self._was_asleep = now, used, False
        return self._looked - self._since
