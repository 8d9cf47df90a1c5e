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
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from hotfold.measure.digest import digest_of
from hotfold.measure.keeper import Kept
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
        self.errors.seek(max(self.errors.seek(0, os.SEEK_END) - 300, 0))
        last_line = self.errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        cpu, digest = max(ended.cpu_seconds, _SHORTEST_SECONDS), digest_of(self.output, self._own_path)
        return Run(cpu if by_cpu_time else ended.seconds, cpu, ended.peak_bytes, ended.status, digest, last_line)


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
                running[index] = Captured(launch, stack)
                running[index].child.signal(signal.SIGSTOP)
        runs = {}
        while running:
            for index, process in list(running.items()):
                process.child.signal(signal.SIGCONT)
                if process.child.ends_within(_TURN_SECONDS):
                    runs[index] = running.pop(index).result(by_cpu_time=True)
                else:
                    process.child.signal(signal.SIGSTOP)
        return [runs[index] for index in range(len(launches))]


def one_by_one(launches: Sequence[Launch]) -> list[Run]:
    """Run each alone, on all cores."""
    runs = []
    for launch in launches:
        with ExitStack() as stack:
            runs.append(Captured(launch, stack).result())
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
