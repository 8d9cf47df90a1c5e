"""Find which functions a command runs, with a breakpoint at the start of each that is removed when it is first hit."""

import ctypes
import os
import signal
import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from hotfold.measure import ptrace
from hotfold.measure.mappings import DELETED, Mapping
from hotfold.measure.seccomp import Call
from hotfold.measure.syscalls import Syscall
from hotfold.measure.tracee import Process, Tracee, signal_code, status_of
from hotfold.measure.watching import Hook
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

_INT3 = 0xCC
_SI_KERNEL, _SIG_IGN, _SA_RESETHAND = 0x80, 1, 0x80000000
_SIGACTION_BYTES = 32
_PAGE_BYTES, _WINDOW_BYTES = 1 << 12, 1 << 21


@dataclass
class _Armed:
    path: str
    original: bytes
    starts: frozenset[int]
    hit: set[int] = field(default_factory=set)
    hit_by_window: dict[int, list[int]] = field(default_factory=dict)


class EntryTraps:
    """A `Launch.watcher`. The stand-ins that it makes can run only under it."""

    def __init__(self) -> None:
        self._by_name: dict[str, _Armed] = {}
        self._ran: dict[str, set[int]] = {}
        self._failure: str | None = None

    def arm(self, real_path: StrPath, stand_in_path: StrPath, original: bytes, offsets: Iterable[int]) -> bytes:
        """The stand-in, which may run from either path. `offsets` are in the file."""
        armed = _Armed(os.fspath(real_path), original, frozenset(each for each in offsets if original[each] != _INT3))
        self._by_name[os.path.realpath(real_path)] = self._by_name[os.path.realpath(stand_in_path)] = armed
        self._ran[armed.path] = set()
        data = bytearray(original)
        for offset in armed.starts:
            data[offset] = _INT3
        return bytes(data)

    def result(self) -> dict[str, set[int]]:
        """For each real path, the offsets that were reached in any run."""
        if self._failure:
            raise HotfoldError(self._failure)
        return self._ran

    def hook(self) -> Hook:
        return _TrapHook(self._by_name)

    def receive(self, findings: dict[str, set[int]] | str | None) -> None:
        if isinstance(findings, dict):
            for path, offsets in findings.items():
                self._ran[path] |= offsets
        else:
            self._failure = findings or "The process that watched over the command was killed."


class _TrapHook(Hook):
    traces = True
    calls = (Call(Syscall.RT_SIGACTION, 0, 0xFFFFFFFF, signal.SIGTRAP),)

    def __init__(self, by_name: dict[str, _Armed]) -> None:
        self._by_name = by_name
        self._files = list({each.path: each for each in by_name.values()}.values())
        self._failure: str | None = None
        self._postponed: dict[int, bytes] = {}

    def findings(self) -> object:
        return self._failure or {each.path: each.hit for each in self._files}

    def on_call(self, thread: Tracee) -> None:
        registers = thread.registers
        if registers.orig_rax == Syscall.RT_SIGACTION and registers.rsi:
            thread.process.trap_action = thread.process.read(registers.rsi, _SIGACTION_BYTES)

    def on_trap(self, thread: Tracee) -> bool:
        information = thread.signal_information()
        try:
            if signal_code(information) == _SI_KERNEL and self._remove_breakpoint(thread):
                return True
        except ProcessLookupError:
            raise
        except OSError:
            thread.signal_information()  # Raises if it was only killed.
            self._failure = f"The memory of {thread.process.program or 'a process'} is closed to tracing."
            os.kill(thread.process.id, signal.SIGKILL)
            return True
        return self._restore_handler(thread, information)

    def _remove_breakpoint(self, thread: Tracee) -> bool:
        address, process = thread.registers.rip - 1, thread.process
        if not (mapping := thread.mapping_at(address)):
            return False
        offset = address - mapping.start + mapping.file_offset
        armed = self._by_name.get(mapping.name) or self._recognize(process, mapping, offset)
        if not armed or offset not in armed.starts:
            return False
        if offset not in armed.hit:
            armed.hit.add(offset)
            armed.hit_by_window.setdefault(offset // _WINDOW_BYTES, []).append(offset)
            process.write(address, armed.original[offset : offset + 1])
        elif process.read(address, 1) == bytes([_INT3]):  # Otherwise another thread has just removed it.
            _remove_known_breakpoints(process, mapping, armed, offset // _WINDOW_BYTES)
        thread.registers.rip = address
        thread.store_registers()
        return True

    def _recognize(self, process: Process, mapping: Mapping, offset: int) -> _Armed | None:
        """The command may have copied, linked or removed a stand-in."""
        first = offset - offset % _PAGE_BYTES
        found = process.read(mapping.start + first - mapping.file_offset, _PAGE_BYTES)
        named = self._by_name.get(mapping.name.removesuffix(DELETED))
        for armed in [named] if named else self._files:
            pairs = enumerate(zip(found, armed.original[first : first + _PAGE_BYTES], strict=False), first)
            if offset in armed.starts and all(
                new == old or (new == _INT3 and position in armed.starts) for position, (new, old) in pairs
            ):
                return armed
        return None

    def _restore_handler(self, thread: Tracee, information: bytes) -> bool:
        """Restores the handler before the program gets a SIGTRAP of its own. True if that is dropped, or sent again.

        The kernel resets the signal's action if a breakpoint is hit while it is ignored or blocked, as it is in the
        program's own handler and in a new thread.
        """
        if postponed := self._postponed.pop(thread.id, None):
            ptrace.request(ptrace.SETSIGINFO, thread.id, 0, ctypes.create_string_buffer(postponed))
            return False
        if not (action := thread.process.trap_action):
            return False
        handler, flags = struct.unpack_from("<QQ", action)
        if handler <= _SIG_IGN:
            return handler == _SIG_IGN and signal_code(information) <= 0
        if flags & _SA_RESETHAND:
            thread.process.trap_action = None
        if int(status_of(thread.id)[b"SigCgt"], 16) >> (signal.SIGTRAP - 1) & 1:
            return False
        with thread.borrowed():
            thread.call(Syscall.RT_SIGACTION, signal.SIGTRAP, thread.put_below_stack(action), 0, 8)
            own = status_of(thread.id)  # It may have a namespace of its own, and other numbers there.
            thread.call(Syscall.TGKILL, int(own[b"NStgid"].split()[-1]), int(own[b"NSpid"].split()[-1]), signal.SIGTRAP)
        self._postponed[thread.id] = information
        return True


def _remove_known_breakpoints(process: Process, mapping: Mapping, armed: _Armed, window: int) -> None:
    """Spare a process the nearby breakpoints that others have hit, with one write for each run of pages."""
    shift = mapping.start - mapping.file_offset
    offsets = np.sort(np.array(armed.hit_by_window[window]))
    offsets = offsets[(offsets >= mapping.file_offset) & (offsets < mapping.end - shift)]
    original = np.frombuffer(armed.original, np.uint8)
    for run in np.split(offsets, np.flatnonzero(np.diff(offsets // _PAGE_BYTES) > 1) + 1):
        first = int(run[0])
        # The rest is kept as found, since the program may have patched its code.
        code = np.frombuffer(process.read(first + shift, int(run[-1]) + 1 - first), np.uint8).copy()
        with suppress(IndexError):  # Part of it was unmapped meanwhile.
            still_set = run[code[run - first] == _INT3]
            code[still_set - first] = original[still_set]
            process.write(first + shift, code.tobytes())
