"""Make a counting copy open its profile as it is loaded.

By the time that its first counted function runs, the process may have changed user or root, or forbidden system calls.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hotfold.binary.elf import format as elf
from hotfold.binary.elf.reader import ElfFile
from hotfold.binary.elf.writer import ElfWriter
from hotfold.binary.emit import Unit
from hotfold.binary.routines import routine
from hotfold.binary.x86 import attach, runtime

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


def start_hooks(file: ElfFile, counted: Sequence[Unit]) -> list[Hook]:
    hooks, entry = [], file.header.entry
    is_program = file.header.type == elf.ET_EXEC or file.segment(elf.PT_INTERP)
    # A counted function attaches when it is entered through its patch.
    if entry and is_program and not any(entry in unit.patches for unit in counted):
        hooks.append(Hook(_stub("hotfold_start", runtime.START, entry), None))
    if dynamic := file.segment(elf.PT_DYNAMIC):
        tags = [tag for _, tag, _ in file.dynamic_entries()]
        # Linkers leave spare entries at the end, of which one must stay.
        has_room = (len(tags) + 2) * elf.DYNAMIC.size <= dynamic.file_size
        position = tags.index(_DT_INIT) if _DT_INIT in tags else len(tags)
        address = dynamic.address + position * elf.DYNAMIC.size
        if _DT_INIT in tags or (has_room and not any(file.read(address, 2 * elf.DYNAMIC.size))):
            hooks.append(Hook(_stub("hotfold_init", runtime.INIT, file.dynamic.get(_DT_INIT, 0)), address))
    return hooks


def _stub(name: str, address: int, original: int) -> Unit:
    return routine(name, address, attach.hook_lines(goes_on=bool(original)), original=original)
