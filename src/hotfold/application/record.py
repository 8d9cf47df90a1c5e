"""What is installed under a root, and where the originals are saved."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from hotfold.application.contents import Contents, Digests
from hotfold.application.root import Root, check_name
from hotfold.application.stored import load

VERSION = 1
RECORD = "installed.json"


@dataclass(frozen=True)
class Installed:
    """Recorded before the file is replaced. It applies only to those `names` that have the output's contents."""

    identity: str
    """That of the application's folder."""
    names: list[str]
    original: Contents
    output: Contents

    def __post_init__(self) -> None:
        for name in self.names:
            check_name(name)


@dataclass(frozen=True)
class Replacement:
    """The hard links of one file, which are to become those of another."""

    names: list[str]
    old: Contents
    new: Contents

    def __post_init__(self) -> None:
        for name in self.names:
            check_name(name)


@dataclass(frozen=True)
class Record:
    files: list[Installed] = field(default_factory=list)
    pending: list[Replacement] = field(default_factory=list)
    """Under way, or cut short."""
    committed: bool = False
    """Whether all that is pending has been staged, and so is to be finished rather than undone."""

    def original_behind(self, contents: Contents | None) -> Contents | None:
        return next((each.original for each in self.files if each.output == contents), None)


def stores(root: Root) -> list[Path]:
    """Where a record and its originals may be kept, best first."""
    names = ["/var/lib/hotfold", "/.hotfold"]
    if root.folder == Path("/") and os.geteuid():
        names.append(os.path.expanduser("~/.hotfold"))
    return [root.path(name) for name in names]


def read_record(root: Root, store: Path) -> Record:
    path = root.path(root.name(store / RECORD))
    if not os.path.exists(path):
        return Record()
    return load(path, Record, VERSION, "restore it from a backup, or reinstall the packages and remove its folder")


def saved_path(store: Path, original: Contents) -> Path:
    """No loader or plugin scan takes this name for a library."""
    return store / f"{original.sha256}.original"


def original_behind(root: Root, contents: Contents | None) -> Contents | None:
    """The original that an installed file with these contents took the place of."""
    return next(filter(None, (read_record(root, store).original_behind(contents) for store in stores(root))), None)


def saved_original(name: str, root_folder: str = "/") -> Path | None:
    """The saved original of the file, if `app install` put it there. It is not executable, and may not be readable."""
    root = Root(root_folder)
    original = original_behind(root, Digests().of(root.path(name)))
    paths = (saved_path(store, original) for store in stores(root)) if original else ()
    return next(filter(os.path.exists, paths), None)
