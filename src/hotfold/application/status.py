"""Which of an application's optimized files still fit the files under a root."""

import hashlib
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hotfold.application.contents import SETTLED_NS, Digests
from hotfold.application.manifest import STAMPS, Entry, Manifest, output_path, read_manifest
from hotfold.application.record import original_behind
from hotfold.application.root import Root
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

State = Literal["optimized", "skipped", "stale", "installed"]
_WORTH_CACHING_BYTES = 4 << 20  # Hashing less takes a few milliseconds.


@dataclass(frozen=True)
class FileState:
    path: str
    state: State
    reason: str | None = None
    """Why it is skipped or stale, as a clause."""


@dataclass(frozen=True)
class AppStatus:
    files: list[FileState]

    @property
    def stale(self) -> list[FileState]:
        return [file for file in self.files if file.state == "stale"]


@dataclass(frozen=True)
class Covers:
    usable: dict[str, Path]
    """For the real path of each original, and its other hard links, the output to put there."""
    stale: list[FileState]
    installed: list[str]
    """Files that need no cover, as the output is there already."""


def app_status(folder: StrPath, root: StrPath = "/") -> AppStatus:
    """The state of each file of the application in `folder`. Every file is read anew."""
    return AppStatus(file_states(folder, read_manifest(folder), Root(root), Digests()))


def file_states(folder: StrPath, manifest: Manifest, root: Root, digests: Digests) -> list[FileState]:
    return [_state(folder, manifest, entry, root, digests) for entry in manifest.files]


def _state(folder: StrPath, manifest: Manifest, entry: Entry, root: Root, digests: Digests) -> FileState:
    if not (rewrite := entry.rewrite):
        return FileState(entry.path, "skipped", entry.reason)
    try:
        present = digests.of(root.path(entry.path))
        if present is None:
            return FileState(entry.path, "stale", "it is missing")
        if present != rewrite.original:
            # Hard links of one file may each have an output, and then share the first one's.
            twins = (each.rewrite for each in manifest.files if each.rewrite)
            if any((twin.original, twin.output) == (rewrite.original, present) for twin in twins):
                return FileState(entry.path, "installed")
            if original_behind(root, present) != rewrite.original:
                return FileState(entry.path, "stale", "it has changed since it was optimized")
        if digests.of(output := output_path(folder, entry.path)) != rewrite.output:
            return FileState(entry.path, "stale", f"its optimized copy {output} is missing or damaged")
    except HotfoldError as error:
        return FileState(entry.path, "stale", f"it cannot be checked ({str(error).removesuffix('.')})")
    return FileState(entry.path, "optimized")


def require_whole_outputs(folder: StrPath, manifest: Manifest, digests: Digests) -> None:
    for entry in manifest.files:
        if entry.rewrite and digests.of(output := output_path(folder, entry.path)) != entry.rewrite.output:
            raise HotfoldError(f"{output} is missing or damaged; copy {folder} again, or run `hotfold app optimize`.")


def left_out(file: FileState) -> str:
    return f"{file.path} is stale and was left out: {file.reason}."


def find_covers(folder: StrPath) -> Covers:
    """What to put in place on this machine. Files whose stamps are known are not read."""
    manifest, root, digests = read_manifest(folder), Root(), Digests()
    cache = _cache_path(manifest)
    digests.load(Path(folder, STAMPS))
    with suppress(OSError):
        if cache.stat().st_uid == os.geteuid():
            digests.load(cache)
    states = file_states(folder, manifest, root, digests)
    if digests.hashed_bytes > _WORTH_CACHING_BYTES and cache.is_absolute():
        with suppress(OSError, HotfoldError):
            # Under `sudo` the home may be another user's, where our folders would be in the way.
            if next(filter(os.path.exists, cache.parents)).stat().st_uid == os.geteuid():
                cache.parent.mkdir(0o700, parents=True, exist_ok=True)
                digests.save(cache)
    usable: dict[str, Path] = {}
    for entry, file in zip(manifest.files, states, strict=True):
        if entry.rewrite and file.state == "optimized":
            path = root.path(entry.path)
            for link in (path, *root.same_files(path, entry.rewrite.other_names)):
                usable.setdefault(str(link), output_path(folder, entry.path).resolve())
    return Covers(usable, AppStatus(states).stale, [file.path for file in states if file.state == "installed"])


def write_stamps(folder: StrPath) -> None:
    """Call once the folder is complete, to spare `app run` from reading the files."""
    time.sleep(SETTLED_NS / 1e9)
    digests = Digests()
    digests.load(Path(folder, STAMPS))
    file_states(folder, read_manifest(folder), Root(), digests)
    digests.save(Path(folder, STAMPS))


def _cache_path(manifest: Manifest) -> Path:
    """For a folder that was copied, whose own stamps match no file on this machine."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "hotfold", f"{hashlib.sha256(ascii(manifest.identity).encode()).hexdigest()[:32]}.json")
