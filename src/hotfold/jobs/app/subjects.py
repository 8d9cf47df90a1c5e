"""A file that is being optimized, and the scratch files that its steps hand on."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import hotfold
from hotfold.application.manifest import Contents, Rewrite, debug_path
from hotfold.binary.formats.elf.debug_file import open_debug_file
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.program import Program
from hotfold.binary.settings import Settings
from hotfold.measure.stand_ins import Place

_OPTIMIZER = ("binary", "graph", "layout", "profile", "support")


@dataclass(frozen=True)
class Options:
    settings: Settings
    exact: bool
    ignore_failure: bool
    embeds_debug_files: bool = False
    """As for a wheel, which is one file."""

    def debug_link(self, path: str) -> str | None:
        return None if self.embeds_debug_files else debug_path("", path).name

    @cached_property
    def recipe(self) -> str:
        """Changes with the settings, and with any change to the optimizer, so that a refresh takes up its fixes."""
        digest = hashlib.sha256(repr(self.settings).encode())
        for package in _OPTIMIZER:
            for source in sorted(Path(hotfold.__file__).with_name(package).rglob("*.py")):
                digest.update(source.read_bytes())
        return digest.hexdigest()


class Stored(NamedTuple):
    """What an earlier job left for a file."""

    rewrite: Rewrite
    output: Path
    profile: Path
    may_suffice: bool
    """Otherwise the file is trained again, and the new counts are added to these."""


@dataclass(frozen=True)
class Subject:
    names: list[str]
    """Its real path, and the hard links by which the command also ran it."""
    share: float
    samples: Counter[int]
    """By file offset."""
    contents: Contents
    folder: Path
    counts: Path
    stored: Stored | None

    @property
    def path(self) -> str:
        return self.names[0]

    @property
    def original(self) -> Path:
        """All steps read this copy, so that an upgrade during the job cannot mix two builds."""
        return self.folder / "original"

    @property
    def copy(self) -> Path:
        """The one with breakpoints, and later the one that counts."""
        return self.folder / "copy"

    @property
    def profile(self) -> Path:
        return self.folder / "profile"

    @property
    def output(self) -> Path:
        return self.folder / "output"

    @property
    def debug_file(self) -> Path:
        """It exists once an output was built, and is empty if that links to none."""
        return self.folder / "debug"

    @property
    def place(self) -> Place:
        return Place(self.names, self.original)

    def open(self) -> Program:
        file = ElfFile(self.path, self.original.read_bytes())
        program = Program(file, open_debug_file(file, None))
        program.scan_cache = self.folder / "scan"
        return program
