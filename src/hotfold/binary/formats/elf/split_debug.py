"""Part one of our outputs into a program and its debug file, as `objcopy --only-keep-debug` and a debug link would."""

import os
import zlib
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.format import Header, Section
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.writer import describes_old_code

_LINK, _FRAMES = ".gnu_debuglink", ".debug_frame"
Contents = dict[str, bytes]
"""Of sections, by name. Those that share a name keep their own."""


class Parted(NamedTuple):
    program: bytes
    debug_file: bytes


def split_debug(file: ElfFile, link: str, original: ElfFile) -> Parted:
    """`link` is the debug file's name. Nothing that is loaded changes, so both parts have the build ID of the whole.

    The program keeps symbols and `.debug_frame` if its original had them.
    """
    contents = unloaded_contents(file)
    debug_file = debug_part(file, contents)
    left_out = {section.name for section in file.sections if describes_old_code(section)}
    left_out -= {_FRAMES} if original.section(_FRAMES) else set()
    left_out |= set() if original.section(".symtab") else {".symtab", ".strtab"}
    name = os.fsencode(link) + b"\0"
    kept = {each: data for each, data in contents.items() if each not in left_out}
    kept[_LINK] = name + bytes(-len(name) % 4) + zlib.crc32(debug_file).to_bytes(4, "little")
    return Parted(program_part(file, kept), debug_file)


def unloaded_contents(file: ElfFile) -> Contents:
    return {section.name: file.contents(section) for section in file.sections[1:] if not section.is_loaded}


def debug_part(file: ElfFile, unloaded: Contents) -> bytes:
    """It has the header of every loaded section, but of their contents only the notes."""
    table = Header.LAYOUT.size + len(file.segments) * elf.Segment.LAYOUT.size
    output, sections = bytearray(table), _loaded(file)
    for section in sections[1:]:
        if section.type == elf.SHT_NOTE:
            _append(output, section, file.contents(section))
        else:
            section.type, section.offset = elf.SHT_NOBITS, table
    notes = {section.address: section.offset for section in sections if section.type == elf.SHT_NOTE}
    segments = [
        replace(each, offset=notes[each.address])
        if each.type == elf.PT_NOTE and each.address in notes
        else replace(each, offset=each.address % max(each.align, 1), file_size=0)
        for each in file.segments
    ]
    output[Header.LAYOUT.size : table] = b"".join(segment.pack() for segment in segments)
    return _finished(file, output, replace(file.header, phoff=Header.LAYOUT.size), sections, unloaded)


def program_part(file: ElfFile, unloaded: Contents) -> bytes:
    """The sections that are not loaded come last, in the file and among the headers."""
    sections = _loaded(file)
    output = bytearray(file.data[: min(section.offset for section in file.sections[len(sections) :])])
    return _finished(file, output, file.header, sections, unloaded)


def _loaded(file: ElfFile) -> list[Section]:
    return [file.sections[0], *(replace(section) for section in file.sections if section.is_loaded)]


def _append(output: bytearray, section: Section, data: bytes) -> None:
    output += bytes(-len(output) % min(max(section.align, 1), elf.PAGE_BYTES))
    section.offset, section.size = len(output), len(data)
    output += data


def _finished(file: ElfFile, output: bytearray, header: Header, sections: list[Section], unloaded: Contents) -> bytes:
    """Adds the sections that `unloaded` names, and the table of all."""
    names, loaded_count = file.sections[file.header.shstrndx], len(sections)
    kept = [each for each in file.sections[loaded_count:] if each.name in unloaded or each is names]
    index_of = {index: index for index in range(loaded_count)}
    index_of |= {file.sections.index(section): index for index, section in enumerate(kept, loaded_count)}
    has_link, counts = _LINK in unloaded, Counter(section.name for section in kept)
    for old in kept:
        sections.append(section := replace(old, link=index_of.get(old.link, 0)))
        data = unloaded[old.name] if counts[old.name] == 1 and old is not names else file.contents(old)
        _append(output, section, data + elf.string_bytes(_LINK) if has_link and old is names else data)
        if section.type == elf.SHT_SYMTAB:
            section.info = int((np.frombuffer(data, elf.SYMBOL)["info"] >> 4 == 0).sum())
    if has_link:
        sections.append(Section(names.size, elf.SHT_PROGBITS, 0, 0, 0, 0, align=4))
        _append(output, sections[-1], unloaded[_LINK])
    output += bytes(-len(output) % 8)
    header = replace(header, shoff=len(output), shnum=len(sections), shstrndx=index_of[file.header.shstrndx])
    output[: Header.LAYOUT.size] = header.pack()
    return bytes(output + b"".join(section.pack() for section in sections))
