"""Function symbols: reading them, and extending a symbol table."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.reader import ElfFile

_FUNCTION_TYPES = (elf.STT_FUNC, elf.STT_GNU_IFUNC)
_NEEDED_LIBRARY, _NEEDED_VERSION = struct.Struct("<HHIII"), struct.Struct("<IHHII")
_MAX_VERSIONS = 256
_GLOBAL = 1 << 4


class Symbol(NamedTuple):
    name: str
    address: int
    size: int


def function_symbols(file: ElfFile) -> list[Symbol]:
    """Defined functions from both tables. Of several names for one address, the one to show comes first."""
    found: list[tuple[int, bool, Symbol]] = []
    for table_type in (elf.SHT_SYMTAB, elf.SHT_DYNSYM):
        symbols, names = file.symbol_table(table_type)
        functions = symbols[np.isin(symbols["info"] & 15, _FUNCTION_TYPES) & (symbols["shndx"] != 0)]
        for name_offset, info, _, _, address, size in functions.tolist():
            found.append((address, info >> 4 == 0, Symbol(elf.c_string(names, name_offset), address, size)))
    found.sort(key=lambda entry: (entry[0], entry[1], len(entry[2].name), entry[2].name))
    return [symbol for _, _, symbol in found]


def symbol_addresses(file: ElfFile, symbol_type: int | None = None) -> NDArray[np.int64]:
    """Every address that a symbol names: one of that type, or of any."""
    symbols = np.concatenate([file.symbol_table(elf.SHT_SYMTAB)[0], file.symbol_table(elf.SHT_DYNSYM)[0]])
    named = (symbols["shndx"] != 0) & (symbols["shndx"] < elf.SHN_LORESERVE) & (symbols["info"] & 15 != elf.STT_TLS)
    if symbol_type is not None:
        named &= symbols["info"] & 15 == symbol_type
    return np.unique(symbols["value"][named].astype(np.int64))


def needed_versions(file: ElfFile) -> dict[int, str]:
    """The versions that imports ask for, by the index that `DT_VERSYM` gives them. A damaged list ends early."""
    names, found = file.symbol_table(elf.SHT_DYNSYM)[1], {}
    for library, (_, _, _, first, _) in _linked(file, file.dynamic.get(elf.DT_VERNEED, 0), _NEEDED_LIBRARY):
        for _, (_, _, index, name, _) in _linked(file, library + first, _NEEDED_VERSION):
            found[index] = elf.c_string(names, name)
    return found


def _linked(file: ElfFile, address: int, layout: struct.Struct) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Records that each end with the distance to the next."""
    for _ in range(_MAX_VERSIONS if address else 0):
        if len(data := file.read(address, layout.size)) < layout.size:
            return
        yield address, (fields := layout.unpack(data))
        if not fields[-1]:
            return
        address += fields[-1]


def exported_functions(table: NDArray[Any], names: bytes) -> tuple[NDArray[Any], bytes]:
    """A symbol table with just the functions that a dynamic one defines."""
    functions = table[np.isin(table["info"] & 15, _FUNCTION_TYPES) & (table["shndx"] != 0)]
    encoded = [elf.string_bytes(elf.c_string(names, offset)) for offset in functions["name"].tolist()]
    functions["name"] = np.cumsum([1, *map(len, encoded)])[:-1]
    return np.concatenate([np.zeros(1, elf.SYMBOL), functions]), b"".join([b"\0", *encoded])


def with_local_functions(
    table: NDArray[Any], names: bytes, added: Sequence[tuple[Symbol, int]]
) -> tuple[NDArray[Any], bytes]:
    """The table and its strings, with local symbols added: each with the index of its section.

    gdb ends a backtrace at the global `main`, so an added `main` changes places with that one. Where there is
    none, as mold makes it local, it becomes that one.
    """
    strings = bytearray(names)
    offsets = {elf.c_string(names, offset): offset for offset in table["name"].tolist()}
    # A local symbol belongs to the last file named before it.
    rows = [(len(strings), elf.STT_FILE, 0, elf.SHN_ABS, 0, 0)]
    strings += b"hotfold\0"
    for symbol, section_index in added:
        rows.append(
            (offsets.get(symbol.name, len(strings)), elf.STT_FUNC, 0, section_index, symbol.address, symbol.size)
        )
        if symbol.name not in offsets:
            strings += elf.string_bytes(symbol.name)
    is_local = table["info"] >> 4 == 0
    new, others = np.array(rows, elf.SYMBOL), table[~is_local]
    if (main := offsets.get("main")) is not None:
        copies, originals = np.flatnonzero(new["name"] == main), np.flatnonzero(others["name"] == main)
        if len(copies) == len(originals) == 1 and others["shndx"][originals]:
            for field in ("shndx", "value", "size"):
                new[field][copies], others[field][originals] = others[field][originals], new[field][copies]
        elif len(copies) == 1 and not len(originals):
            new["info"][copies] |= _GLOBAL
            new, others = np.delete(new, copies), np.append(others, new[copies])
    return np.concatenate([table[is_local], new, others]), bytes(strings)
