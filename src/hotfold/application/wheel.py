"""A Python wheel: checked, unpacked, and written again with some of its files replaced."""

import copy
import email
import os
import re
import shutil
import stat
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from hotfold.application.wheel_record import Record, RecordError
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_start, write_output

MAX_UNPACKED_BYTES = 16 << 30
MAX_ENTRIES = 200_000
_MAX_METADATA_BYTES = 64 << 20
_MAX_PATH_BYTES, _MAX_PART_BYTES = 1024, 255
_SIGNATURES = ("RECORD.jws", "RECORD.p7s")
_ENCRYPTED = 0x41
_EXTRA_HEADER, _ZIP64 = struct.Struct("<HH"), 1
_ZIP_ERRORS = (BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError)
# A 64-bit, little-endian program or shared library for EM_X86_64.
_X86_64_ELF = re.compile(rb"\x7fELF\x02\x01.{10}[\x02\x03]\x00\x3e\x00", re.DOTALL)
_IMPORTABLE = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")
_FILE_NAME = re.compile(r"([^\s-]+)-\d[^\s-]*(?:-\d[^\s-]*)?(?:-[\w.]+){3}\.whl")


def is_wheel(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".whl"


def installed_name(name: str) -> str:
    """Where Python finds a file of the archive, below `site-packages`."""
    return _IMPORTABLE.sub("", name)


@contextmanager
def open_wheel(path: StrPath) -> Iterator["Wheel"]:
    read_start(path, 0)  # Refuses a missing file, a folder or a pipe as for all inputs.
    try:
        archive = ZipFile(path)
    except (*_ZIP_ERRORS, OSError) as error:
        raise HotfoldError(f"{path} is not a zip archive, or is cut short; get an intact wheel.") from error
    with archive:
        yield Wheel(path, archive)


class Tag(NamedTuple):
    interpreter: str
    abi: str
    platform: str


class Wheel:
    """A wheel whose names are safe to unpack, and whose files are those that its RECORD describes."""

    def __init__(self, path: StrPath, archive: ZipFile) -> None:
        self.path, self._archive = path, archive
        self.files = {entry.filename: entry for entry in archive.infolist() if not entry.filename.endswith("/")}
        self._check_entries()
        self._info = self._info_folder()
        self.record_name = f"{self._info}/RECORD"
        self.signatures = [name for each in _SIGNATURES if (name := f"{self._info}/{each}") in self.files]
        self.tags = self._read_tags()
        try:
            self._record = Record(self._metadata("RECORD"))
            self._check_contents()
        except RecordError as error:
            raise self._invalid(f"its RECORD {error}") from error

    def read(self, name: str) -> bytes:
        with self._opened(name) as stream:
            return stream.read()

    def native_files(self) -> list[str]:
        """Refuses a wheel that has none for x86-64 Linux."""
        platforms = [tag.platform for tag in self.tags]
        if platforms and not any(re.search(r"^any$|linux.*_x86_64", each) for each in platforms):
            raise HotfoldError(f"{self.path} is built for {platforms[0]}; hotfold rewrites only x86-64 Linux code.")
        starts = {name: self._start(name) for name in self.files}
        if native := [name for name, start in starts.items() if _X86_64_ELF.match(start)]:
            return native
        if any(start.startswith(b"\x7fELF") for start in starts.values()):
            raise HotfoldError(f"{self.path} holds no x86-64 module or program; hotfold rewrites no other code.")
        raise HotfoldError(f"{self.path} is pure Python, with no native code to rewrite; try `hotfold app optimize`.")

    def rewritten_from(self, original: "Wheel") -> list[str]:
        """The native files that differ. It is an error if none does, or if any other does."""
        names = {*self.files, *original.files} - {self.record_name, *self.signatures, *original.signatures}
        native, changed = set(original.native_files()), []
        for name in sorted(names):
            if name not in self.files or name not in original.files:
                fault = "is in only one of them"
            elif _mode(self.files[name]) & 0o111 != _mode(original.files[name]) & 0o111:
                fault = "has another mode"
            elif self.read(name) == original.read(name):
                continue
            elif name in native:
                changed.append(name)
                continue
            else:
                fault = "differs"
            raise HotfoldError(f"{self.path} does not match {original.path}: {name!r} {fault}; do not ship it.")
        if not changed:
            raise HotfoldError(f"{self.path} holds the same files as {original.path}; give a wheel that hotfold wrote.")
        return changed

    def file_name(self, wanted: str) -> str:
        """`wanted`, if installers take this wheel by that name. Otherwise one by which they do."""
        stem, match = self._info.removesuffix(".dist-info"), _FILE_NAME.fullmatch(wanted)
        if not self.tags or (match and _normalized(match[1]) == _normalized(stem.rpartition("-")[0])):
            return wanted
        return "-".join([stem, *(".".join(dict.fromkeys(part)) for part in zip(*self.tags, strict=True))]) + ".whl"

    def unpack(self, folder: Path) -> None:
        """Each file can be reached both by its name in the archive and by its `installed_name`."""
        folder.mkdir()
        for entry in self._archive.infolist():
            place, named = folder / installed_name(entry.filename), folder / entry.filename
            if entry.filename not in self.files:
                place.mkdir(parents=True, exist_ok=True)
                continue
            place.parent.mkdir(parents=True, exist_ok=True)
            with self._opened(entry.filename) as source, place.open("xb") as target:
                shutil.copyfileobj(source, target)
            place.chmod(0o755 if _mode(entry) & 0o111 or ".data/scripts/" in entry.filename else 0o644)
            if named != place:
                named.parent.mkdir(parents=True, exist_ok=True)
                named.symlink_to(os.path.relpath(place, named.parent))
        if not (folder / "bin").exists() and (scripts := min(folder.glob("*.data/scripts"), default=None)):
            (folder / "bin").symlink_to(scripts.relative_to(folder))

    def write(self, output: StrPath, replacements: Mapping[str, Path]) -> None:
        """The signatures are left out, since they are of another RECORD."""
        record = self._record.updated(replacements, self.signatures)

        def fill(path: Path) -> None:
            with ZipFile(path, "w") as archive:
                archive.comment = self._archive.comment
                for entry in self._archive.infolist():
                    if entry.filename == self.record_name:
                        with _writing(archive, entry, len(record)) as target:
                            target.write(record)
                    elif entry.filename not in self.signatures:
                        self._copy(entry, replacements.get(entry.filename), archive)

        write_output(output, b"", prepare=fill)

    def _copy(self, entry: ZipInfo, replacement: Path | None, archive: ZipFile) -> None:
        size = replacement.stat().st_size if replacement else entry.file_size
        opening = replacement.open("rb") if replacement else self._opened(entry.filename)
        with opening as source, _writing(archive, entry, size) as target:
            shutil.copyfileobj(source, target)

    def _check_entries(self) -> None:
        entries = self._archive.infolist()
        if len(entries) > MAX_ENTRIES:
            raise HotfoldError(f"{self.path} has more entries than the limit of {MAX_ENTRIES:,}.")
        if sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES:
            raise HotfoldError(f"{self.path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")
        files, folders = set[str](), set[str]()
        for entry in entries:
            if fault := _fault_of(entry):
                raise self._invalid(f"{entry.orig_filename[:200]!r} {fault}")
            for name in dict.fromkeys([entry.filename, installed_name(entry.filename)]):
                if name in files:
                    raise self._invalid(f"it holds {name!r} twice")
                if entry.filename in self.files:
                    files.add(name)
                folders.update(name[: slash.start()] for slash in re.finditer("/", name))
        if both := files & folders:
            raise self._invalid(f"{min(both)!r} is both a file and a folder")

    def _info_folder(self) -> str:
        found = {top for name in self.files if "/" in name and (top := name.partition("/")[0]).endswith(".dist-info")}
        if len(found) != 1:
            raise self._invalid(f"it has {'more than one' if found else 'no'} .dist-info folder")
        return found.pop()

    def _read_tags(self) -> list[Tag]:
        fields = email.message_from_string(self._metadata("WHEEL").decode("utf-8-sig", "replace"))
        if (version := fields.get("Wheel-Version", "1").strip()).partition(".")[0] != "1":
            raise HotfoldError(f"{self.path} has version {version!r} of the wheel format; hotfold knows only 1.")
        return [Tag(*tag.strip().split("-")) for tag in fields.get_all("Tag", []) if _is_tag(tag.strip())]

    def _metadata(self, base_name: str) -> bytes:
        if (name := f"{self._info}/{base_name}") not in self.files:
            raise self._invalid(f"it has no {base_name} file")
        if self.files[name].file_size > _MAX_METADATA_BYTES:
            raise HotfoldError(f"{self.path} has a {base_name} over the limit of {_MAX_METADATA_BYTES >> 20} MiB.")
        return self.read(name)

    def _check_contents(self) -> None:
        self._record.require_only(self.files.keys())
        for name, entry in self.files.items():
            if name != self.record_name and name not in self.signatures:
                with self._opened(name) as stream:
                    self._record.require_match(name, stream, entry.file_size)

    def _start(self, name: str) -> bytes:
        with self._opened(name) as stream:
            return stream.read(20)

    @contextmanager
    def _opened(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with self._archive.open(name) as stream:
                yield stream
        except _ZIP_ERRORS as error:
            raise self._invalid(f"{name!r} is damaged") from error

    def _invalid(self, cause: str) -> HotfoldError:
        return HotfoldError(f"{self.path} is not a valid wheel: {cause}; build or download it again.")


def _fault_of(entry: ZipInfo) -> str | None:
    name = entry.orig_filename
    parts = name.removesuffix("/").split("/")
    if PurePosixPath(name).is_absolute() or ".." in parts:
        return "leads out of its folder"
    if {"", "."}.intersection(parts) or re.search(r"[\x00-\x1f\\]", name) or name != entry.filename:
        return "is not a plain path"
    if len(name.encode()) > _MAX_PATH_BYTES or any(len(part.encode()) > _MAX_PART_BYTES for part in parts):
        return "is too long a name"
    if stat.S_IFMT(_mode(entry)) not in (0, stat.S_IFREG, stat.S_IFDIR):
        return "is a link" if stat.S_ISLNK(_mode(entry)) else "is not a regular file"
    if entry.flag_bits & _ENCRYPTED or entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        return "is encrypted, or compressed by another method than deflate"
    return "is damaged" if entry.header_offset < 0 else None


def _mode(entry: ZipInfo) -> int:
    return entry.external_attr >> 16


def _is_tag(text: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+-[\w.]+-[\w.]+", text))


def _normalized(project: str) -> str:
    return re.sub(r"[-_.]+", "_", project).lower()


@contextmanager
def _writing(archive: ZipFile, template: ZipInfo, size: int) -> Iterator[IO[bytes]]:
    entry = copy.copy(template)
    entry.file_size, entry.extra = size, _without_sizes(template.extra)
    with archive.open(entry, "w") as stream:
        yield stream
    entry.external_attr = template.external_attr  # `zipfile` gives mode 600 to an entry that has none.


def _without_sizes(extra: bytes) -> bytes:
    """An entry's extra fields, less the one with its old sizes and offset. `zipfile` adds a new one where needed."""
    kept, start = b"", 0
    while start + _EXTRA_HEADER.size <= len(extra):
        kind, size = _EXTRA_HEADER.unpack_from(extra, start)
        end = start + _EXTRA_HEADER.size + size
        kept, start = kept + (b"" if kind == _ZIP64 else extra[start:end]), end
    return kept
