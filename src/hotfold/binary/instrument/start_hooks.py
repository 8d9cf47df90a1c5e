"""Make a counting copy open its profile as it is loaded.

By the time that its first counted function runs, the process may have changed user or root, or forbidden system calls.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hotfold.binary.arch.routines import Routine
from hotfold.binary.arch.target import Target
from hotfold.binary.emit import Unit
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.writer import ElfWriter
from hotfold.binary.instrument.routines import routine

_DT_INIT = 12


class Hook(NamedTuple):
    unit: Unit
    dynamic_entry: int | None
    """The address of the `DT_INIT` entry that will name it. Without one, it becomes the entry point."""

    def install(self, writer: ElfWriter, address: int) -> None:
        if self.dynamic_entry is None:
            writer.entry = address
        else:
            writer.patch(self.dynamic_entry, elf.DYNAMIC.pack(_DT_INIT, address))


def start_hooks(target: Target, file: ElfFile, counted: Sequence[Unit]) -> list[Hook]:
    hooks, entry = [], file.header.entry
    is_program = file.header.type == elf.ET_EXEC or file.segment(elf.PT_INTERP)
    # A counted function attaches when it is entered through its patch.
    if is_program and _is_code(file, entry) and not any(entry in unit.patches for unit in counted):
        hooks.append(Hook(_stub(target, "hotfold_start", Routine.START, entry), None))
    if address := _place_for_init(file):
        hooks.append(Hook(_stub(target, "hotfold_init", Routine.INIT, file.dynamic.get(_DT_INIT, 0)), address))
    return hooks


def _place_for_init(file: ElfFile) -> int | None:
    dynamic, size = file.segment(elf.PT_DYNAMIC), elf.DYNAMIC.size
    if not dynamic or file.file_offset(dynamic.address, dynamic.file_size) != dynamic.offset:
        return None
    tags = [tag for _, tag, _ in file.dynamic_entries()]
    if _DT_INIT in tags:
        return dynamic.address + tags.index(_DT_INIT) * size if _is_code(file, file.dynamic[_DT_INIT]) else None
    # Some linkers leave spare entries at the end, of which one must stay.
    spare = dynamic.address + len(tags) * size
    return spare if (len(tags) + 2) * size <= dynamic.file_size and not any(file.read(spare, 2 * size)) else None


def _is_code(file: ElfFile, address: int) -> bool:
    return any(section.address <= address < section.end for section in file.code_sections)


def _stub(target: Target, name: str, address: int, original: int) -> Unit:
    return routine(target, name, address, target.start_up.hook_lines(goes_on=bool(original)), original=original)
