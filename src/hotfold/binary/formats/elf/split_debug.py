"""Part one of our outputs into a program and its debug file, as `objcopy --only-keep-debug` and a debug link would."""

import os
import zlib
from dataclasses import replace
from typing import NamedTuple

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.format import Header, Section
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.writer import describes_old_code

_SYMBOLS = (".symtab", ".strtab")


class Parted(NamedTuple):
    program: bytes
    debug_file: bytes


def split_debug(file: ElfFile, link: str, keeps_symbols: bool) -> Parted:
    """`link` is the debug file's name. Nothing that is loaded changes, so both parts have the build ID of the whole."""
    debug_file = _debug_file(file)
    name = os.fsencode(link) + b"\0"
    contents = name + bytes(-len(name) % 4) + zlib.crc32(debug_file).to_bytes(4, "little")
    return Parted(_program(file, contents, keeps_symbols), debug_file)


def _debug_file(file: ElfFile) -> bytes:
    """It has every section header, but of what is loaded only the notes."""
    table = Header.LAYOUT.size + len(file.segments) * elf.Segment.LAYOUT.size
    output, sections = bytearray(table), [replace(section) for section in file.sections]
    for old, section in zip(file.sections[1:], sections[1:], strict=True):
        if section.is_loaded and section.type != elf.SHT_NOTE:
            section.type, section.offset = elf.SHT_NOBITS, table
        else:
            _append(output, section, file.contents(old))
    notes = {section.address: section.offset for section in sections if section.type == elf.SHT_NOTE}
    segments = [
        replace(each, offset=notes[each.address])
        if each.type == elf.PT_NOTE and each.address in notes
        else replace(each, offset=each.address % max(each.align, 1), file_size=0)
        for each in file.segments
    ]
    output[Header.LAYOUT.size : table] = b"".join(segment.pack() for segment in segments)
    return _finished(output, replace(file.header, phoff=Header.LAYOUT.size), sections)


def _program(file: ElfFile, link: bytes, keeps_symbols: bool) -> bytes:
    """The sections that are not loaded come last, in the file and among the headers."""
    loaded = [file.sections[0], *(section for section in file.sections if section.is_loaded)]
    unloaded, names = file.sections[len(loaded) :], file.sections[file.header.shstrndx]
    kept = [each for each in unloaded if not describes_old_code(each) and (keeps_symbols or each.name not in _SYMBOLS)]
    index_of = {file.sections.index(section): index for index, section in enumerate([*loaded, *kept])}
    output, sections = bytearray(file.data[: min(section.offset for section in unloaded)]), [*loaded]
    for old in kept:
        sections.append(replace(old, link=index_of.get(old.link, 0)))
        _append(output, sections[-1], file.contents(old) + b".gnu_debuglink\0" * (old is names))
    sections.append(Section(names.size, elf.SHT_PROGBITS, 0, 0, 0, 0, align=4))
    _append(output, sections[-1], link)
    return _finished(output, replace(file.header, shstrndx=index_of[file.header.shstrndx]), sections)


def _append(output: bytearray, section: Section, data: bytes) -> None:
    output += bytes(-len(output) % min(max(section.align, 1), elf.PAGE_BYTES))
    section.offset, section.size = len(output), len(data)
    output += data


def _finished(output: bytearray, header: Header, sections: list[Section]) -> bytes:
    output += bytes(-len(output) % 8)
    output[: Header.LAYOUT.size] = replace(header, shoff=len(output), shnum=len(sections)).pack()
    return bytes(output + b"".join(section.pack() for section in sections))
