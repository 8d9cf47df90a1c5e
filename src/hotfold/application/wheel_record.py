"""A wheel's RECORD: the path, hash and size of each of its files, as CSV."""

import base64
import codecs
import csv
import hashlib
import io
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO, NamedTuple

# The format asks for SHA-256 or better.
_ALGORITHMS = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s")
_CHUNK_BYTES = 1 << 20


class RecordError(Exception):
    """The message continues "its RECORD"."""


class _Row(NamedTuple):
    line: bytes
    name: str = ""
    hash: str = ""
    size: str = ""


class Record:
    def __init__(self, data: bytes) -> None:
        self._mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        lines = data.removeprefix(self._mark).splitlines(keepends=True)
        self._rows = [_parsed(line, number) for number, line in enumerate(lines, 1)]
        self._hashed: defaultdict[str, list[_Row]] = defaultdict(list)
        for row in dict.fromkeys(self._rows):
            if row.hash:
                self._hashed[row.name].append(row)

    def require_only(self, names: Collection[str]) -> None:
        for name in self._hashed:
            if name not in names and not name.endswith("/"):
                raise RecordError(f"lists {name!r}, which is missing")

    def require_match(self, name: str, stream: IO[bytes], size: int) -> None:
        if not (rows := self._hashed.get(name)):
            raise RecordError(f"has no hash of {name!r}")
        digests: dict[str, bytes] = {}
        for row in rows:
            algorithm, _, text = row.hash.partition("=")
            if (algorithm := algorithm.lower()) not in _ALGORITHMS:
                raise RecordError(f"has no SHA-256 or stronger hash of {name!r}")
            digest = digests[algorithm] = digests.get(algorithm) or _digest(stream, algorithm)
            # Some build tools write padding, the other base64 alphabet, or hexadecimal.
            if text.rstrip("=").replace("+", "-").replace("/", "_") != _base64(digest) and text.lower() != digest.hex():
                raise RecordError(f"has another hash for {name!r} than the file's")
            if row.size not in ("", str(size)):
                raise RecordError(f"has another size for {name!r} than the file's")

    def updated(self, replacements: Mapping[str, Path], removed: Collection[str]) -> bytes:
        """All other lines stay as they are."""
        rows = (row for row in self._rows if row.name not in removed)
        lines = (_line(row, replacements[row.name]) if row.name in replacements else row.line for row in rows)
        return self._mark + b"".join(lines)


def _parsed(line: bytes, number: int) -> _Row:
    try:
        fields = next(csv.reader([line.decode()], strict=True))
    except (UnicodeDecodeError, csv.Error) as error:
        raise RecordError(f"is not CSV in UTF-8, at line {number}") from error
    if not "".join(fields).strip():
        return _Row(line)
    if len(fields) > 3:
        raise RecordError(f"has more than a path, a hash and a size in line {number}")
    return _Row(line, fields[0], *(field.strip() for field in fields[1:]))


def _line(old: _Row, file: Path) -> bytes:
    text, ending = io.StringIO(), old.line[len(old.line.rstrip(b"\r\n")) :]
    with file.open("rb") as stream:
        row = [old.name, f"sha256={_base64(_digest(stream, 'sha256'))}", stream.tell()]
    csv.writer(text, lineterminator="").writerow(row)
    return text.getvalue().encode() + ending


def _digest(stream: IO[bytes], algorithm: str) -> bytes:
    digest = hashlib.new(algorithm)
    stream.seek(0)
    while chunk := stream.read(_CHUNK_BYTES):
        digest.update(chunk)
    return digest.digest()


def _base64(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")
