"""The files that a command writes, and that are compared between its runs."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hotfold.measure.digest import digest_of
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, file_version, scratch_folder


class CheckFiles:
    """Each run finds them as the user had them. In the end they are as the first run, the original's, left them."""

    def __init__(self, paths: Iterable[StrPath], backups: Path) -> None:
        self.names = list(dict.fromkeys(os.fspath(path) for path in paths))
        self._backups = backups
        self._versions: dict[str, object] = {}
        self._links = {name: os.readlink(name) for name in self.names if os.path.islink(name)}
        self._has_run = False
        self._save("before")

    def reset(self) -> None:
        if self._has_run:
            self._restore("before")
        self._versions = {name: file_version(name) for name in self.names}

    def digests(self, own_path: StrPath | None) -> dict[str, bytes | None]:
        """Call after each run. A file that the run did not write has none, so a stale one never matches."""
        found: dict[str, bytes | None] = dict.fromkeys(self.names)
        for name in self.names:
            if os.path.isfile(name) and file_version(name) != self._versions[name]:
                with _naming_in_errors(name), open(name, "rb") as stream:
                    found[name] = digest_of(stream, own_path)
        if not self._has_run:
            self._save("after")
            self._has_run = True
        return found

    def finish(self) -> None:
        if self._has_run:
            self._restore("after")

    def _save(self, moment: str) -> None:
        for number, name in enumerate(self.names):
            if os.path.exists(name):
                if not os.path.isfile(name):
                    raise HotfoldError(f"The check file {name} is not a regular file; name each file to compare.")
                with _naming_in_errors(name):
                    shutil.copy2(name, self._backups / f"{moment}-{number}")

    def _restore(self, moment: str) -> None:
        for number, name in enumerate(self.names):
            backup, path = self._backups / f"{moment}-{number}", Path(name).resolve()
            with _naming_in_errors(name):
                if not backup.exists():
                    (path if name in self._links else Path(name)).unlink(missing_ok=True)
                elif not _is_copy(path, backup):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    if not os.access(path, os.W_OK):
                        path.unlink(missing_ok=True)
                    shutil.copy2(backup, path)  # In place, which keeps its owner and its other names.


def _is_copy(path: Path, backup: Path) -> bool:
    if not path.is_file() or path.stat().st_mtime_ns != backup.stat().st_mtime_ns:
        return False
    with path.open("rb") as current, backup.open("rb") as saved:
        return digest_of(current) == digest_of(saved)


@contextmanager
def _naming_in_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HotfoldError(f"Cannot copy or read the check file {name}: {error.strerror}.") from error


def not_written(name: str, program: StrPath) -> HotfoldError:
    return HotfoldError(
        f"The command did not write {name} when it ran {program}; check the path given to --check-file, "
        "and that the command writes the file on every run."
    )


@contextmanager
def check_files_at(paths: Iterable[StrPath], others: Iterable[StrPath]) -> Iterator[CheckFiles]:
    """`others` are the job's own inputs and outputs."""
    paths, taken = list(paths), set(map(os.path.realpath, others))
    for path in paths:
        if os.path.realpath(path) in taken:
            raise HotfoldError(f"The check file {path} is one of hotfold's own inputs or outputs; name another.")
    with scratch_folder() as backups:
        files = CheckFiles(paths, backups)
        try:
            yield files
        finally:
            files.finish()
