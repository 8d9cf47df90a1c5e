"""A temporary folder from which relative paths lead where they lead from the program.

Programs find libraries (`$ORIGIN`) and data relative to themselves, and choose what to do by their own name. So each
folder on the program's path is made again, filled with links to what the real one holds. Writes through a link reach
the real file at once. What is created, renamed or replaced in the mirror is carried back by `settle`. Deleting a link
deletes nothing: a cleaner of temporary files must not cost the user the real ones.
"""

import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

_MARK = "/./."  # Starts the text of our links, which tells them from the user's wherever they were moved.
_SEARCH_DEPTH = 2


class Mirror:
    def __init__(self, program: StrPath, root: Path) -> None:
        self._real, self._root = Path(program).resolve(), root
        self._own = self._mirrored(self._real)
        self.path = self._own.with_name(Path(program).name)
        """Where the stand-in goes. It has the name by which the program was given, even if that is a link's."""
        self._folders = list(reversed(self._real.parents))
        self._links: set[Path] = set()

    def build(self) -> None:
        """Also brings an existing mirror up to date."""
        taken = {*self._folders, self._real, self._real.with_name(self.path.name)}
        for folder in self._folders:
            mirrored = self._mirrored(folder)
            mirrored.mkdir(0o700, exist_ok=True)
            mirrored.chmod(0o700)
            listed = {folder / name for name in _names_in(folder)} - taken
            for real in listed - self._links:
                self._mirrored(real).symlink_to(f"{_MARK}{real}")
            for real in {link for link in self._links if link.parent == folder} - listed:
                self._mirrored(real).unlink(missing_ok=True)
                self._links.remove(real)
            self._links |= listed
        if self._own != self.path and not self._own.is_symlink():
            self._own.symlink_to(self.path.name)

    def take_permissions(self) -> None:
        """Nobody may do more in the mirror than in the real folders. Only the owner ever writes."""
        for folder in self._folders:
            status = folder.stat()
            mode = stat.S_IMODE(status.st_mode) & 0o055 | (0o700 if os.access(folder, os.W_OK) else 0o500)
            with suppress(OSError):  # Only root can give a folder away, and only root's commands change user.
                os.chown(self._mirrored(folder), status.st_uid, status.st_gid)
            self._mirrored(folder).chmod(mode)

    def settle(self) -> None:
        """Do to the real folders what was done to the mirror."""
        folders = [folder for folder in self._folders if self._mirrored(folder).is_dir()]
        for folder in folders:
            self._mirrored(folder).chmod(0o700)
        scaffolding = {self.path, self._own, *map(self._mirrored, self._folders)}
        entries = {self._mirrored(folder) / name for folder in folders for name in os.listdir(self._mirrored(folder))}
        untouched = {real for real in self._links if _linked_to(self._mirrored(real)) == real}
        gone, self._links = self._links - untouched, untouched
        added = sorted(entries - scaffolding - set(map(self._mirrored, untouched)))
        moved = self._moved_links(gone, added)
        try:
            for place in [place for place, real in moved.items() if not os.path.lexists(real)]:
                del moved[place]  # Another run has renamed the file already.
                place.unlink()
            # Renamed files wait beside their old names, since those may be another's new name.
            waiting = {place: _set_aside(real) for place, real in moved.items()}
            for path in filter(os.path.lexists, added):
                _move(path, self._unmirrored(path))
            for place, file in waiting.items():
                self._unmirrored(place).unlink()
                _move(file, self._unmirrored(place))
        except OSError as error:
            rescue = tempfile.mkdtemp(prefix="hotfold-kept-", dir=self._root.parent.parent)
            for number, path in enumerate(filter(os.path.lexists, added)):
                path.rename(Path(rescue, f"{number}-{path.name}"))
            raise HotfoldError(
                f"Cannot put back what the command wrote beside {self._real}: {error.strerror}; it is in {rescue}."
            ) from error

    def _moved_links(self, gone: set[Path], added: list[Path]) -> dict[Path, Path]:
        """Where each link that left its place now is, and the real file that it stands for."""
        places = [*added, *(path for top in added for path in _below(top, None))]
        places += (path for folder in {real.parent for real in gone} for path in _below(folder, _SEARCH_DEPTH))
        found = {real: place for place in reversed(places) if (real := _linked_to(place)) and real in gone}
        return {place: real for real, place in found.items() if self._unmirrored(place) != real}

    def _unmirrored(self, path: Path) -> Path:
        return Path("/", path.relative_to(self._root)) if path.is_relative_to(self._root) else path

    def _mirrored(self, real: Path) -> Path:
        return self._root.joinpath(*real.parts[1:])


def _set_aside(path: Path) -> Path:
    return path.rename(path.with_name(f".hotfold-{secrets.token_hex(8)}"))


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except PermissionError:
        return []


def _linked_to(path: Path) -> Path | None:
    """The real file, if `path` is one of a mirror's links."""
    with suppress(OSError):
        if (text := os.readlink(path)).startswith(_MARK):
            return Path(text.removeprefix(_MARK))
    return None


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _below(folder: Path, depth: int | None) -> Iterator[Path]:
    """The links in a folder, and in those down to `depth` levels below it. Temporary folders of ours are left out."""
    with suppress(OSError):
        for entry in list(os.scandir(folder)) if _is_folder(folder) else ():
            if entry.is_symlink():
                yield Path(entry)
            elif depth != 0 and entry.is_dir() and not entry.name.startswith("hotfold-"):
                yield from _below(Path(entry), depth and depth - 1)


def _move(source: Path, target: Path) -> None:
    """Also between file systems, keeping the owner. A file at `target` is replaced in one step; folders are joined."""
    status = source.lstat()
    if _linked_to(source) == target:
        source.unlink()
    elif stat.S_ISDIR(status.st_mode) and _is_folder(target):
        for name in os.listdir(source):
            _move(source / name, target / name)
        source.rmdir()
    else:
        try:
            source.replace(target)
        except OSError:
            _copy_and_remove(source, target, status)


def _copy_and_remove(source: Path, target: Path, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        target.mkdir(0o700)
        _move(source, target)
        _give_owner(target, status)
        target.chmod(stat.S_IMODE(status.st_mode))
        return
    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):  # A socket or a pipe holds nothing.
        with tempfile.TemporaryDirectory(prefix=".hotfold-", dir=target.parent) as folder:
            copy = Path(shutil.copy2(source, Path(folder, "copy"), follow_symlinks=False))
            _give_owner(copy, status)
            copy.replace(target)
    source.unlink()


def _give_owner(path: Path, status: os.stat_result) -> None:
    with suppress(OSError):
        os.chown(path, status.st_uid, status.st_gid, follow_symlinks=False)
