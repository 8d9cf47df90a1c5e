"""Write a copy of an ELF file with new segments above its image.

Every new byte is covered by a section header, and the headers are in address order: `strip` drops what no section
covers, and `patchelf` takes the first headers for the sections that follow the program headers.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.format import Header, Section, Segment, align_up
from hotfold.binary.formats.elf.headroom import IsReferenced, plan_headroom
from hotfold.binary.formats.elf.reader import MAX_ADDRESS, ElfFile
from hotfold.binary.formats.elf.symbols import Symbol, exported_functions, with_local_functions
from hotfold.support.errors import HotfoldError

OLD_SECTION_PREFIX = ".hotfold.old"
_ALIASES = ".hotfold.names"
# `patchelf` 0.19 will not move a section of plain contents. It would move the program headers instead, to a place where
# GNU `strip` then breaks the file. This is `SHT_CHECKSUM`, a type that the tools know and that nothing reads.
_GAP_TYPE = 0x6FFFFFF8
_DEBUG_PREFIXES = (".debug", ".zdebug", ".gdb_index", ".gnu_debuglink", ".gnu_debugaltlink", ".stab")


def describes_old_code(section: Section) -> bool:
    """Debug data and kept relocations say nothing of moved code, and would mislead the tools that read them."""
    return not section.is_loaded and (
        section.name.startswith(_DEBUG_PREFIXES) or section.type in (elf.SHT_RELA, elf.SHT_REL)
    )


@dataclass
class _NewSegment:
    flags: int
    align: int
    sections: list[Section]


class ElfWriter:
    """Place sections in address order with `start_segment` and `place`, `fill` them, and then `finish`."""

    def __init__(
        self, file: ElfFile, segment_count: int, is_referenced: IsReferenced, reads_own_header: Callable[[], bool]
    ) -> None:
        self._file = file
        self._segments = [replace(segment) for segment in file.segments if segment.type != elf.PT_GNU_SFRAME]
        if not file.segment(elf.PT_GNU_EH_FRAME):
            self._segments.append(Segment(elf.PT_GNU_EH_FRAME, elf.PF_R, 0, 0, 0, 0, 0, 4))
        header_count = len(self._segments) + segment_count
        self._headroom = plan_headroom(file, header_count, is_referenced, reads_own_header)
        self._moved_tables = list(self._headroom.evicted)
        self._aliases: tuple[Section, NDArray[Any]] | None = None
        self._image = bytearray(file.data[: max(load.offset + load.file_size for load in file.loads)])
        self._copies = {section: replace(section) for section in file.sections if not describes_old_code(section)}
        self._new_segments: list[_NewSegment] = []
        self._unloaded: list[Section] = []
        self._contents: dict[Section, bytes] = {}
        self._next_address = file.image_end
        self.entry = file.header.entry
        self.symbols: list[tuple[Symbol, Section]] = []
        self.symbols_from = file
        """The file whose symbol table is carried over: this one, or its debug file."""
        self.exported_at: dict[int, int] = {}
        """Old addresses of functions, to the addresses that their dynamic symbols now give."""
        self.notes: list[str] = []
        """What the copy will lack."""
        self._header_section: Section | None = None
        self._drop_sframe()
        self._add_header_section(header_count + 1)

    def patch(self, address: int, data: bytes) -> None:
        offset = self._file.file_offset(address, len(data))
        assert offset is not None
        self._image[offset : offset + len(data)] = data

    def start_segment(self, flags: int, align: int = elf.PAGE_BYTES) -> None:
        self._next_address = align_up(self._next_address, align)
        self._new_segments.append(_NewSegment(flags, align, []))

    def place(self, name: str, size: int, align: int, section_type: int = elf.SHT_PROGBITS) -> Section:
        """Add a section to the current segment. An old section of that name is renamed."""
        self._retire(name)
        segment_flags = self._new_segments[-1].flags
        flags = elf.SHF_ALLOC
        flags |= elf.SHF_EXECINSTR if segment_flags & elf.PF_X else 0
        flags |= elf.SHF_WRITE if segment_flags & elf.PF_W else 0
        return self._append(Section(0, section_type, flags, 0, 0, size, align=align, name=name))

    def next_address(self, align: int) -> int:
        """Where `place` would put a section."""
        return align_up(self._next_address, align)

    def add_aliases(self, table: Section, aliases: NDArray[Any], hash_tables: dict[Section, bytes]) -> None:
        """Have `place_tables` put symbols right after the dynamic ones, and the hash tables that list them."""
        self._aliases = table, aliases
        self._moved_tables += [each for each in (*hash_tables, table) if each not in self._moved_tables]
        for section, data in hash_tables.items():
            self._copies[section].size = len(data)
            self.fill(self._copies[section], data)

    def place_tables(self) -> None:
        """Add the loader's tables that grew, or made way for the program headers, to the current segment."""
        for section in self._moved_tables:
            self._append(self._copies[section])
            if self._aliases and section is self._aliases[0]:
                self.place(_ALIASES, self._aliases[1].nbytes, 8)

    def fill(self, section: Section, data: bytes) -> None:
        assert len(data) == section.size
        self._contents[section] = data

    def set_unloaded(self, name: str, data: bytes, section_type: int = elf.SHT_PROGBITS) -> Section:
        """Add a section that is not loaded, or give an old one new contents."""
        old = (each for each in (*self._copies.values(), *self._unloaded) if each.name == name and not each.is_loaded)
        section = next(old, None)
        if section is None:
            section = Section(0, section_type, 0, 0, 0, 0, name=name)
            self._unloaded.append(section)
        section.size = len(data)
        self.fill(section, data)
        return section

    def call_new_code_text(self) -> None:
        """valgrind looks up lines only within the one section called `.text`, so give that name to the new code.

        The new sections keep their own names too. The one that spans them has no contents and is marked thread-local,
        like `.tbss`: that is the one kind of loaded section that `strip` and debuggers allow to overlap others.
        """
        segment = next(segment for segment in self._new_segments if segment.flags & elf.PF_X)
        first, last = segment.sections[0], segment.sections[-1]
        self._retire(".text")
        span = Section(0, elf.SHT_NOBITS, first.flags | elf.SHF_TLS, first.address, 0, last.end - first.address)
        span.name = ".text"
        segment.sections.insert(0, span)

    def finish(self) -> bytes:
        for section, address in self._headroom.slid.items():
            self._copies[section].address = address
        self._keep_old_header()
        self._cover_gaps()
        symbol_table = self.set_unloaded(".symtab", b"", elf.SHT_SYMTAB)
        symbol_names = self.set_unloaded(".strtab", b"", elf.SHT_STRTAB)
        section_names = self.set_unloaded(".shstrtab", b"", elf.SHT_STRTAB)
        sections = self._ordered_sections()
        index_of = {section: index for index, section in enumerate(sections)}
        renumbered = self._renumber(index_of, symbol_table)
        self._write_symbols(symbol_table, index_of, renumbered)
        symbol_table.link = index_of[symbol_names]
        self._write_aliases(sections)
        self._write_section_names(sections)
        self._move_displaced()
        output = self._lay_out_file(sections)
        self._write_headers(output, sections, index_of[section_names])
        self._write_build_id(output)
        return bytes(output)

    def _retire(self, name: str) -> None:
        """Tools find a section by its name or type, and must no longer find this one."""
        for copy in self._copies.values():
            if copy.name == name:
                copy.name, copy.type = OLD_SECTION_PREFIX + name, elf.SHT_PROGBITS

    def _drop_sframe(self) -> None:
        """An unwinder that prefers this table would stop at the first frame of moved code."""
        if self._file.section(".sframe") or self._file.segment(elf.PT_GNU_SFRAME):
            self._retire(".sframe")
            self.notes.append("Its .sframe table was dropped, as it would not cover moved code; .eh_frame does.")

    def _add_header_section(self, header_count: int) -> None:
        if not (segment := self._headroom.own_segment):
            return
        size = header_count * Segment.LAYOUT.size
        address, offset = segment.end - size, segment.offset + segment.file_size - size
        section = Section(0, elf.SHT_PROGBITS, elf.SHF_ALLOC, address, offset, size, name=".hotfold.headers")
        self._header_section = self._copies[section] = section
        self.notes.append("Its program headers had to move. Strip it with strip or eu-strip, but not with both.")
        if segment.address >= self._file.image_end:
            self._next_address = segment.end
            self.notes.append(
                "The headers are now at the end. If you strip the copy, it will need Linux 5.18 or later, "
                "and will not find them through __ehdr_start."
            )

    def _append(self, section: Section) -> Section:
        section.address = align_up(self._next_address, section.align)
        self._next_address = section.end
        if section.end >= MAX_ADDRESS:
            raise HotfoldError(f"{self._file.path} leaves no room for new code below 2 GiB.")
        self._new_segments[-1].sections.append(section)
        return section

    def _keep_old_header(self) -> None:
        """With a page prepended, the old header stays loaded, since the program may refer to it (`__ehdr_start`).

        Its section also covers the unused part of that page, for the reason that `_cover_gaps` gives.
        """
        if self._headroom.prepended_bytes:
            table_bytes = (len(self._segments) + len(self._new_segments)) * Segment.LAYOUT.size
            unused = self._headroom.prepended_bytes - Header.LAYOUT.size - table_bytes
            size = unused + Header.LAYOUT.size + len(self._file.segments) * Segment.LAYOUT.size
            address, name = self._file.loads[0].address - unused, OLD_SECTION_PREFIX + ".header"
            section = Section(0, elf.SHT_PROGBITS, elf.SHF_ALLOC, address, -unused, size, name=name)
            self._copies[section] = section

    def _cover_gaps(self) -> None:
        """`patchelf` would fill the room that moved tables left with the dynamic section, but leave it read-only."""
        for table in self._moved_tables:
            skip = max(self._headroom.free_address - table.address, 0)
            if skip < table.size:
                section = Section(0, _GAP_TYPE, table.flags & ~elf.SHF_INFO_LINK, 0, 0, table.size - skip)
                section.address, section.offset = table.address + skip, table.offset + skip
                section.name = ".hotfold.gap" + table.name
                self._copies[section] = section

    def _ordered_sections(self) -> list[Section]:
        null, *old = self._copies.values()
        new = [section for segment in self._new_segments for section in segment.sections]
        staying = [section for section in old if section.is_loaded and section not in new]
        # Thread-local zeroes take no room, so their address says nothing of their place.
        staying.sort(key=lambda section: section.address if section.file_size else 1 << 62)
        for position, section in enumerate(old):
            if section in staying and not section.file_size and position and old[position - 1] in staying:
                staying.remove(section)
                staying.insert(staying.index(old[position - 1]) + 1, section)
        return [null, *staying, *new, *(section for section in old if not section.is_loaded), *self._unloaded]

    def _renumber(self, index_of: dict[Section, int], symbol_table: Section) -> NDArray[np.uint16]:
        """Update the links between sections. Returns the new index for each old one."""
        renumbered = np.arange(1 << 16, dtype=np.uint16)
        for index, section in enumerate(self._file.sections):
            renumbered[index] = index_of[self._copies[section]] if section in self._copies else elf.SHN_ABS
        for copy in self._copies.values():
            copy.link = int(renumbered[copy.link]) % elf.SHN_ABS
            if copy.is_loaded and copy.link == index_of[symbol_table]:
                copy.link = 0  # GNU ld links a static program's relocations to it, and `llvm-strip` rejects that.
            if copy.type == elf.SHT_RELA or copy.flags & elf.SHF_INFO_LINK:
                copy.info = int(renumbered[copy.info & 0xFFFF]) % elf.SHN_ABS
        return renumbered

    def _carried_over(self, table_type: int, renumbered: NDArray[np.uint16]) -> tuple[NDArray[Any], bytes]:
        source = self.symbols_from if table_type == elf.SHT_SYMTAB else self._file
        old, names = source.symbol_table(table_type)
        if source is not self._file:
            own = {section.name: index for index, section in enumerate(self._file.sections)}
            indexes, old = np.arange(1 << 16, dtype=np.uint16), old.copy()
            indexes[: len(source.sections)] = [own.get(section.name, elf.SHN_ABS) for section in source.sections]
            old["shndx"] = indexes[old["shndx"]]
        table = old.copy()
        table["shndx"] = renumbered[old["shndx"]]
        for section in (*self._headroom.slid, *self._moved_tables):
            inside = (old["shndx"] == self._file.sections.index(section)) & (old["value"] >= section.address)
            table["value"][inside] += np.uint64(self._copies[section].address - section.address)
        return table, names

    def _write_symbols(self, section: Section, index_of: dict[Section, int], renumbered: NDArray[np.uint16]) -> None:
        added = [(symbol, index_of[holder]) for symbol, holder in self.symbols]
        table, names = self._carried_over(elf.SHT_SYMTAB, renumbered)
        exported, exported_names = self._carried_over(elf.SHT_DYNSYM, renumbered)
        if not len(table):  # Many tools stop reading the dynamic symbols once a file has these.
            table, names = exported_functions(exported, exported_names)
        table, names = with_local_functions(table, names, added)
        self.set_unloaded(".symtab", table.tobytes())
        self.set_unloaded(".strtab", names)
        section.info, section.align = int((table["info"] >> 4 == 0).sum()), 8
        section.entry_size = elf.SYMBOL.itemsize
        copies = {symbol.address: (symbol.size, index) for symbol, index in added}
        for position in np.flatnonzero(np.isin(exported["value"], list(self.exported_at)) & (exported["shndx"] != 0)):
            address = self.exported_at[int(exported["value"][position])]
            exported["value"][position] = address
            exported["size"][position], exported["shndx"][position] = copies[address]
        for old in self._file.sections:
            if old.type == elf.SHT_DYNSYM and old.is_loaded and len(exported):
                self.patch(old.address, exported.tobytes())
                break

    def _write_aliases(self, sections: list[Section]) -> None:
        if self._aliases:
            aliases = self._aliases[1]
            code_sections = [index for index, each in enumerate(sections) if each.is_code]
            starts = np.array([sections[index].address for index in code_sections], np.uint64)
            aliases["shndx"] = np.array(code_sections)[starts.searchsorted(aliases["value"], side="right") - 1]
            self.fill(next(section for section in sections if section.name == _ALIASES), aliases.tobytes())

    def _write_section_names(self, sections: list[Section]) -> None:
        names = bytearray()
        for section in sections:
            section.name_offset = len(names)
            names += elf.string_bytes(section.name)
        self.set_unloaded(".shstrtab", bytes(names))

    def _move_displaced(self) -> None:
        """Carry the sections that move, and all that points at them. What the headers leave of the old bytes stays."""
        displaced = [*self._headroom.slid, *self._moved_tables]
        for section in displaced:
            span = slice(section.offset, section.offset + section.size)
            self._contents.setdefault(self._copies[section], bytes(self._image[span]))
            size = max(min(section.end, self._headroom.free_address) - section.address, 0)
            self._image[span] = bytes(size) + self._file.contents(section)[size:]
        shifts = {section.address: self._copies[section].address - section.address for section in displaced}
        for offset, tag, value in self._file.dynamic_entries():
            if tag in elf.TABLE_TAGS and value in shifts:
                elf.DYNAMIC.pack_into(self._image, offset, tag, value + shifts[value])
        for segment in self._segments:
            if segment.type in (elf.PT_NOTE, elf.PT_INTERP, elf.PT_GNU_PROPERTY) and segment.address in shifts:
                shift = shifts[segment.address]
                segment.offset += shift
                segment.address = segment.physical_address = segment.address + shift
        for section, address in self._headroom.slid.items():
            copy = self._copies[section]
            copy.offset += address - section.address
            self.patch(address, self._contents[copy])

    def _lay_out_file(self, sections: list[Section]) -> bytearray:
        at, inserted = self._headroom.inserted_at, self._headroom.inserted_bytes
        output = self._image[:at] + bytes(inserted) + self._image[at:]
        for old, copy in self._copies.items():
            if not copy.is_loaded and copy not in self._contents:
                self._contents[copy] = self._file.contents(old)
        records: list[Section | Segment] = [*sections[1:], *self._segments]
        for record in records:
            if (not at or record.offset >= at) and record is not self._header_section:
                record.offset += inserted
        if own := self._headroom.own_segment:
            output += bytes(max(own.offset + own.file_size - len(output), 0))
            lower = [each for each in self._segments if each.type == elf.PT_LOAD and each.address < own.address]
            self._segments.insert(self._segments.index(lower[-1]) + 1, own)
        loads = [self._append_segment(output, segment) for segment in self._new_segments]
        last_load = max(index for index, segment in enumerate(self._segments) if segment.type == elf.PT_LOAD)
        self._segments[last_load + 1 : last_load + 1] = loads
        for section in sections[1:]:
            if not section.is_loaded:
                output += bytes(-len(output) % min(max(section.align, 1), elf.PAGE_BYTES))
                section.offset = len(output)
                output += self._contents[section]
        return output

    def _append_segment(self, output: bytearray, segment: _NewSegment) -> Segment:
        address = segment.sections[0].address
        output += bytes((address - len(output)) % segment.align)
        if segment.flags & elf.PF_X:
            output += bytes(self._padding_for_perf(address - len(output), segment.align))
        offset = len(output)
        for section in segment.sections:
            section.offset = offset + section.address - address
            if section.file_size:
                output += bytes(section.offset - len(output)) + self._contents[section]
        file_size, memory_size = len(output) - offset, segment.sections[-1].end - address
        return Segment(elf.PT_LOAD, segment.flags, offset, address, address, file_size, memory_size, segment.align)

    def _padding_for_perf(self, distance: int, align: int) -> int:
        """perf finds lines only if addresses are as far from offsets as in `.text`. Debug data earns some bytes."""
        text = self._copies.get(self._file.section(".text") or self._file.sections[0])
        padding = distance - (text.address - text.offset) if text else 0
        allowed = sum(section.size for section in self._unloaded if section.name.startswith(_DEBUG_PREFIXES))
        return padding if 0 < padding <= 4 * elf.PAGE_BYTES + allowed and not padding % align else 0

    def _write_headers(self, output: bytearray, sections: list[Section], names_index: int) -> None:
        prepended = self._headroom.prepended_bytes
        first = next(segment for segment in self._segments if segment.type == elf.PT_LOAD)
        if prepended:
            first.offset, first.align = 0, elf.PAGE_BYTES
            first.address = first.physical_address = first.address - prepended
            first.file_size += prepended
            first.memory_size += prepended
        index = next(section for section in sections if section.name == ".eh_frame_hdr")
        table_offset = self._header_section.offset if self._header_section else Header.LAYOUT.size
        for segment in self._segments:
            if segment.type == elf.PT_PHDR:
                _cover(segment, table_offset, first.address + table_offset)
                segment.file_size = segment.memory_size = len(self._segments) * Segment.LAYOUT.size
            elif segment.type == elf.PT_GNU_EH_FRAME:
                _cover(segment, index.offset, index.address)
                segment.file_size = segment.memory_size = index.size
            elif segment.type == elf.PT_GNU_STACK:
                segment.offset = 0
            elif segment.type == elf.PT_LOAD and prepended:
                segment.align = elf.PAGE_BYTES
        output += bytes(-len(output) % 8)
        header = replace(self._file.header, entry=self.entry, phnum=len(self._segments), shoff=len(output))
        header.phoff, header.shnum, header.shstrndx = table_offset, len(sections), names_index
        output += b"".join(section.pack() for section in sections)
        table = b"".join(segment.pack() for segment in self._segments)
        output[: Header.LAYOUT.size] = header.pack()
        output[table_offset : table_offset + len(table)] = table
        if prepended:  # The program takes the old header for its own. The distance to the table wraps around.
            old = replace(self._file.header, entry=self.entry, phnum=header.phnum)
            old.phoff = (table_offset - prepended) % (1 << 64)
            output[prepended : prepended + Header.LAYOUT.size] = old.pack()

    def _write_build_id(self, output: bytearray) -> None:
        """Debuggers and profilers cache by build ID, so the copy needs its own."""
        if note := self._file.build_id:
            holder = next(old for old in self._file.sections if old.offset <= note.offset < old.offset + old.file_size)
            offset = self._copies[holder].offset + note.offset - holder.offset
            output[offset : offset + note.size] = hashlib.shake_128(hashlib.sha256(output).digest()).digest(note.size)


def _cover(segment: Segment, offset: int, address: int) -> None:
    segment.offset = offset
    segment.address = segment.physical_address = address
