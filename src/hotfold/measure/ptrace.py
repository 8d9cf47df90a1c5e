"""The `ptrace` system call on x86-64, and the events that it reports."""

import ctypes
import os
import signal
from collections import deque
from resource import struct_rusage
from typing import NamedTuple

from hotfold.measure.namespace import LIBC

# Requests, by the kernel's names without `PTRACE_`.
CONT, GETREGS, SETREGS, SYSCALL = 7, 12, 13, 24
GETEVENTMSG, GETSIGINFO, SETSIGINFO = 0x4201, 0x4202, 0x4203
SEIZE, INTERRUPT, LISTEN, GETSIGMASK, SETSIGMASK = 0x4206, 0x4207, 0x4208, 0x420A, 0x420B
EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_EXIT, EVENT_SECCOMP, EVENT_STOP = 1, 2, 3, 4, 6, 7, 128
O_TRACESYSGOOD, O_EXITKILL = 1, 1 << 20
"""Options. The option that enables an event is `1 << event`."""
CALL_STOP = signal.SIGTRAP | 0x80
_ALL_THREADS = 0x40000000

_ptrace = LIBC.ptrace
_ptrace.argtypes = ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p
_ptrace.restype = ctypes.c_long
_REGISTERS = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss"


class Registers(ctypes.Structure):
    """`orig_rax` is the number of the system call in progress, and negative outside one."""

    _fields_ = (*((name, ctypes.c_long) for name in _REGISTERS.split()), ("segments", ctypes.c_long * 6))


def request(kind: int, thread: int, address: object = 0, data: object = 0) -> None:
    if _ptrace(kind, thread, address, data) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Event(NamedTuple):
    thread: int
    status: int
    usage: struct_rusage


class Events:
    """What `wait4` reports, of all threads. Waiting for one alone could block for ever: a leader's death comes last."""

    def __init__(self) -> None:
        self._set_aside = deque[Event]()

    def next(self) -> Event | None:
        """Does not wait. Raises `ChildProcessError` once no child is left."""
        if self._set_aside:
            return self._set_aside.popleft()
        event = os.wait4(-1, os.WNOHANG | _ALL_THREADS)
        return Event(*event) if event[0] else None

    def next_of(self, thread: int) -> Event:
        while (event := Event(*os.wait4(-1, _ALL_THREADS))).thread != thread:
            self.set_aside(event)
        return event

    def set_aside(self, event: Event) -> None:
        self._set_aside.append(event)
