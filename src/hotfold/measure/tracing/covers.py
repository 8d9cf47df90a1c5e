"""Put stand-ins in place without a mount namespace: a process that executes or loads a covered file gets its stand-in.

Whatever else reads or writes the file gets the original.
"""

import ctypes
import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hotfold.measure.seccomp import Call
from hotfold.measure.syscalls import AT_FDCWD, Syscall
from hotfold.measure.tracee import SYSCALL_INSTRUCTION, Tracee
from hotfold.measure.tracing.loading import load_in_place
from hotfold.measure.watching import Hook
from hotfold.support.files import StrPath

_O_LARGEFILE = 0x8000
# The flags with which glibc and musl open a library.
_FLAGS = 0xFFFFFFFF & ~_O_LARGEFILE, os.O_RDONLY | os.O_CLOEXEC


class CoverHook(Hook):
    traces = True
    calls = (Call(Syscall.OPEN, 1, *_FLAGS), Call(Syscall.OPENAT, 2, *_FLAGS))

    def __init__(self, covers: Mapping[str, StrPath], follows_copies: bool = False) -> None:
        """With `follows_copies`, any file with the same bytes is covered too: build tools link a program anew."""
        stand_ins = {path: os.path.abspath(stand_in) for path, stand_in in covers.items()}
        self._known: dict[object, str | None] = {_identity(os.stat(path)): each for path, each in stand_ins.items()}
        self._by_contents = {Path(path).read_bytes(): each for path, each in stand_ins.items() if follows_copies}
        self._falling_back: set[int] = set()

    def on_exec(self, thread: Tracee) -> None:
        if stand_in := self._stand_in_for(f"/proc/{thread.id}/exe"):
            try:
                load_in_place(thread, stand_in)
            except ProcessLookupError:
                raise
            except OSError:
                os.kill(thread.id, signal.SIGKILL)  # It may be left with neither program.

    def on_call(self, thread: Tracee) -> None:
        registers, loader = thread.registers, thread.process.loader
        if (
            registers.orig_rax not in (Syscall.OPEN, Syscall.OPENAT)
            or not loader
            or not loader.start < registers.rip <= loader.end
        ):
            return
        if thread.id in self._falling_back:
            self._falling_back.remove(thread.id)
            return
        name, folder = (
            ("rdi", AT_FDCWD) if registers.orig_rax == Syscall.OPEN else ("rsi", ctypes.c_int(registers.rdi).value)
        )
        path = thread.process.read_path(address := getattr(registers, name))
        start = "root" if path.startswith("/") else "cwd" if folder == AT_FDCWD else f"fd/{folder}"
        if stand_in := self._stand_in_for(f"/proc/{thread.id}/{start}/{path}"):
            self._open_instead(thread, name, address, stand_in)

    def _open_instead(self, thread: Tracee, register: str, old_address: int, stand_in: str) -> None:
        setattr(thread.registers, register, thread.put_below_stack(os.fsencode(stand_in) + b"\0"))
        thread.store_registers()
        with thread.signals_blocked():
            has_failed = thread.finish_call() < 0
        registers = thread.registers
        setattr(registers, register, old_address)
        if has_failed:
            registers.rip, registers.rax = registers.rip - len(SYSCALL_INSTRUCTION), registers.orig_rax
            self._falling_back.add(thread.id)
        thread.store_registers()

    def _stand_in_for(self, path: str) -> str | None:
        with suppress(OSError):
            status = os.stat(path)
            identity = _identity(status)
            if identity not in self._known and any(len(data) == status.st_size for data in self._by_contents):
                self._known[identity] = self._by_contents.get(Path(path).read_bytes())
            return self._known.get(identity)
        return None


def _identity(status: os.stat_result) -> object:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
