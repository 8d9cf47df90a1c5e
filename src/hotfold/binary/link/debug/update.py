"""Give the output the input's debug sections, with a companion unit for the moved functions of each unit."""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from hotfold.binary.emit import Unit
from hotfold.binary.formats.dwarf import names as dw
from hotfold.binary.formats.dwarf.frames import FRAME
from hotfold.binary.formats.dwarf.lists import spans_of
from hotfold.binary.formats.dwarf.new_unit import Contribution, filler_units, unit_for_table
from hotfold.binary.formats.dwarf.old_unit import Edit, OldUnit
from hotfold.binary.formats.dwarf.sections import (
    MAX_SECTION_BYTES,
    DwarfError,
    compressed,
    is_compressed,
    read_section,
    read_sections,
)
from hotfold.binary.formats.dwarf.shared_file import relink_shared_file
from hotfold.binary.formats.dwarf.units import INFO, count_type_units, read_units
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.binary.formats.unwind.writer import with_debug_frames
from hotfold.binary.link.debug.companion import Companion, MovedFunction
from hotfold.binary.link.debug.frames import FrameCopier
from hotfold.binary.link.debug.registers import Registers
from hotfold.binary.link.debug.stretches import stretches_of
from hotfold.binary.link.linker import Linker
from hotfold.binary.program import Program
from hotfold.support.parallel import map_in_parallel
from hotfold.support.progress import Progress

_ADDRESS_INDEX = ".debug_aranges"
_STRINGS = (".debug_str", ".debug_line_str")
# Damage shows as a read past the end, a missing abbreviation or a number out of range.
_DAMAGE = (DwarfError, UnwindError, struct.error, LookupError, OverflowError, RecursionError)


def add_debug_data(
    program: Program, units: Sequence[Unit], linker: Linker, progress: Progress, folder: Path | None = None
) -> list[str]:
    """Returns notes on what was lost. `folder` is the output's, unless that will take its original's place."""
    return [*_add_units(program, units, linker, progress, folder), *_add_frames(program, units, linker)]


def _add_units(
    program: Program, units: Sequence[Unit], linker: Linker, progress: Progress, folder: Path | None
) -> list[str]:
    source = program.dwarf_file
    if not program.has_debug_data:
        link = program.debug_file.section(".gnu_debuglink")
        return (
            ["The link to its debug file was dropped; pass that file with --debug-file to keep lines and variables."]
            if link
            else []
        )
    try:
        update = _Update(program, units, linker)
        sections = update.run(progress)
    except _DAMAGE as error:
        return [f"The debug data of {source.path} could not be read ({error}), so the copy has none."]
    notes = []
    if folder and (shared := relink_shared_file(sections, Path(source.path).resolve().parent, folder)):
        notes.append(f"Its link to {shared}, which holds part of its debug data, was relative and is now absolute.")
    for name, data in sections.items():
        if data and name != FRAME:
            _set_section(linker, name, bytes(data), source)
    if program.file.mentions(".text"):
        notes.append("valgrind will have no lines for moved code: the program may look up its .text section by name.")
    else:
        linker.writer.call_new_code_text()
    if update.has_split_units:
        notes.append("Moved code has lines, but no variables: they are in .dwo files, which are not rewritten.")
    return notes


def _add_frames(program: Program, units: Sequence[Unit], linker: Linker) -> list[str]:
    if not (source := program.frames_file):
        return []
    if fault := program.debug_frames_fault:
        return [f"The {FRAME} of {source.path} is damaged ({fault}), so the copy has none."]
    copier = FrameCopier(program)
    frames = (
        frame
        for position, unit in enumerate(units)
        for chunk, address in zip(unit.chunks, linker.chunk_addresses(position), strict=True)
        if chunk.origins and chunk.unwind is None
        for frame in copier.frames_of(chunk, address)
    )
    _set_section(linker, FRAME, with_debug_frames(read_section(source, FRAME), frames), source)
    return []


def _set_section(linker: Linker, name: str, data: bytes, source: ElfFile) -> None:
    is_packed = is_compressed(source) and name.startswith(".debug_")
    section = linker.writer.set_unloaded(name, compressed(data) if is_packed else data)
    section.flags, section.align = (elf.SHF_COMPRESSED, 8) if is_packed else (0, 8 if name == FRAME else 1)
    if name in _STRINGS:
        section.flags, section.entry_size = section.flags | elf.SHF_MERGE | elf.SHF_STRINGS, 1


class _Update:
    def __init__(self, program: Program, units: Sequence[Unit], linker: Linker) -> None:
        self._program, self._units, self._linker = program, units, linker
        self._sections = sections = read_sections(program.dwarf_file)
        self._old = list(read_units(sections))
        self.has_split_units = any(
            {dw.AT_dwo_name, dw.AT_GNU_dwo_name} & unit.root.attributes.keys() for unit in self._old
        )
        spans = (
            (span.start, span.end, number)
            for number, unit in enumerate(self._old)
            for span in spans_of(unit, unit.root)
        )
        self._spans = sorted(span for span in spans if 1 < span[0] < span[1])
        self._patch_ends = {
            address + skip: address + program.isa.JUMP_BYTES
            for unit in units
            for address in unit.patches
            for skip in range(1, program.isa.JUMP_BYTES)
        }
        self._opened = lru_cache(maxsize=32)(lambda number: OldUnit(self._old[number]))

    def run(self, progress: Progress) -> dict[str, bytearray]:
        # Several units may describe one inline function. Each needs its edits, but only one describes the copy.
        work: dict[int, list[int]] = {}
        for position, unit in enumerate(self._units):
            for number in self._numbers_at(unit.address):
                work.setdefault(number, []).append(position)
        results = map_in_parallel(self._update_unit, sorted(work.items()), "Updating the debug data", progress, batch=4)
        sections = {name: bytearray(data) for name, data in self._sections.items()}
        for edits, contribution in results:
            for name, offset, data, is_appended in edits:
                if is_appended:
                    if struct.unpack_from("<H", data, 4) == (5,):
                        _append(sections, unit_for_table(*struct.unpack_from("<I", sections[INFO], offset)))
                    struct.pack_into("<I", sections[INFO], offset, len(sections[name]))
                    offset = len(sections[name])
                sections[name][offset : offset + len(data)] = data
            if contribution:
                _append(sections, contribution)
        if type_units := count_type_units(self._sections):
            # gdb 13 follows a reference between units by a binary search, in a list that ends with the type units
            # although their offsets start anew. With this many more, its first step falls after all old units, and
            # before those.
            _append(sections, filler_units(type_units + len(self._old)))
        if any(len(data) > MAX_SECTION_BYTES for data in sections.values()):
            raise DwarfError("it would outgrow 4 GiB")
        return sections

    def _numbers_at(self, address: int) -> list[int]:
        position, numbers = bisect_right(self._spans, (address + 1,)), []
        while position and address < self._spans[position - 1][1]:
            position -= 1
            numbers.append(self._spans[position][2])
        return sorted(set(numbers))

    def _unit_at(self, address: int) -> OldUnit | None:
        return next(map(self._opened, self._numbers_at(address)), None)

    def _update_unit(self, item: tuple[int, list[int]]) -> tuple[list[Edit], Contribution | None]:
        number, positions = item
        old = self._opened(number)
        companion = Companion(old, self._unit_at, self._program, self._linker.entries)
        edits, is_empty = list(old.line_edits(self._patch_ends)), True
        for position in positions:
            unit = self._units[position]
            if unit.address in old.functions:
                edits += old.scope_edits(old.tree_at(old.functions[unit.address].offset), self._patch_ends)
            if self._numbers_at(unit.address)[0] == number:
                companion.add(self._moved(unit, position))
                is_empty = False
        return edits, None if is_empty else companion.finish()

    def _moved(self, unit: Unit, position: int) -> MovedFunction:
        target = self._program.target
        chunks = list(zip(unit.chunks, self._linker.chunk_addresses(position), strict=True))
        fragments = stretches_of(target, [(chunk, address) for chunk, address in chunks if chunk.origins])

        return MovedFunction(unit.address, fragments, Registers(target.isa, unit.unreliable_registers, chunks))


def _append(sections: dict[str, bytearray], contribution: Contribution) -> None:
    starts = {name: len(sections.setdefault(name, bytearray())) for name in contribution.sections}
    for holder, field, name in contribution.offsets:
        data = contribution.sections[holder]
        struct.pack_into("<I", data, field, struct.unpack_from("<I", data, field)[0] + starts[name])
    for name, data in contribution.sections.items():
        sections[name] += data
    if sections.get(_ADDRESS_INDEX) and contribution.spans:
        pairs = b"".join(struct.pack("<QQ", start, end - start) for start, end in [*contribution.spans, (0, 0)])
        sections[_ADDRESS_INDEX] += struct.pack("<IHIBB4x", 12 + len(pairs), 2, starts[INFO], 8, 0) + pairs
