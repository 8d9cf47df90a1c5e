"""What an application's folder holds.

manifest.json   this module's `Manifest`
root/           each optimized file, at the absolute path of its original
profiles/       each one's profile, likewise
report.html
stamps.json     a cache, by which `app run` knows unchanged files
"""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from hotfold.application.contents import Contents as Contents
from hotfold.application.contents import contents_of as contents_of
from hotfold.application.root import check_name
from hotfold.application.stored import DamageError, encode, load
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, write_output

VERSION = 1
MANIFEST, OUTPUTS, PROFILES, REPORT, STAMPS = "manifest.json", "root", "profiles", "report.html", "stamps.json"
DEBUG_FILES = "debug"


@dataclass(frozen=True)
class Rewrite:
    """An optimized file, and how it came to be."""

    original: Contents
    output: Contents
    recipe: str
    """A digest of the optimizer and its settings. With the same recipe and profile, the output is the same."""
    functions_rewritten: int
    executed_covered: float
    instructions: int
    """Executed in training."""
    taken_branches_before: int
    taken_branches_after: int
    hot_bytes: int
    """The size of the busiest functions that together ran nine tenths of the instructions."""
    busiest: dict[str, float] = field(default_factory=dict)
    """The first few functions, with their shares of the instructions."""
    declined: dict[str, int] = field(default_factory=dict)
    """How many functions that ran stay in place, by reason."""
    notes: list[str] = field(default_factory=list)
    other_names: list[str] = field(default_factory=list)
    """The original's other hard links."""
    samples_profiled: float = 1.0
    """The share of the file's samples that fell in functions of the profile. When it drops, the work has changed."""

    def __post_init__(self) -> None:
        for name in self.other_names:
            check_name(name)


@dataclass(frozen=True)
class Entry:
    path: str
    """Real and absolute."""
    share: float
    """Of the command's CPU time."""
    rewrite: Rewrite | None = None
    reason: str | None = None
    """Why there is no rewrite, as a clause."""
    refused: bool = False
    """Whether it cannot be rewritten, rather than was not chosen."""

    def __post_init__(self) -> None:
        check_name(self.path)


@dataclass(frozen=True)
class Manifest:
    identity: str
    """Random, and kept when the folder is refreshed."""
    program: str
    """The name of the training command's first word. Its arguments may be secret, so they are kept only in a digest."""
    command_digest: str
    cpu_seconds: float
    kernel_share: float
    generated_share: float
    """Code that belongs to no file."""
    files: list[Entry]
    """The busiest first."""
    compared: list[str]
    """What the check compared."""
    varying: list[str]
    only_status: bool

    def __post_init__(self) -> None:
        for path, count in Counter(entry.path for entry in self.files).items():
            if count > 1:
                raise DamageError(f"{path!r} is listed twice")


def output_path(folder: StrPath, path: str) -> Path:
    return Path(folder, OUTPUTS, path.lstrip("/"))


def profile_path(folder: StrPath, path: str) -> Path:
    return Path(folder, PROFILES, path.lstrip("/"))


def debug_path(folder: StrPath, path: str) -> Path:
    """Where gdb looks, once `DEBUG_FILES` is among its debug directories."""
    return Path(folder, DEBUG_FILES, f"{path.lstrip('/')}.debug")


def write_manifest(folder: StrPath, manifest: Manifest) -> None:
    write_output(Path(folder, MANIFEST), encode(manifest, VERSION))


def read_manifest(folder: StrPath) -> Manifest:
    path = Path(folder, MANIFEST)
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        raise HotfoldError(f"{folder} has no {MANIFEST}; name a folder that `hotfold app optimize` wrote.") from None
    except OSError as error:
        raise HotfoldError(f"Cannot read {path}: {error.strerror}.") from error
    return load(path, Manifest, VERSION, "copy the folder again, or remove it and run `hotfold app optimize`")
