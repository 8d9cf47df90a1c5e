"""The debug sections of a file, expanded."""

import struct
import zlib
from collections import defaultdict

import zstandard

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.reader import ElfFile

Sections = defaultdict[str, bytes]
MAX_SECTION_BYTES = (1 << 32) - 1  # What 32-bit DWARF can address.
_COMPRESSION = struct.Struct("<IIQQ")
_ZLIB = 1
# Indexes that would not list the new units. Tools do without them.
_INDEXES = (".debug_names", ".debug_pubnames", ".debug_pubtypes", ".debug_gnu_pubnames", ".debug_gnu_pubtypes")


class DwarfError(Exception):
    """The debug data is damaged, or has a form that we do not read."""


def read_sections(file: ElfFile) -> Sections:
    sections: Sections = defaultdict(bytes)
    for section in file.sections:
        name = plain_name(section)
        if name.startswith((".debug_", ".gnu_debugaltlink")) and name not in _INDEXES and not section.is_loaded:
            sections[name] = _contents(file, section)
    return sections


def plain_name(section: elf.Section) -> str:
    """An older way to compress a section changes its name."""
    return section.name.replace(".zdebug_", ".debug_")


def find_section(file: ElfFile, name: str) -> elf.Section | None:
    section = file.section(name) or file.section(name.replace(".debug_", ".zdebug_"))
    return section if section and section.file_size and not section.is_loaded else None


def read_section(file: ElfFile, name: str) -> bytes:
    section = find_section(file, name)
    return _contents(file, section) if section else b""


def _contents(file: ElfFile, section: elf.Section) -> bytes:
    try:
        return _expanded(file.contents(section), section)
    except (zlib.error, zstandard.ZstdError, struct.error) as error:
        raise DwarfError(f"{section.name} does not decompress") from error


def is_compressed(file: ElfFile) -> bool:
    return any(section.flags & elf.SHF_COMPRESSED or section.name.startswith(".zdebug") for section in file.sections)


def compressed(data: bytes) -> bytes:
    return _COMPRESSION.pack(_ZLIB, 0, len(data), 1) + zlib.compress(data, 1)


def _expanded(data: bytes, section: elf.Section) -> bytes:
    if section.flags & elf.SHF_COMPRESSED:
        method, _, size, _ = _COMPRESSION.unpack_from(data)
        data = data[_COMPRESSION.size :]
    elif section.name.startswith(".zdebug"):
        method, size, data = _ZLIB, int.from_bytes(data[4:12]), data[12:]
    else:
        return data
    if not 0 < size <= MAX_SECTION_BYTES:
        raise DwarfError("a section is too large")
    if method == _ZLIB:
        return zlib.decompressobj().decompress(data, size)
    return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(size)
