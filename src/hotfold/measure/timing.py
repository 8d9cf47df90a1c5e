"""Time commands side by side.

A shared machine changes speed from one second to the next, so whole runs taken in turn differ by tens of percent.
`interleaved` gives each command 30 ms of one core in turn and compares CPU times, which brings that down to about 1 %.
That is unfair to programs that wait or use several cores: for them, `one_by_one` compares elapsed times.
"""

import errno
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

from hotfold.measure.digest import digest_of
from hotfold.measure.keeper import Kept
from hotfold.measure.launch import Launch

_TURN_SECONDS = 0.03
SHORTEST_SECONDS = 1e-6
_Result = TypeVar("_Result")

Waiting = Callable[[Launch, float], None]
"""Called now and then with a run that has not ended, and the seconds that it has had."""


@dataclass(frozen=True)
class Run:
    seconds: float  # The time to compare.
    cpu_seconds: float
    peak_bytes: int
    status: int
    output_digest: bytes
    last_error_line: str
    pace: float = 1.0
    """What some fixed work took meanwhile, where that was measured."""


class Captured:
    """A running command whose output goes to temporary files. It is ended when `stack` closes."""

    def __init__(self, launch: Launch, stack: ExitStack) -> None:
        self.output, self.errors = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        stdin = stack.enter_context(launch.stdin.opened()) if launch.stdin else subprocess.DEVNULL
        self.child = stack.enter_context(Kept(launch, stdin, self.output, self.errors, own_group=True))
        self._own_path = launch.own_path

    def result(self, by_cpu_time: bool = False) -> Run:
        ended = self.child.wait()
        self.child.close()  # What it left running may still be writing.
        if not os.fstatvfs(self.output.fileno()).f_bavail and os.fstatvfs(self.output.fileno()).f_blocks:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))  # Outputs that were cut short might match.
        self.output.seek(0)
        cpu, digest = max(ended.cpu_seconds, SHORTEST_SECONDS), digest_of(self.output, self._own_path)
        seconds = cpu if by_cpu_time else ended.seconds
        return Run(seconds, cpu, ended.peak_bytes, ended.status, digest, last_line(self.errors))


def last_line(stream: IO[bytes]) -> str:
    start = max(os.fstat(stream.fileno()).st_size - 300, 0)
    return os.pread(stream.fileno(), 300, start).decode(errors="replace").strip().rpartition("\n")[2]


@contextmanager
def on_one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def interleaved(launches: Sequence[Launch], waiting: Waiting | None = None) -> list[Run]:
    """Run all to their ends, taking short turns on one core."""
    with ExitStack() as stack:
        running = {}
        with on_one_core():
            for index, launch in enumerate(launches):
                running[index] = Captured(launch, stack)
                running[index].child.signal(signal.SIGSTOP)
        runs, seconds = {}, 0.0
        while running:
            seconds += _TURN_SECONDS
            for index, process in list(running.items()):
                process.child.signal(signal.SIGCONT)
                if process.child.ends_within(_TURN_SECONDS):
                    runs[index] = running.pop(index).result(by_cpu_time=True)
                else:
                    process.child.signal(signal.SIGSTOP)
                    if waiting:
                        waiting(launches[index], seconds)
        return [runs[index] for index in range(len(launches))]


def one_by_one(launches: Sequence[Launch], waiting: Waiting | None = None) -> list[Run]:
    """Run each alone, on all cores."""
    runs = []
    for launch in launches:
        with ExitStack() as stack:
            process, started = Captured(launch, stack), time.monotonic()
            while waiting and not process.child.ends_within(0.5):
                waiting(launch, time.monotonic() - started)
            runs.append(process.result())
    return runs


Method = Callable[[Sequence[Launch]], list[Run]]


def rounds_of(launches: Sequence[Launch], rounds: int, method: Method = interleaved) -> Iterator[list[Run]]:
    """Each round's runs, in the order of `launches`."""
    for number in range(rounds):
        yield in_order_of_round(number, launches, method)


def in_order_of_round(
    number: int, launches: Sequence[Launch], method: Callable[[Sequence[Launch]], list[_Result]]
) -> list[_Result]:
    """The order in which they start rotates, and then turns round, so that none always follows the same other."""
    cycle, first = divmod(number, len(launches))
    order = [(first + step * (-1) ** cycle) % len(launches) for step in range(len(launches))]
    results = dict(zip(order, method([launches[index] for index in order]), strict=True))
    return [results[index] for index in range(len(launches))]


def cpu_name() -> str:
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in fields}
    return f"{facts.get('model name')} (family {facts.get('cpu family')}, model {facts.get('model')})"
