"""What /proc tells of a running command's processes. Any of them may end while it is being read."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_STATE, _PARENT, _REAPED_USER, _REAPED_SYSTEM, _IGNORED_SIGNALS = 0, 1, 13, 14, 30  # Fields of `stat`, after the name.
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_TCP_LISTEN, _UNIX_ACCEPTS = "0A", "00010000"


class Processes:
    """The descendants of a keeper."""

    def __init__(self, keeper: int) -> None:
        self._keeper = keeper
        self._parents: dict[int, int] = {}

    def members(self) -> list[int]:
        """Parents come before their children. An orphan stays a member, as the keeper adopts it."""
        present = set(map(int, filter(str.isdecimal, os.listdir("/proc"))))
        for process in present - self._parents.keys():
            if fields := _stat(process):
                self._parents[process] = int(fields[_PARENT])
        self._parents = {process: parent for process, parent in self._parents.items() if process in present}
        children: dict[int, list[int]] = {}
        for process, parent in self._parents.items():
            if parent and parent not in present and (fields := _stat(process)):
                parent = self._parents[process] = int(fields[_PARENT])
            children.setdefault(parent, []).append(process)
        found = [self._keeper]
        for process in found:
            found += children.pop(process, [])
        return found[1:]

    def threads(self) -> list[int]:
        return [int(name) for process in self.members() for name in _names_in(f"/proc/{process}/task")]

    def runnable(self) -> int | None:
        """How many threads run or wait for a core. None if no thread is alive."""
        states = [fields[_STATE] for thread in self.threads() if (fields := _stat(f"{thread}/task/{thread}"))]
        return states.count(b"R") if set(states) - {b"Z", b"X"} else None

    def cpu_seconds(self) -> float:
        """So far, with the threads that ended, and the processes that ended and were waited for."""
        for _ in range(10):
            members = self.members()
            total = sum(map(_reaped_seconds, (self._keeper, *members))) + sum(map(_own_seconds, members))
            if set(members) <= set(self.members()):  # Or the time of one may have moved to its parent meanwhile.
                break
        return total

    def reaped_seconds(self) -> float:
        """The part of `cpu_seconds` that is known only in ticks."""
        return sum(map(_reaped_seconds, (self._keeper, *self.members())))

    def discards_children(self) -> bool:
        """Whether a process ignores SIGCHLD. The kernel then discards the CPU time of its children."""
        masks = (int(fields[_IGNORED_SIGNALS]) for process in self.members() if (fields := _stat(process)))
        return any(mask >> signal.SIGCHLD - 1 & 1 for mask in masks)

    def files_open_for_writing(self) -> set[str]:
        found = set()
        for process in self.members():
            for link, target in _descriptors(process):
                with suppress(OSError):
                    if os.lstat(link).st_mode & 0o200 and os.path.isfile(target):
                        found.add(target)
        return found

    def only_listens(self) -> bool:
        """Whether there is a listening socket, and no process beside its owners, their ancestors and their workers."""
        members, sockets = self.members(), _listening_sockets()
        serving: set[int] = set()
        for process in members:
            if self._parents[process] in serving or any(target in sockets for _, target in _descriptors(process)):
                serving.add(process)
        return bool(serving) and set(members) <= serving | {self._parents[process] for process in members}


def _stat(process: int | str) -> list[bytes]:
    with suppress(OSError), open(f"/proc/{process}/stat", "rb", buffering=0) as stream:
        return stream.read(4096).rpartition(b")")[2].split()
    return []


def _names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []


def _own_seconds(process: int) -> float:
    with suppress(OSError):
        return time.clock_gettime(~process << 3 | 2)  # What clock_getcpuclockid gives.
    return 0.0


def _reaped_seconds(process: int) -> float:
    fields = _stat(process)
    return (int(fields[_REAPED_USER]) + int(fields[_REAPED_SYSTEM])) / _TICKS_PER_SECOND if fields else 0.0


def _descriptors(process: int) -> Iterator[tuple[str, str]]:
    for name in _names_in(f"/proc/{process}/fd"):
        with suppress(OSError):
            yield (link := f"/proc/{process}/fd/{name}"), os.readlink(link)


def _listening_sockets() -> set[str]:
    found: set[str] = set()
    for table, listening, inode in (("tcp", _TCP_LISTEN, 9), ("tcp6", _TCP_LISTEN, 9), ("unix", _UNIX_ACCEPTS, 6)):
        with suppress(OSError):
            rows = map(str.split, Path("/proc/net", table).read_text("latin-1").split("\n")[1:])
            found.update(f"socket:[{row[inode]}]" for row in rows if len(row) > inode and row[3] == listening)
    return found
