"""Dynamic symbols that give moved code a name for `dladdr`, and for nothing else.

Linkers read the section `.dynsym`, so the aliases lie just past its end. The loader's lookup compares hashes, and
`dladdr` tries every symbol that the hash table lists; so the table lists the aliases, under hashes that are wrong.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.format import Section
from hotfold.binary.formats.elf.reader import ElfFile

Integers = NDArray[np.int64]
NO_SYMBOL = 0
_CHAIN_END = 1


class DynamicNames:
    def __init__(self, file: ElfFile) -> None:
        self._file = file
        self._symbols, names = file.symbol_table(elf.SHT_DYNSYM)
        self.table, self._gnu_hash, self._hash = map(self._section, (elf.DT_SYMTAB, elf.DT_GNU_HASH, elf.DT_HASH))
        # Code that walks the table passes over local symbols. So does `dladdr`, except glibc's with a GNU hash table.
        self._is_local = self._gnu_hash is not None and b"GLIBC_2" in names
        self._first_hashed = self._first_listed()
        self._edges, self._owners = self._paint()

    def at(self, addresses: Integers) -> Integers:
        """The index of the symbol that `dladdr` gives for each address, or `NO_SYMBOL`."""
        return self._owners[self._edges.searchsorted(addresses, side="right") - 1]

    def aliases(self, indexes: Integers, starts: Integers, sizes: Integers) -> NDArray[Any]:
        rows: NDArray[Any] = self._symbols[indexes]
        rows["value"], rows["size"] = starts, sizes
        rows["info"] = elf.STT_FUNC if self._is_local else rows["info"] & 0xF0 | elf.STT_FUNC
        return rows

    def hash_tables(self, indexes: Integers) -> dict[Section, bytes]:
        """With aliases for these symbols."""
        tables = {}
        if self._gnu_hash:
            words = self._words(self._gnu_hash).copy()
            added = (words[len(words) - len(self._symbols) + indexes] ^ 2) >> 1 << 1
            words[-1] -= _CHAIN_END
            added[-1] += _CHAIN_END
            tables[self._gnu_hash] = words.tobytes() + added.tobytes()
        if self._hash and not self._is_local:
            words = self._words(self._hash).copy()
            words[1] += len(indexes)
            tables[self._hash] = words.tobytes() + bytes(4 * len(indexes))
        return tables

    def _section(self, tag: int) -> Section | None:
        loaded = (section for section in self._file.sections if section.is_loaded and section.file_size)
        return next((section for section in loaded if section.address == self._file.dynamic.get(tag)), None)

    def _words(self, section: Section) -> NDArray[np.uint32]:
        return np.frombuffer(self._file.data, "<u4", section.size // 4, section.offset)

    def _first_listed(self) -> int:
        """The first symbol that `dladdr` tries. Past the last, if a table does not end with the last symbol."""
        count, first = len(self._symbols), 1
        if not self.table or self.table.type != elf.SHT_DYNSYM or not (self._gnu_hash or self._hash):
            return count
        if self._hash:
            words = self._words(self._hash)
            if len(words) < 4 or self._hash.size != 4 * (2 + int(words[0]) + count):
                return count
        if self._gnu_hash:
            words = self._words(self._gnu_hash)
            buckets, first, bloom_words = [*words[:3].tolist(), 0, 0, 0][:3]
            if self._gnu_hash.size != 4 * (4 + 2 * bloom_words + buckets + count - first) or not words[-1] & _CHAIN_END:
                return count
        return max(first, 1)

    def _paint(self) -> tuple[Integers, Integers]:
        """Of the symbols that hold an address, the one that starts last names it; of those, the first in the table."""
        symbols = self._symbols
        is_code = np.isin(symbols["info"] & 15, (elf.STT_NOTYPE, elf.STT_FUNC, elf.STT_GNU_IFUNC))
        is_code &= (symbols["shndx"] != 0) & (symbols["shndx"] != elf.SHN_ABS)
        is_code &= (symbols["value"] < self._file.image_end) & (symbols["size"] < self._file.image_end)
        indexes = self._first_hashed + np.flatnonzero(is_code[self._first_hashed :])
        starts = symbols["value"][indexes].astype(np.int64)
        ends = starts + np.maximum(symbols["size"][indexes].astype(np.int64), 1)
        edges = np.unique(np.concatenate([[0], starts, ends]))
        owners = np.full(len(edges), NO_SYMBOL, np.int64)
        rows = np.stack([edges.searchsorted(starts), edges.searchsorted(ends), indexes], axis=1)
        for low, high, index in rows[np.lexsort((-indexes, starts))].tolist():
            owners[low:high] = index
        return edges, owners
