"""A traced thread and its process: registers, memory, mappings, and system calls made in its name."""

import ctypes
import errno
import os
import signal
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hotfold.measure import ptrace
from hotfold.measure.mappings import Mapping, mapping_at, read_mappings
from hotfold.measure.ptrace import Registers, request

SYSCALL_INSTRUCTION = b"\x0f\x05"
_RED_ZONE_BYTES, _MAX_PATH_BYTES, _SIGINFO_BYTES = 128, 4096, 128


class Process:
    """A traced process, from one `exec` to the next."""

    def __init__(self, identifier: int, parent: "Process | None" = None) -> None:
        self.id = identifier
        self.program: str = parent.program if parent else ""
        self.loader: Mapping | None = parent.loader if parent else None
        """The code in which it started: the dynamic loader's, or that of a static program."""
        self.trap_action: bytes | None = parent.trap_action if parent else None
        """The last `struct sigaction` that it set for SIGTRAP."""
        self.mappings: list[Mapping] = parent.mappings if parent else []
        """Code only. It may lack the latest, and is emptied whenever new code may replace old."""
        self._memory = -1
        with suppress(OSError):  # Opened now, since it may give up its privileges later, which would lock us out.
            self._memory = os.open(f"/proc/{identifier}/mem", os.O_RDWR)

    def __del__(self) -> None:
        if self._memory >= 0:
            os.close(self._memory)

    def read(self, address: int, size: int) -> bytes:
        """Short if unmapped memory follows."""
        if address < 0:
            raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))
        return os.pread(self._memory, size, address)

    def read_path(self, address: int) -> str:
        return os.fsdecode(self.read(address, _MAX_PATH_BYTES).partition(b"\0")[0])

    def write(self, address: int, data: bytes) -> None:
        if os.pwrite(self._memory, data, address) != len(data):
            raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))


class Tracee:
    def __init__(self, identifier: int, process: Process, events: ptrace.Events) -> None:
        self.id, self.process, self._events = identifier, process, events
        self.is_group_stopped = False
        self._registers = Registers()
        self._are_registers_read = False
        self._gadget = 0

    @property
    def registers(self) -> Registers:
        """Changes count after `store_registers`."""
        if not self._are_registers_read:
            request(ptrace.GETREGS, self.id, 0, ctypes.byref(self._registers))
            self._are_registers_read = True
        return self._registers

    def store_registers(self) -> None:
        request(ptrace.SETREGS, self.id, 0, ctypes.byref(self._registers))

    def resume(self, signal_number: int = 0, how: int = ptrace.CONT) -> None:
        self._are_registers_read = False
        request(how, self.id, 0, signal_number)

    def interrupt(self) -> None:
        request(ptrace.INTERRUPT, self.id)

    def event_message(self) -> int:
        message = ctypes.c_ulong()
        request(ptrace.GETEVENTMSG, self.id, 0, ctypes.byref(message))
        return message.value

    def signal_information(self) -> bytes:
        information = ctypes.create_string_buffer(_SIGINFO_BYTES)
        request(ptrace.GETSIGINFO, self.id, 0, information)
        return information.raw

    def mapping_at(self, address: int) -> Mapping | None:
        if found := mapping_at(self.process.mappings, address):
            return found
        self.process.mappings = read_mappings(self.id)
        return mapping_at(self.process.mappings, address)

    def put_below_stack(self, data: bytes) -> int:
        """Returns the address of `data`, which stays there until the thread resumes."""
        address: int = (self.registers.rsp - _RED_ZONE_BYTES - len(data)) & ~15
        self.process.write(address, data)
        return address

    def finish_call(self) -> int:
        """Runs to the end of the system call in progress, and returns its result."""
        self._run_to_call_stop()
        return int(self.registers.rax)

    @contextmanager
    def signals_blocked(self) -> Iterator[None]:
        mask, everything = ctypes.c_long(), ctypes.c_long(-1)
        request(ptrace.GETSIGMASK, self.id, 8, ctypes.byref(mask))
        request(ptrace.SETSIGMASK, self.id, 8, ctypes.byref(everything))
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                request(ptrace.SETSIGMASK, self.id, 8, ctypes.byref(mask))

    @contextmanager
    def borrowed(self) -> Iterator[Registers]:
        """Lets `call` inject system calls, from a stop outside one. The thread resumes with the yielded registers."""
        saved = Registers.from_buffer_copy(self.registers)
        self._gadget = self._find_syscall_instruction()
        with self.signals_blocked():
            try:
                yield saved
            except ThreadEndedError:
                raise  # Its number may be another thread's by now.
            except OSError:
                self._restore(saved)
                raise
            self._restore(saved)

    def _restore(self, saved: Registers) -> None:
        self._registers = saved
        self.store_registers()

    def call(self, number: int, *arguments: int) -> int:
        registers = self.registers
        registers.rip, registers.rax, registers.orig_rax = self._gadget, number, -1
        for name, value in zip(("rdi", "rsi", "rdx", "r10", "r8", "r9"), arguments, strict=False):
            setattr(registers, name, value)
        self.store_registers()
        self._run_to_call_stop()
        if (result := self.finish_call()) < 0:
            raise OSError(-result, os.strerror(-result))
        return result

    def _run_to_call_stop(self) -> None:
        was_told_to_stop = False
        while True:
            self.resume(how=ptrace.SYSCALL)
            event = self._events.next_of(self.id)
            kind, number = event.status >> 16, os.WSTOPSIG(event.status)
            if not os.WIFSTOPPED(event.status) or kind in (ptrace.EVENT_EXIT, ptrace.EVENT_EXEC):
                self._events.set_aside(event)
                raise ThreadEndedError(errno.ESRCH, os.strerror(errno.ESRCH))
            if number == ptrace.CALL_STOP:
                break
            if number == signal.SIGSTOP:
                was_told_to_stop = True
            elif not kind:  # All signals are blocked, so this is a fault, and would come again.
                raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))
        if was_told_to_stop:
            os.kill(self.process.id, signal.SIGSTOP)

    def _find_syscall_instruction(self) -> int:
        for mapping in sorted(read_mappings(self.id), key=lambda each: each.name != "[vdso]"):
            if (found := self.process.read(mapping.start, mapping.end - mapping.start).find(SYSCALL_INSTRUCTION)) >= 0:
                return mapping.start + found
        raise OSError(errno.ENOEXEC, os.strerror(errno.ENOEXEC))


class ThreadEndedError(ProcessLookupError):
    """It was killed during an injected call. Its last event is still to be handled, so it must not be resumed."""


def status_of(thread: int) -> dict[bytes, bytes]:
    lines = Path(f"/proc/{thread}/status").read_bytes().split(b"\n")
    return {key: value.strip() for key, _, value in (line.partition(b":") for line in lines)}


def signal_code(information: bytes) -> int:
    """`si_code`: positive if the kernel raised the signal."""
    return int(struct.unpack_from("<i", information, 8)[0])
