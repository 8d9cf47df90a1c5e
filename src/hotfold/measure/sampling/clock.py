"""Sample with the kernel's software clock, through `perf_event_open`. The command is never stopped, and cannot tell.

The keeper opens one event for each CPU, switched off. Its children inherit them, and an `exec` switches them on.
"""

import ctypes
import errno
import mmap
import os
import struct
from contextlib import suppress
from functools import cache

from hotfold.measure.mappings import Mapping, mapping_at
from hotfold.measure.namespace import LIBC
from hotfold.measure.probe import succeeds_in_child
from hotfold.measure.sampling.shares import Tally
from hotfold.measure.syscalls import Syscall
from hotfold.measure.watching import Hook
from hotfold.support.errors import HotfoldError

_CLOSE_ON_EXEC = 8
_SOFTWARE, _CPU_CLOCK = 1, 0
_IP_THREAD_TIME = 7  # The fields of a sample.
# disabled, inherit, exclude_kernel, exclude_hv, mmap, comm, enable_on_exec, task, sample_id_all, mmap2, comm_exec
_FLAGS = sum(1 << bit for bit in (0, 1, 5, 6, 8, 9, 12, 13, 18, 23, 24))
_COMM, _FORK, _SAMPLE, _MMAP2 = 3, 7, 9, 10  # PERF_RECORD_*
_MISC_EXEC = 1 << 13
_HEADER, _WORD = struct.Struct("<IHH"), struct.Struct("<Q")
_SAMPLE_FIELDS, _MMAP2_FIELDS = struct.Struct("<QI4xQ"), struct.Struct("<I4xQQQ8xQ16x")
_HEAD_WORD, _TAIL_WORD = 128, 129
# A process's first sample comes a whole period after its start, so this is short beside the shortest of them.
_PERIOD_SECONDS = 0.0002
_MOST_SAMPLES_PER_SECOND = 80_000
_RING_PAGES = (128, 32, 8)  # The first is what a user may lock by default.


@cache
def can_use_clock() -> bool:
    return succeeds_in_child(_open_rings)


def _period_seconds() -> float:
    return max(_PERIOD_SECONDS, len(os.sched_getaffinity(0)) / _MOST_SAMPLES_PER_SECOND)


def _open_rings() -> list[mmap.mmap]:
    attributes = struct.pack(
        "<IIQQQQQ", _SOFTWARE, 128, _CPU_CLOCK, int(_period_seconds() * 1e9), _IP_THREAD_TIME, 0, _FLAGS
    )
    events = []
    for cpu in range(os.sysconf("SC_NPROCESSORS_CONF")):
        block = ctypes.create_string_buffer(attributes, 128)
        if (event := LIBC.syscall(Syscall.PERF_EVENT_OPEN, block, 0, cpu, -1, ctypes.c_ulong(_CLOSE_ON_EXEC))) >= 0:
            events.append(event)
        elif (number := ctypes.get_errno()) != errno.ENODEV:  # That CPU is offline.
            raise OSError(number, os.strerror(number))
    for pages in _RING_PAGES:
        with suppress(OSError):
            return [mmap.mmap(event, (1 + pages) * mmap.PAGESIZE) for event in events]
    raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))


def _drain(ring: mmap.mmap) -> bytes:
    # The kernel changes these meanwhile, so each is read and written as one word.
    control, size = memoryview(ring).cast("Q"), len(ring) - mmap.PAGESIZE
    head, tail = control[_HEAD_WORD], control[_TAIL_WORD]
    start = mmap.PAGESIZE + tail % size
    data = ring[start : start + head - tail]
    data += ring[mmap.PAGESIZE : mmap.PAGESIZE + head - tail - len(data)]
    control[_TAIL_WORD] = head
    return data


class ClockHook(Hook):
    def __init__(self) -> None:
        try:
            self._rings = _open_rings()
        except OSError as error:
            raise HotfoldError(f"Cannot sample the command: {error.strerror}.") from error
        self._tally = Tally()
        self._mappings: dict[int, tuple[Mapping, ...]] = {}
        self._waiting: list[tuple[int, int, bytes]] = []
        self._paths: dict[tuple[bytes, int], str] = {}
        self._roots: set[str] = set()

    def on_tick(self) -> None:
        """Each CPU has its own ring, so a record is replayed only once all that came before it must have been read."""
        settled = self._waiting[-1][0] if self._waiting else 0
        for data in map(_drain, self._rings):
            position = 0
            while position < len(data):
                kind, misc, size = _HEADER.unpack_from(data, position)
                body = data[position + _HEADER.size : position + size]
                position += size
                if kind in (_SAMPLE, _MMAP2, _FORK) or (kind == _COMM and misc & _MISC_EXEC):
                    self._waiting.append((_WORD.unpack_from(body, len(body) - _WORD.size)[0], kind, body))
        self._waiting.sort()
        for time, kind, body in self._waiting:
            if time <= settled:
                self._replay(kind, body)
        self._waiting = [each for each in self._waiting if each[0] > settled]

    def findings(self) -> object:
        self.on_tick()
        self.on_tick()
        period = _period_seconds()
        return self._tally.shares({owner: count * period for owner, count in self._tally.counts().items()}, "clock")

    def _replay(self, kind: int, body: bytes) -> None:
        if kind == _SAMPLE:
            address, process, _ = _SAMPLE_FIELDS.unpack(body)
            self._tally.add_sample(mapping_at(self._mappings.get(process, ()), address), address)
        elif kind == _MMAP2:
            process, start, size, offset, inode = _MMAP2_FIELDS.unpack_from(body)
            path = self._path(body[_MMAP2_FIELDS.size :].partition(b"\0")[0], inode, process)
            self._tally.add_file(path)
            older = (each for each in self._mappings.get(process, ()) if each.start < start or each.end > start + size)
            self._mappings[process] = (Mapping(start, start + size, offset, path), *older)
        else:
            process, parent = struct.unpack_from("<II", body)
            self._mappings[process] = self._mappings.get(parent, ()) if kind == _FORK else ()

    def _path(self, name: bytes, inode: int, process: int) -> str:
        """The kernel names a file as the process sees it, which may be under another root."""
        if (name, inode) not in self._paths:
            path = os.fsdecode(name)
            if inode and _inode(path) != inode:
                with suppress(OSError):
                    self._roots.add(os.readlink(f"/proc/{process}/root").rstrip("/"))
                path = next((root + path for root in sorted(self._roots) if _inode(root + path) == inode), path)
            self._paths[name, inode] = path
        return self._paths[name, inode]


def _inode(path: str) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ino
    return None
