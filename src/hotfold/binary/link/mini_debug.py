"""Write an output's `.gnu_debugdata`. It lists the output's sections, so it comes last."""

import lzma
from collections.abc import Sequence

from hotfold.binary.formats.dwarf.sections import plain_name
from hotfold.binary.formats.dwarf.units import INFO
from hotfold.binary.formats.elf.mini_debug import SECTION, MiniDebugFile, indexes_in
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.split_debug import debug_part, program_part, unloaded_contents
from hotfold.binary.formats.elf.symbols import Symbol, with_local_functions
from hotfold.binary.formats.elf.writer import OLD_SECTION_PREFIX, describes_old_code


def with_mini_debug(output: ElfFile, old: MiniDebugFile, moved: Sequence[Symbol], is_only_source: bool) -> bytes:
    """The output, with a section that names moved code too. It has the kinds of debug data that the old one had.

    If no debug data came from anywhere else, the output keeps none outside that section.
    """
    table, names = old.own_symbols
    table = table.copy()
    table["shndx"] = indexes_in(output, old, OLD_SECTION_PREFIX)[table["shndx"]]
    code = [(index, section) for index, section in enumerate(output.sections) if section.is_code]
    holders = [next(index for index, each in reversed(code) if each.address <= symbol.address) for symbol in moved]
    table, names = with_local_functions(table, names, list(zip(moved, holders, strict=True)))
    contents = unloaded_contents(output)
    old_names = {plain_name(section) for section in old.sections if section.file_size}
    debug_data = {section.name for section in output.sections if describes_old_code(section)}
    inner = {name: contents[name] for name in debug_data if name in old_names or INFO in old_names}
    packed = lzma.compress(debug_part(output, {**inner, ".symtab": table.tobytes(), ".strtab": names}))
    outer = {name: data for name, data in contents.items() if not (is_only_source and name in inner)}
    return program_part(output, {**outer, SECTION: packed})
