"""An ELF file, checked once when it is opened so that later code can trust its offsets."""

import hashlib
import shlex
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.format import Header, Section, Segment
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input

MAX_FILE_BYTES = 8 << 30
# Old and new code reach each other with 32-bit displacements.
MAX_ADDRESS = 1 << 31

_MACHINES = {3: "32-bit x86", 8: "MIPS", 21: "PowerPC", 22: "s390", 40: "32-bit Arm", 183: "AArch64", 243: "RISC-V"}


class Note(NamedTuple):
    owner: bytes
    type: int
    offset: int  # Of the description, in the file.
    size: int


class ElfFile:
    """An x86-64 program or shared library."""

    def __init__(self, path: StrPath, data: bytes) -> None:
        self.path = path
        self.data = data
        self.header = self._read_header()
        self.segments = [Segment(*fields) for fields in self._records(Segment, self.header.phoff, self.header.phnum)]
        self.loads = [segment for segment in self.segments if segment.type == elf.PT_LOAD]
        self._check_segments()
        self.sections = self._read_sections()

    @classmethod
    def open(cls, path: StrPath) -> "ElfFile":
        return cls(path, read_input(path, MAX_FILE_BYTES))

    def damaged(self, cause: str) -> HotfoldError:
        return HotfoldError(f"{self.path} is cut short or inconsistent ({cause}); get an intact copy.")

    @property
    def is_position_independent(self) -> bool:
        return self.header.type == elf.ET_DYN

    @property
    def image_end(self) -> int:
        return self.loads[-1].end

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def segment(self, segment_type: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.type == segment_type), None)

    def contents(self, section: Section) -> bytes:
        return self.data[section.offset : section.offset + section.file_size]

    def mentions(self, name: str) -> bool:
        """Whether the program holds this string, as it would to look up a section of its own."""
        loaded = (each for each in self.sections if each.is_loaded and each.type == elf.SHT_PROGBITS)
        return any(elf.string_bytes(name) in self.contents(section) for section in loaded if not section.is_code)

    def file_offset(self, address: int, size: int = 1) -> int | None:
        for load in self.loads:
            if load.address <= address and address + size <= load.address + load.file_size:
                return address - load.address + load.offset
        return None

    def read(self, address: int, size: int) -> bytes:
        """The bytes loaded at `address`: fewer than `size` where the segment ends, and none outside the file."""
        for load in self.loads:
            skip = address - load.address
            if 0 <= skip < load.file_size:
                return self.data[load.offset + skip : load.offset + min(skip + size, load.file_size)]
        return b""

    def is_constant(self, address: int, size: int) -> bool:
        """Whether these bytes cannot change once the loader has relocated them."""
        return self.file_offset(address, size) is not None and any(
            segment.address <= address and address + size <= segment.end
            for segment in self.segments
            if segment.type == elf.PT_GNU_RELRO or (segment.type == elf.PT_LOAD and not segment.flags & elf.PF_W)
        )

    @cached_property
    def code_sections(self) -> list[Section]:
        return sorted((section for section in self.sections if section.is_code), key=lambda section: section.address)

    @cached_property
    def code_id(self) -> bytes:
        """Identifies the code, and so is the same for a stripped copy."""
        digest = hashlib.sha256()
        for section in self.code_sections:
            digest.update(section.address.to_bytes(8, "little") + self.contents(section))
        return digest.digest()

    def dynamic_entries(self) -> Iterator[tuple[int, int, int]]:
        """Each entry's file offset, tag and value."""
        if segment := self.segment(elf.PT_DYNAMIC):
            for offset in range(segment.offset, segment.offset + segment.file_size - 15, elf.DYNAMIC.size):
                tag, value = elf.DYNAMIC.unpack_from(self.data, offset)
                if tag == 0:
                    return
                yield offset, tag, value

    @cached_property
    def dynamic(self) -> dict[int, int]:
        return {tag: value for _, tag, value in self.dynamic_entries()}

    def symbol_table(self, section_type: int) -> tuple[NDArray[Any], bytes]:
        """The symbols of `SHT_SYMTAB` or `SHT_DYNSYM`, and their string table."""
        for section in self.sections:
            if section.type == section_type:
                symbols = np.frombuffer(self.data, elf.SYMBOL, section.size // elf.SYMBOL.itemsize, section.offset)
                return symbols, self.contents(self.sections[section.link])
        return np.empty(0, elf.SYMBOL), b""

    def notes(self, section: Section) -> Iterator[Note]:
        alignment = 8 if section.align == 8 else 4
        position = 0
        while position + 12 <= section.file_size:
            start = section.offset + position
            owner_size, size, note_type = np.frombuffer(self.data, "<u4", 3, start).tolist()
            description = elf.align_up(position + 12 + owner_size, alignment)
            if description + size > section.size:
                return
            owner = self.data[start + 12 : start + 12 + owner_size].rstrip(b"\0")
            yield Note(owner, note_type, section.offset + description, size)
            position = elf.align_up(description + size, alignment)

    @cached_property
    def build_id(self) -> Note | None:
        notes = (note for section in self.sections if section.type == elf.SHT_NOTE for note in self.notes(section))
        return next((note for note in notes if (note.owner, note.type) == (b"GNU", elf.NT_GNU_BUILD_ID)), None)

    @property
    def build_id_bytes(self) -> bytes:
        return self.data[self.build_id.offset : self.build_id.offset + self.build_id.size] if self.build_id else b""

    def _read_header(self) -> Header:
        path, data = self.path, self.data
        if data.startswith(b"#!"):
            line = data[2:256].splitlines()[0].decode(errors="replace") if data[2:] else ""
            interpreter = shlex.quote(" ".join(line.split()))
            raise HotfoldError(f"{path} is a script; optimize its interpreter ({interpreter}) or the program it runs.")
        if not data.startswith(b"\x7fELF"):
            raise HotfoldError(f"{path} is not an ELF file; give an x86-64 Linux program or shared library.")
        if len(data) < Header.LAYOUT.size:
            raise self.damaged("the header is incomplete")
        header = Header(*Header.LAYOUT.unpack_from(data))
        if data[4:6] != b"\2\1" or header.machine != elf.EM_X86_64:
            machine = _MACHINES.get(int.from_bytes(data[18:20], "big" if data[5] == 2 else "little"), "not x86-64")
            raise HotfoldError(f"{path} is for another architecture ({machine}); only 64-bit x86-64 is supported.")
        if header.type not in (elf.ET_EXEC, elf.ET_DYN):
            kind = {elf.ET_REL: "an object file", elf.ET_CORE: "a core dump"}.get(header.type, "not a program")
            raise HotfoldError(f"{path} is {kind}; give the linked program or shared library.")
        if header.phentsize != Segment.LAYOUT.size or (header.shnum and header.shentsize != Section.LAYOUT.size):
            raise self.damaged("its headers have the wrong size")
        return header

    def _records(self, kind: type[Segment] | type[Section], offset: int, count: int) -> Iterator[tuple[Any, ...]]:
        size = count * kind.LAYOUT.size
        if size and offset + size > len(self.data):
            raise self.damaged(f"the {kind.__name__.lower()} headers lie past its end")
        records: Iterator[tuple[Any, ...]] = kind.LAYOUT.iter_unpack(self.data[offset : offset + size])
        return records

    def _check_segments(self) -> None:
        if not self.loads:
            raise self.damaged("it loads nothing")
        if any(segment.file_size and segment.offset + segment.file_size > len(self.data) for segment in self.segments):
            raise self.damaged("a segment lies past its end")
        if any(load.file_size > load.memory_size for load in self.loads):
            raise self.damaged("a segment is larger in the file than in memory")
        if any(load.file_size and (load.address - load.offset) % elf.PAGE_BYTES for load in self.loads):
            raise self.damaged("a segment is misaligned")
        if any(first.end > second.address for first, second in pairwise(self.loads)):
            raise self.damaged("segments overlap")
        if self.image_end >= MAX_ADDRESS:
            raise HotfoldError(f"{self.path} loads at addresses above 2 GiB, which new code could not reach.")

    def _read_sections(self) -> list[Section]:
        sections = [Section(*fields) for fields in self._records(Section, self.header.shoff, self.header.shnum)]
        if not sections:
            return []
        if self.header.shstrndx >= len(sections):
            raise self.damaged("the section names are missing")
        names = self.contents(sections[self.header.shstrndx])
        for section in sections:
            section.name = elf.c_string(names, section.name_offset)
            self._check_section(section, len(sections))
        stored = sorted((section.offset, section.size) for section in sections if section.file_size)
        if any(offset + size > following for (offset, size), (following, _) in pairwise(stored)):
            raise self.damaged("sections overlap")
        return sections

    def _check_section(self, section: Section, section_count: int) -> None:
        if section.type != elf.SHT_NOBITS and section.offset + section.file_size > len(self.data):
            raise self.damaged(f"section {section.name!r} lies past its end")
        if section.link >= section_count or section.align > 1 << 30 or max(section.end, section.offset) >= 1 << 48:
            raise self.damaged(f"the header of section {section.name!r} is damaged")
        if section.is_loaded and section.file_size and not self._is_where_loaded(section):
            raise self.damaged(f"section {section.name!r} is not where its segment says")

    def _is_where_loaded(self, section: Section) -> bool:
        """`patchelf` can leave a section spread over two adjoining segments."""
        ends = self.file_offset(section.address), self.file_offset(section.end - 1)
        return ends == (section.offset, section.offset + section.size - 1)
