"""Which of an application's files are worth rewriting, and what an earlier job left for each."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from hotfold.application.contents import Digests
from hotfold.application.manifest import Entry, Manifest, Rewrite, output_path, profile_path
from hotfold.application.root import Root
from hotfold.application.status import file_states
from hotfold.jobs.app.subjects import Stored
from hotfold.measure.sampling import FileTime
from hotfold.support.files import StrPath

LEAST_SHARE = 0.01
TOO_LITTLE = "too little time is spent in it"
EXCLUDED = "it was named by --exclude"


def matches(path: str, pattern: str) -> bool:
    """A pattern without a slash is for the file's name. One with a slash may lead through links, as `/lib/*` does."""
    if "/" not in pattern:
        return fnmatchcase(Path(path).name, pattern)
    return fnmatchcase(path, pattern) or fnmatchcase(path, os.path.realpath(os.path.expanduser(pattern)))


class FileChoice:
    are_scratch = False

    def __init__(
        self, folder: StrPath, earlier: Manifest | None, digest: str, include: Sequence[str], exclude: Sequence[str]
    ) -> None:
        self._folder, self._include, self._exclude = folder, include, exclude
        self._is_same_command = earlier is not None and earlier.command_digest == digest
        self._entries = {entry.path: entry for entry in earlier.files} if earlier else {}
        files = file_states(folder, earlier, Root(), digests := Digests()) if earlier else []
        self._states = {file.path: file.state for file in files}
        self._replaced = {
            path
            for path, entry in self._entries.items()
            if entry.rewrite and self._states[path] != "stale" and digests.of(path) != entry.rewrite.original
        }
        """By this folder's output, an older one or another folder's. There is then no original to train."""

    def reason_against(self, file: FileTime) -> str | None:
        if self._is_excluded(file.path):
            return EXCLUDED
        if file.path in self._replaced:
            return "it is installed already"
        return None if self._matters(file) or self._predecessor(file.path) else TOO_LITTLE

    def stored(self, file: FileTime) -> Stored | None:
        if not (found := self._predecessor(file.path)):
            return None
        path, rewrite = found
        may_suffice = self._is_same_command or not self._matters(file)
        return Stored(rewrite, output_path(self._folder, path), profile_path(self._folder, path), may_suffice)

    def kept(self, ran: set[str]) -> dict[str, Entry]:
        """The earlier outputs that this job has not looked at, and that still hold."""
        return {
            path: entry
            for path, entry in self._entries.items()
            if entry.rewrite
            and self._states[path] != "stale"
            and (os.path.realpath(path) not in ran or path in self._replaced)
            and not any(map(self._is_excluded, (path, *ran.intersection(entry.rewrite.other_names))))
        }

    def unmatched_patterns(self, paths: Sequence[str]) -> list[str]:
        patterns = (*self._include, *self._exclude)
        return [pattern for pattern in patterns if not any(matches(path, pattern) for path in paths)]

    def _is_excluded(self, path: str) -> bool:
        return any(matches(path, pattern) for pattern in self._exclude)

    def _matters(self, file: FileTime) -> bool:
        # Shares vary from run to run, and a file near the limit should not cost a refresh its training runs.
        was_too_little = self._is_same_command and file.path in self._entries and not self._entries[file.path].rewrite
        is_included = any(matches(file.path, pattern) for pattern in self._include)
        return is_included or file.share >= LEAST_SHARE * (2 if was_too_little else 1)

    def _predecessor(self, path: str) -> tuple[str, Rewrite] | None:
        """An upgrade may rename a library: `libz.so.1.3` follows `libz.so.1.2`."""
        gone = (old for old, state in self._states.items() if state == "stale" and not os.path.lexists(old))
        for old in (path, *(old for old in gone if old.partition(".so.")[0] == path.partition(".so.")[0])):
            if old in self._entries and (rewrite := self._entries[old].rewrite):
                return old, rewrite
        return None
