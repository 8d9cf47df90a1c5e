"""MiniDebugInfo: a debug file that a stripped program holds in `.gnu_debugdata`, compressed with xz.

Fedora's and RHEL's list the functions that the dynamic symbols lack.
"""

import lzma
from collections.abc import Container, Iterator
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.debug_file import DebugFile, has_same_code
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.symbols import Symbol, exported_functions, function_symbols
from hotfold.support.errors import HotfoldError

SECTION, _OLD_SUFFIX = ".gnu_debugdata", ".original"
_BASE_BYTES, _BYTES_PER_FILE_BYTE = 32 << 20, 4
_MAX_DECODER_BYTES = 128 << 20  # Twice what `xz -9` needs.


class MiniDebugFile(DebugFile):
    """Its symbol table counts as if it listed the functions that its program exports too, as debuggers take it."""

    def __init__(self, program: ElfFile, data: bytes) -> None:
        super().__init__(program.path, data)
        own, names = super().symbol_table(elf.SHT_SYMTAB)
        self.own_symbols = own if len(own) else np.zeros(1, elf.SYMBOL), names or b"\0"
        exported, exported_names = exported_functions(*program.symbol_table(elf.SHT_DYNSYM))
        known = set(_pairs(*self.own_symbols))
        exported = exported[[bool(pair[0]) and pair not in known for pair in _pairs(exported, exported_names)]]
        exported["shndx"] = indexes_in(self, program)[exported["shndx"]]
        self._exported = exported, exported_names

    def symbol_table(self, section_type: int) -> tuple[NDArray[Any], bytes]:
        if section_type != elf.SHT_SYMTAB:
            return np.empty(0, elf.SYMBOL), b""
        (own, names), (exported, exported_names) = self.own_symbols, self._exported
        table = np.concatenate([own, exported])
        table["name"][len(own) :] += len(names)
        return table, names + exported_names

    def giving_up(self, functions: Container[tuple[str, int]]) -> "MiniDebugFile":
        """One in which these names and addresses have a suffix, so that the plain name is their copy's alone."""
        table, names = self.own_symbols[0].copy(), bytearray(self.own_symbols[1])
        for row, pair in enumerate(_pairs(*self.own_symbols)):
            if pair in functions:
                table["name"][row] = len(names)
                names += elf.string_bytes(pair[0] + _OLD_SUFFIX)
        other = copy(self)
        other.own_symbols = table, bytes(names)
        return other


def _pairs(table: NDArray[Any], names: bytes) -> Iterator[tuple[str, int]]:
    return ((elf.c_string(names, name), address) for name, address in table[["name", "value"]].tolist())


def open_mini_debug(file: ElfFile) -> tuple[MiniDebugFile | None, str]:
    """It only names things, so one that cannot be used stops nothing. The text then says why."""
    section = file.section(SECTION)
    if not section or not section.file_size or section.is_loaded:
        return None, ""
    limit = _BASE_BYTES + _BYTES_PER_FILE_BYTE * len(file.data)
    too_large = f"it expands to more than {limit >> 20} MiB"
    decoder = lzma.LZMADecompressor(lzma.FORMAT_XZ, _MAX_DECODER_BYTES)
    try:
        data = decoder.decompress(file.contents(section), limit + 1)
    except lzma.LZMAError as error:
        return None, f"it does not decompress: {str(error).lower()}"
    if len(data) > limit:
        return None, too_large
    if not decoder.eof:
        return None, "it is cut short"
    try:
        inner = DebugFile(file.path, data)
    except HotfoldError:
        return None, "it holds no intact debug file"
    if _name_bytes(*inner.symbol_table(elf.SHT_SYMTAB)) > limit:
        return None, too_large
    return (MiniDebugFile(file, data), "") if has_same_code(inner, file) else (None, "it describes other code")


def _name_bytes(table: NDArray[Any], names: bytes) -> int:
    """Symbols may share the bytes of their names, so this can far exceed the size of `names`."""
    ends = np.append(np.flatnonzero(np.frombuffer(names, np.uint8) == 0), len(names))
    starts = np.minimum(table["name"].astype(np.int64), len(names))
    return int((ends[ends.searchsorted(starts)] - starts).sum())


def function_names(file: ElfFile) -> list[Symbol]:
    """From all the tables that it holds."""
    symbols = (symbol for each in (file, open_mini_debug(file)[0]) if each for symbol in function_symbols(each))
    return [symbol._replace(name=symbol.name.removesuffix(_OLD_SUFFIX)) for symbol in symbols]


def indexes_in(file: ElfFile, other: ElfFile, prefix: str = "") -> NDArray[np.uint16]:
    """For each index of a section of `other`, that of the same loaded section in `file`, which may have a prefix."""
    own = {section.name: index for index, section in enumerate(file.sections) if section.is_loaded}
    indexes = np.arange(1 << 16, dtype=np.uint16)
    for index, section in enumerate(other.sections[1:], 1):
        indexes[index] = own.get(prefix + section.name) or own.get(section.name, elf.SHN_ABS)
    return indexes
