"""Time commands side by side.

A shared machine changes speed from one second to the next, so whole runs taken in turn differ by tens of percent.
`interleaved` gives each command 30 ms of one core in turn and compares CPU times, which brings that down to about 1 %.
That is unfair to programs that wait or use several cores: for them, `one_by_one` compares elapsed times.
"""

import hashlib
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hotfold.measure.launch import Launch

_TURN_SECONDS = 0.03
_SHORTEST_SECONDS = 1e-6


@dataclass(frozen=True)
class Run:
    seconds: float  # The time to compare.
    cpu_seconds: float
    peak_bytes: int
    status: int
    output_digest: bytes
    last_error_line: str


class _Process:
    def __init__(self, launch: Launch, stack: ExitStack) -> None:
        self._output, self._errors = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        self._started = time.perf_counter()
        self._child = launch.start(subprocess.DEVNULL, self._output, self._errors, own_group=True)
        stack.callback(self._kill)
        self._ended = os.pidfd_open(self._child.pid)
        stack.callback(os.close, self._ended)

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, number)

    def ends_within(self, seconds: float | None) -> bool:
        return bool(select.select([self._ended], [], [], seconds)[0])

    def result(self, by_cpu_time: bool) -> Run:
        _, status, usage = os.wait4(self._child.pid, 0)
        elapsed, cpu = time.perf_counter() - self._started, max(usage.ru_utime + usage.ru_stime, _SHORTEST_SECONDS)
        self._child.returncode = code = os.waitstatus_to_exitcode(status)
        self._output.seek(0)
        self._errors.seek(max(self._errors.seek(0, os.SEEK_END) - 300, 0))
        last_line = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        digest = hashlib.file_digest(self._output, "sha256").digest()
        return Run(cpu if by_cpu_time else elapsed, cpu, usage.ru_maxrss << 10, code, digest, last_line)

    def _kill(self) -> None:
        if self._child.returncode is None:
            self.signal(signal.SIGKILL)
            self._child.wait()


@contextmanager
def _on_one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def interleaved(launches: Sequence[Launch]) -> list[Run]:
    """Run all to their ends, taking short turns on one core."""
    with ExitStack() as stack:
        running = {}
        with _on_one_core():
            for index, launch in enumerate(launches):
                running[index] = _Process(launch, stack)
                running[index].signal(signal.SIGSTOP)
        runs = {}
        while running:
            for index, process in list(running.items()):
                process.signal(signal.SIGCONT)
                if process.ends_within(_TURN_SECONDS):
                    runs[index] = running.pop(index).result(by_cpu_time=True)
                else:
                    process.signal(signal.SIGSTOP)
        return [runs[index] for index in range(len(launches))]


def one_by_one(launches: Sequence[Launch]) -> list[Run]:
    """Run each alone, on all cores."""
    runs = []
    for launch in launches:
        with ExitStack() as stack:
            process = _Process(launch, stack)
            process.ends_within(None)
            runs.append(process.result(by_cpu_time=False))
    return runs


Method = Callable[[Sequence[Launch]], list[Run]]


def rounds_of(launches: Sequence[Launch], rounds: int, method: Method = interleaved) -> Iterator[list[Run]]:
    """Each round's runs, in the order of `launches`. The order in which they start rotates."""
    for number in range(rounds):
        first = number % len(launches)
        runs = method([*launches[first:], *launches[:first]])
        yield runs[len(runs) - first :] + runs[: len(runs) - first]


def cpu_name() -> str:
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in fields}
    return f"{facts.get('model name')} (family {facts.get('cpu family')}, model {facts.get('model')})"
