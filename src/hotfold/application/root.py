"""A tree of files that stands for a machine: `/`, a chroot or a mounted image."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hotfold.application.stored import DamageError
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

_MAX_LINKS = 40  # As in the kernel.
_IN_NO_NAME = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # The other surrogates stand for bytes that are not UTF-8.


def check_name(name: str) -> None:
    """Stored names are joined to folders, and must not lead out of them."""
    first, *parts = name.split("/")
    if first or not parts or {"", ".", ".."} & set(parts) or _IN_NO_NAME.search(name):
        raise DamageError(f"{name!r} is not a normalized absolute path")


class Root:
    """A *name* is an absolute path as a process chrooted here would write it. A *path* is the one that we open."""

    def __init__(self, folder: StrPath = "/") -> None:
        # An empty string is most likely a variable that was not set.
        if not os.path.isdir(folder):
            raise HotfoldError(f"The root {os.fspath(folder)!r} is not a folder.")
        self.folder = Path(os.path.realpath(folder))

    def path(self, name: str) -> Path:
        """Follows symbolic links as a chroot would, so the result is inside the root. It need not exist."""
        top = str(self.folder).rstrip("/")
        inside, rest, links = "", name.split("/")[::-1], 0
        while rest:
            part = rest.pop()
            if part == "..":
                inside = inside.rpartition("/")[0]
            elif part in ("", "."):
                continue
            elif os.path.islink(link := f"{top}{inside}/{part}"):
                links += 1
                if links > _MAX_LINKS:
                    raise HotfoldError(f"Cannot read {link}: Too many levels of symbolic links.")
                target = os.readlink(link)
                inside = "" if target.startswith("/") else inside
                rest += target.split("/")[::-1]
            else:
                inside += f"/{part}"
        return Path(f"{top}{inside}" or "/")

    def name(self, path: Path) -> str:
        return str("/" / path.relative_to(self.folder))

    def folders_above(self, path: Path) -> list[Path]:
        """Without the root itself."""
        return list(path.parents)[: -len(self.folder.parts)]

    @cached_property
    def mount_points(self) -> set[str]:
        try:
            lines = Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]
        except FileNotFoundError:  # A chroot need not have /proc.
            return set()
        points = (line.split(b" ")[4] for line in lines)
        return {os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), point)) for point in points}

    def hard_links(self, path: Path, likely: Iterable[str] = ()) -> list[Path]:
        """Every path under the root of the file at `path`, sorted. The search ends as soon as it has them all."""
        status = path.stat()
        found = {path, *self.same_files(path, likely)}
        candidates = self._files_around(path)
        while len(found) < status.st_nlink and (candidate := next(candidates, None)):
            with suppress(OSError):
                if os.path.samestat(candidate.stat(), status):
                    found.add(Path(candidate))
        return sorted(found)

    def same_files(self, path: Path, names: Iterable[str]) -> list[Path]:
        """The paths of those of `names` that are the file at `path`."""
        return [other for other in map(self.path, names) if os.path.exists(other) and other.samefile(path)]

    def _files_around(self, path: Path) -> Iterator[os.DirEntry[str]]:
        """The regular files of the same mount, nearest first."""
        device, searched = path.parent.stat().st_dev, path
        while searched != self.folder and str(searched) not in self.mount_points:
            folders = [str(searched.parent)]
            while folders:
                with suppress(OSError):
                    folder = folders.pop()
                    for entry in list(os.scandir(folder)) if os.stat(folder).st_dev == device else ():
                        if entry.path in self.mount_points or entry.path == str(searched):
                            continue
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
                        elif entry.is_file(follow_symlinks=False):
                            yield entry
            searched = searched.parent


def other_names(path: str) -> list[str]:
    """The other hard links of a file of this machine."""
    return [str(link) for link in Root().hard_links(Path(path)) if link != Path(path)]
