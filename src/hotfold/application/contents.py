"""Telling files apart by their bytes, without reading large ones again and again."""

import hashlib
import json
import os
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hotfold.application.stored import DamageError
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input, write_output

SETTLED_NS = 30_000_000
"""File times advance in ticks of up to 10 ms. Once a file is this old, another write gives it another ctime."""
_MAX_STAMPS_BYTES = 16 << 20


@dataclass(frozen=True)
class Contents:
    size: int
    sha256: str

    def __post_init__(self) -> None:
        if len(self.sha256) != 64 or self.sha256.strip("0123456789abcdef"):
            raise DamageError(f"{self.sha256[:80]!r} is not a SHA-256 digest")


def contents_of(path: StrPath) -> Contents:
    if contents := Digests().of(path):
        return contents
    raise HotfoldError(f"Cannot read {path}: it is missing, or not a regular file.")


class Digests:
    """Hashes each file once. A digest is kept under the file's stamp, whose ctime every write changes."""

    def __init__(self) -> None:
        self._loaded: dict[str, Contents] = {}
        self._used: dict[str, Contents] = {}
        self.hashed_bytes = 0

    def of(self, path: StrPath) -> Contents | None:
        """None if no regular file is there."""
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                return None
            stamp = _stamp(status)
            if known := self._used.get(stamp) or self._loaded.get(stamp):
                self._used[stamp] = known
                return known
            return self._hash(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise HotfoldError(f"Cannot read {path}: {error.strerror}.") from error

    def _hash(self, path: StrPath) -> Contents:
        with open(path, "rb") as stream:
            started, status = time.time_ns(), os.fstat(stream.fileno())
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
            contents = Contents(stream.tell(), digest)
        self.hashed_bytes += contents.size
        # Whole seconds come from coarse file systems, and from images whose times are made up.
        if status.st_ctime_ns % 10**9 and status.st_ctime_ns + SETTLED_NS < started:
            self._used[_stamp(status)] = contents
        return contents

    def load(self, path: Path) -> None:
        """Stamps only save time, so a file that is missing or damaged is ignored."""
        with suppress(HotfoldError, ValueError, TypeError, AttributeError, RecursionError):
            stamps = json.loads(read_input(path, _MAX_STAMPS_BYTES))
            self._loaded |= {stamp: Contents(*values) for stamp, values in stamps.items()}

    def save(self, path: Path) -> None:
        write_output(path, json.dumps({stamp: [each.size, each.sha256] for stamp, each in self._used.items()}).encode())


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
