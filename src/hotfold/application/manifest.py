"""What an application's folder holds.

manifest.json   this module's `Manifest`
root/           each optimized file, at the absolute path of its original
profiles/       each one's profile, likewise
report.html
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hotfold.files import StrPath, read_input, write_output

VERSION = 1
MANIFEST, OUTPUTS, PROFILES, REPORT = "manifest.json", "root", "profiles", "report.html"
_MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class Contents:
    size: int
    sha256: str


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


@dataclass(frozen=True)
class Entry:
    path: str
    """Real and absolute."""
    share: float
    """Of the command's CPU time."""
    rewrite: Rewrite | None = None
    reason: str | None = None
    """Why there is no rewrite, as a clause."""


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


def output_path(folder: StrPath, path: str) -> Path:
    return Path(folder, OUTPUTS, path.lstrip("/"))


def profile_path(folder: StrPath, path: str) -> Path:
    return Path(folder, PROFILES, path.lstrip("/"))


def write_manifest(folder: StrPath, manifest: Manifest) -> None:
    text = json.dumps({"version": VERSION, **asdict(manifest)}, indent=2)
    write_output(Path(folder, MANIFEST), f"{text}\n".encode())


def read_manifest(folder: StrPath) -> Manifest:
    fields = json.loads(read_input(Path(folder, MANIFEST), _MAX_BYTES))
    del fields["version"]
    for entry in fields["files"]:
        if rewrite := entry["rewrite"]:
            entry["rewrite"] = Rewrite(**rewrite | {key: Contents(**rewrite[key]) for key in ("original", "output")})
    return Manifest(**fields | {"files": [Entry(**entry) for entry in fields["files"]]})
