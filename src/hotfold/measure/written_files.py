"""Notice which files a command writes, without slowing it or needing any privilege.

inotify watches the likely folders: those below the current one, the home and temporary folders, and those of the paths
that the command names, or that the files which it names do. Files elsewhere are seen if they are open when we look.
"""

import os
import re
import stat
import struct
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

from hotfold.measure.namespace import LIBC
from hotfold.measure.stand_ins import file_clock_ns

_IN_MODIFY, _IN_CLOSE_WRITE, _IN_MOVED_TO, _IN_CREATE, _IN_ISDIR = 0x2, 0x8, 0x80, 0x100, 0x40000000
_EVENT = struct.Struct("iI4xI")
_MAX_ENTRIES, _MAX_FOLDERS = 20_000, 1_000  # The nearest are looked at first.
_MAX_SEARCHED_BYTES = 1 << 20
_WORD = re.compile(r"""[^\s'"=<>;|&(),:]+""")
_ABSOLUTE_PATH = re.compile(rb"(?:/[\w.+-]+){2,}")
_NAMELESS = re.compile(r"#\d+")  # What inotify calls a file of O_TMPFILE. The next one may get the same number.
_SKIPPED = (".", "hotfold-")
_NO_FILES = ("/dev/pts", "/proc", "/sys")


class WrittenFiles:
    def __init__(self, watcher: int, folders: Iterable[str], named: Collection[str]) -> None:
        self._watcher, self._named = watcher, named
        self._folders: dict[int, str] = {}
        for folder in folders:
            self._watch(folder)
        self._events: dict[str, int] = {}
        self._started = file_clock_ns()

    def start(self) -> None:
        self.look(())
        self._events, self._started = {}, file_clock_ns()

    def look(self, open_for_writing: Iterable[str]) -> None:
        """Call often during a run: the kernel's queue is short."""
        for path in open_for_writing:
            self._add(path, _IN_CLOSE_WRITE | (_IN_MODIFY if self._has_changed(path) else 0))
        with suppress(OSError):
            data, offset = os.read(self._watcher, 1 << 20), 0
            while offset < len(data):
                watch, mask, size = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + size
                name = os.fsdecode(data[offset - size : offset].rstrip(b"\0"))
                if name and not _NAMELESS.fullmatch(name):
                    add = self._add_folder if mask & _IN_ISDIR else self._add
                    add(os.path.join(self._folders[watch], name), mask)

    def written(self) -> set[str]:
        """Since `start`. Another program's log is left out, as it stays open; so is a database that was only read."""
        self.look(())
        return {
            path
            for path, mask in self._events.items()
            if mask & _IN_MOVED_TO
            or (mask & _IN_CLOSE_WRITE and (mask & (_IN_MODIFY | _IN_CREATE) or self._has_changed(path)))
            if os.path.isfile(path) or not os.path.exists(path)
        }

    def _add(self, path: str, mask: int) -> None:
        self._events[path] = self._events.get(path, 0) | mask

    def _add_folder(self, path: str, mask: int) -> None:
        """A new one may be filled, or gone again, before it is watched."""
        is_likely = not is_temporary(path) or any(f"{each}/".startswith(f"{path}/") for each in self._named)
        if mask & (_IN_CREATE | _IN_MOVED_TO) and is_likely and not os.path.basename(path).startswith(_SKIPPED):
            self._add(path, _IN_MOVED_TO)
            for folder in _below(path):
                self._watch(folder)
                with suppress(OSError):
                    for name in os.listdir(folder):
                        self._add(os.path.join(folder, name), _IN_MOVED_TO)

    def _watch(self, folder: str) -> None:
        events = _IN_MODIFY | _IN_CLOSE_WRITE | _IN_MOVED_TO | _IN_CREATE
        self._folders[LIBC.inotify_add_watch(self._watcher, os.fsencode(folder), events)] = folder

    def _has_changed(self, path: str) -> bool:
        with suppress(OSError):
            return os.stat(path).st_ctime_ns >= self._started
        return False


@contextmanager
def watching_writes(words: Iterable[str]) -> Iterator[WrittenFiles]:
    """`words` are those of the command, and the paths of its programs and of its input."""
    named = {path for word in words for path in (word, word[2:], *_WORD.findall(word)) if path}  # Also `-oFILE`.
    named |= {path for each in named for path in _paths_in(each)}
    places = {os.path.realpath(path) for path in named}
    folders = {*places, *map(os.path.dirname, places), *_below(os.getcwd())}
    folders |= {*_temporary_folders(), os.path.realpath(os.path.expanduser("~"))}
    folders = {each for each in folders if os.path.isdir(each) and not each.startswith(_NO_FILES)}
    watcher = LIBC.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
    try:
        yield WrittenFiles(watcher, folders, places)
    finally:
        LIBC.close(watcher)


def is_temporary(path: str) -> bool:
    """Other programs write there all the time, and inotify does not say who wrote."""
    return os.path.dirname(path) in _temporary_folders()


def _temporary_folders() -> set[str]:
    return set(map(os.path.realpath, (tempfile.gettempdir(), "/tmp")))


def _paths_in(path: str) -> list[str]:
    with suppress(OSError):
        if stat.S_ISREG(os.stat(path).st_mode) and not os.path.realpath(path).startswith(_NO_FILES):
            with open(path, "rb") as stream:
                found = dict.fromkeys(_ABSOLUTE_PATH.findall(stream.read(_MAX_SEARCHED_BYTES)))
            return list(map(os.fsdecode, found))[:_MAX_FOLDERS]
    return []


def _below(top: str) -> list[str]:
    """Hidden folders are left out: in a home folder, other programs write there all the time."""
    found, room = [top], _MAX_ENTRIES
    for folder in found:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                room -= 1
                if room < 0 or len(found) == _MAX_FOLDERS:
                    return found
                is_skipped = entry.name.startswith(_SKIPPED) or entry.path in _NO_FILES
                if not is_skipped and entry.is_dir(follow_symlinks=False):
                    found.append(entry.path)
    return found
