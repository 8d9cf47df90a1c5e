"""Replace files under a root, so that a kill or a power cut at any moment loses nothing.

1. The record names what is pending.
2. Originals are saved, and each new file is staged beside each name that it will take, as hard links of one file.
3. The record says that this is committed.
4. Each staged link is renamed over its name, if that still holds the old file.
5. The record forgets what was pending.

Each step is on disk before the next begins. Whoever opens the store next undoes a replacement that stopped before
step 3, and finishes one that stopped after it. So a name always holds a whole file, and hard links end up together.
"""

import fcntl
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hotfold.application.contents import Contents, Digests
from hotfold.application.record import RECORD, VERSION, Installed, Record, Replacement, read_record, saved_path, stores
from hotfold.application.root import Root
from hotfold.application.stored import encode
from hotfold.support.attributes import take_over
from hotfold.support.errors import HotfoldError

_PARTIAL = "partial"


@dataclass(frozen=True)
class Change:
    replacement: Replacement
    source: Path
    """Holds the new contents."""
    installed: Installed | None = None
    """None if an original is put back."""


@contextmanager
def open_store(root: Root) -> Iterator["Store"]:
    """Waits for any other install under the root. The lock is on the root itself, so it leaves no file behind."""
    with _failing_to("lock", root.folder):
        lock = os.open(root.folder, os.O_RDONLY)
    try:
        with _failing_to("lock", root.folder):
            fcntl.flock(lock, fcntl.LOCK_EX)
        store = Store(root)
        store.settle()
        yield store
    finally:
        os.close(lock)


class Store:
    def __init__(self, root: Root) -> None:
        self.root, self.digests = root, Digests()
        places = stores(root)
        writable = [place for place in places if os.access(place, os.W_OK)]
        writable += [place for place in places if not os.path.exists(place) and os.access(place.parent, os.W_OK)]
        self.folder = (writable or places)[0]
        self.record = read_record(root, self.folder)

    def holders(self, installed: Installed) -> list[Path]:
        """The paths of `installed` that still hold its output: no upgrade has replaced them."""
        return [path for path in map(self.root.path, installed.names) if self.contents(path) == installed.output]

    def contents(self, path: Path) -> Contents | None:
        if str(path) in self.root.mount_points:
            raise HotfoldError(f"{path} is a mount point, as inside `hotfold app run`, so it cannot be replaced here.")
        return self.digests.of(path)

    def has_saved(self, original: Contents) -> bool:
        return self.digests.of(saved_path(self.folder, original)) == original

    def add(self, files: Iterable[Installed]) -> None:
        if new := [each for each in files if each not in self.record.files]:
            self._write(replace(self.record, files=[*self.record.files, *new]))

    def apply(self, changes: Sequence[Change]) -> None:
        """A failure while staging, such as a full disk, leaves every file as it was."""
        if not changes:
            return
        try:
            self.add(change.installed for change in changes if change.installed)
            self._write(replace(self.record, pending=[change.replacement for change in changes]))
            for change in changes:
                if change.installed:
                    self._save(self.root.path(change.replacement.names[0]), change.installed.original)
                self._stage(change)
            self._write(replace(self.record, committed=True))
        except BaseException:
            # The first error is the one to report, and the next run can clean up too.
            with suppress(HotfoldError):
                self.record = read_record(self.root, self.folder)
                self.settle()
            raise
        self.settle()

    def settle(self) -> None:
        """Finish or undo what is pending."""
        if not self.record.pending:
            return
        try:
            for replacement in self.record.pending if self.record.committed else ():
                self._finish(replacement)
        except HotfoldError:
            self._drop_pending()  # Or a file that cannot be replaced would stop every later command.
            raise
        self._drop_pending()

    def tidy(self, is_concerned: Callable[[Installed], bool]) -> None:
        """Forget those of these installs that no longer hold, with their originals. An empty store is removed."""
        if not os.access(self.folder, os.W_OK):
            return
        kept = [each for each in self.record.files if not is_concerned(each) or self.holders(each)]
        with _failing_to("clean up", self.folder):
            (self.folder / _PARTIAL).unlink(missing_ok=True)
            for original in {each.original for each in self.record.files} - {each.original for each in kept}:
                saved_path(self.folder, original).unlink(missing_ok=True)
            if not kept:
                (self.folder / RECORD).unlink(missing_ok=True)
                self.record = Record()
                if not os.listdir(self.folder) and not os.path.ismount(self.folder):
                    self.folder.rmdir()
            elif kept != self.record.files:
                self._write(Record(kept))

    def _write(self, record: Record) -> None:
        with _failing_to("write", self.folder / RECORD):
            self.folder.mkdir(exist_ok=True)
            if not self.record.files:
                self.folder.chmod(0o755)  # Any user's `app run` reads the record.
                _sync(self.folder.parent)
            with self._publishing(self.folder / RECORD, 0o644) as partial, partial.open("xb") as stream:
                stream.write(encode(record, VERSION))
        self.record = record

    def _save(self, path: Path, original: Contents) -> None:
        """A plain copy, without the original's rights: an upgrade must leave no old set-ID program to run."""
        if self.has_saved(original):
            return
        folders = self.root.folders_above(path)
        with _failing_to("save", f"{path} in {self.folder}"):
            is_public = path.stat().st_mode & stat.S_IROTH and all(
                folder.stat().st_mode & stat.S_IXOTH for folder in folders
            )
            with self._publishing(saved_path(self.folder, original), 0o644 if is_public else 0o600) as partial:
                _copy(path, partial, original)

    @contextmanager
    def _publishing(self, path: Path, mode: int) -> Iterator[Path]:
        partial = self.folder / _PARTIAL
        partial.unlink(missing_ok=True)
        try:
            yield partial
            partial.chmod(mode)
            _sync(partial)
            partial.replace(path)
            _sync(self.folder)
        finally:
            partial.unlink(missing_ok=True)

    def _stage(self, change: Change) -> None:
        first, *others = map(self.root.path, change.replacement.names)
        with _failing_to("replace", first):
            status, staged = first.stat(), _staged(first)
            staged.unlink(missing_ok=True)
            _copy(change.source, staged, change.replacement.new)
            if lost := take_over(staged, first):
                raise HotfoldError(f"Cannot replace {first} and keep its owner and attributes. {lost[0]}")
            # With its old time, make rebuilds neither this file nor what depends on it.
            os.utime(staged, ns=(status.st_atime_ns, status.st_mtime_ns))
        for other in others:
            with _failing_to("replace", other):
                _staged(other).unlink(missing_ok=True)
                os.link(staged, _staged(other))
        with _failing_to("replace", first):
            for path in (staged, *{path.parent for path in (first, *others)}):
                _sync(path)

    def _finish(self, replacement: Replacement) -> None:
        paths = [path for path in map(self.root.path, replacement.names) if os.path.exists(_staged(path))]
        versions = {path: _version(path) for path in paths}
        for path in [path for path in paths if self.contents(path) == replacement.old]:
            with _failing_to("replace", path):
                # Hashing took time, in which an upgrade may have come.
                if _version(path) == versions[path] and _rights(path) == _rights(_staged(path)):
                    _staged(path).replace(path)

    def _drop_pending(self) -> None:
        paths = [self.root.path(name) for replacement in self.record.pending for name in replacement.names]
        for path in filter(lambda path: os.path.lexists(_staged(path)), paths):
            with _failing_to("remove", _staged(path)):
                _staged(path).unlink()
        for folder in filter(os.path.isdir, {path.parent for path in paths}):
            with _failing_to("write", folder):
                _sync(folder)
        self._write(Record(self.record.files))


def _staged(path: Path) -> Path:
    return path.with_name(f".hotfold-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}")


def _version(path: Path) -> object:
    """Without the ctime, which replacing another hard link changes."""
    with suppress(OSError):
        status = path.lstat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _rights(path: Path) -> tuple[int, int, int]:
    status = path.lstat()
    return status.st_uid, status.st_gid, status.st_mode


def _copy(source: Path, target: Path, expected: Contents) -> None:
    target.touch(0o600, exist_ok=False)
    shutil.copyfile(source, target)
    if Digests().of(target) != expected:
        raise HotfoldError(f"{source} changed while it was being copied; run the command again.")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _failing_to(verb: str, subject: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HotfoldError(f"Cannot {verb} {subject}: {error.strerror}.") from error
