"""Sample by stopping the running threads with `ptrace`, where the kernel's clock is denied.

Many processes end before a sample reaches them. So the CPU time of each program is summed over all its processes, and
then divided as that program's samples are.
"""

import os
import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hotfold.measure.sampling.shares import Tally
from hotfold.measure.tracee import Tracee
from hotfold.measure.tracing.supervisor import MAPPING_CODE
from hotfold.measure.watching import Hook

_PERIOD_SECONDS = 0.002
_MOST_OWN_SHARE = 0.25
_MAP_ANONYMOUS = 0x20
_RESUME_FLAG = 1 << 16
_REPEAT_PREFIXES = (b"\xf2", b"\xf3")
_NANOSECONDS = 1_000_000_000


@dataclass
class _Account:
    """A thread's CPU time, in nanoseconds, when it was last charged to a program, and last sampled."""

    thread: Tracee
    program: str
    charged: int = 0
    sampled: int = 0
    is_awaited: bool = False


class InterruptHook(Hook):
    traces = wants_exits = True

    def __init__(self) -> None:
        self._tally = Tally()
        self._accounts: dict[int, _Account] = {}
        self._spent = Counter[str]()
        self._weights: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
        """By program, and then by the owner of the code. None stands for system calls and page faults."""
        self._random = random.Random(0)

    def on_start(self, thread: Tracee) -> None:
        self._accounts[thread.id] = _Account(thread, thread.process.program)

    def on_exec(self, thread: Tracee) -> None:
        self._charge(thread)
        now = _cpu_nanoseconds(thread.id)
        self._accounts[thread.id] = _Account(thread, thread.process.program, now, now)
        for mapping in thread.process.mappings:
            self._tally.add_file(mapping.name)

    def on_exit(self, thread: Tracee) -> None:
        self._charge(thread)

    def on_call(self, thread: Tracee) -> None:
        registers = thread.registers
        if registers.orig_rax == MAPPING_CODE.number and not registers.r10 & _MAP_ANONYMOUS:
            self._tally.add_file(os.readlink(f"/proc/{thread.id}/fd/{registers.r8 & 0xFFFFFFFF}"))

    def on_tick(self) -> None:
        started = time.process_time()
        for identifier, account in list(self._accounts.items()):
            try:
                if _stat(identifier)[0] == b"R":
                    account.thread.interrupt()
                    account.is_awaited = True
            except OSError:
                del self._accounts[identifier]
        # Irregular, so as not to keep step with the command, and slower if there are very many threads to look at.
        least = (time.process_time() - started) / _MOST_OWN_SHARE
        self.tick_seconds = max(_PERIOD_SECONDS, least) * self._random.uniform(0.5, 1.5)

    def on_interrupt(self, thread: Tracee) -> None:
        if not (account := self._accounts.get(thread.id)) or not account.is_awaited:
            return
        now, address = _cpu_nanoseconds(thread.id), thread.registers.rip
        weight, account.sampled, account.is_awaited = now - account.sampled, now, False
        if weight > 0 and account.program:
            owner = None if _was_in_kernel(thread) else self._tally.add_sample(thread.mapping_at(address), address)
            self._weights[account.program][owner] += weight

    def findings(self) -> object:
        seconds: defaultdict[str, float] = defaultdict(float)
        for program, weights in self._weights.items():
            total = weights.total()
            for owner, weight in weights.items():
                if owner is not None:
                    seconds[owner] += weight / total * max(self._spent[program], total) / _NANOSECONDS
        return self._tally.shares(seconds, "ptrace")

    def _charge(self, thread: Tracee) -> None:
        if account := self._accounts.pop(thread.id, None):
            self._spent[account.program] += max(_cpu_nanoseconds(thread.id) - account.charged, 0)


def _was_in_kernel(thread: Tracee) -> bool:
    """The CPU sets the resume flag at a fault, and when it is interrupted in a repeated string instruction."""
    registers = thread.registers
    if registers.orig_rax >= 0:
        return True
    return bool(registers.eflags & _RESUME_FLAG) and thread.process.read(registers.rip, 1) not in _REPEAT_PREFIXES


def _stat(thread: int) -> list[bytes]:
    """The fields of the thread's `stat` file that follow its name."""
    descriptor = os.open(f"/proc/{thread}/task/{thread}/stat", os.O_RDONLY)
    try:
        return os.read(descriptor, 512).rpartition(b")")[2].split(None, 13)
    finally:
        os.close(descriptor)


def _cpu_nanoseconds(thread: int) -> int:
    with suppress(FileNotFoundError):  # Not every kernel keeps it.
        if exact := int(Path(f"/proc/{thread}/schedstat").read_bytes().split()[0]):
            return exact
    user, system = _stat(thread)[11:13]
    return (int(user) + int(system)) * _NANOSECONDS // os.sysconf("SC_CLK_TCK")
