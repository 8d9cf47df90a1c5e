"""Dynamic relocations, and the pointers that a file's data holds."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.elf import format as elf
from hotfold.binary.elf.reader import ElfFile

Addresses = NDArray[np.int64]


class Relocations:
    def __init__(self, file: ElfFile) -> None:
        self._file = file
        tables = [self._table(elf.DT_RELA, elf.DT_RELASZ), self._table(elf.DT_JMPREL, elf.DT_PLTRELSZ)]
        explicit = [np.frombuffer(data, elf.RELA, len(data) // elf.RELA.itemsize) for _, data in tables]
        packed, packed_fields = self._packed()
        self.entries: NDArray[Any] = np.concatenate([*explicit, packed])
        fields = [address + 16 + 24 * np.arange(len(rows)) for (address, _), rows in zip(tables, explicit, strict=True)]
        self.addend_addresses: Addresses = np.concatenate([*fields, packed_fields]).astype(np.int64)
        """For each entry, where in the image its addend is stored."""

    @cached_property
    def _by_slot(self) -> tuple[Addresses, Addresses]:
        slots = self.entries["offset"].astype(np.int64)
        order = np.argsort(slots, kind="stable")
        return slots[order], order

    def _at(self, slot: int) -> Any:
        slots, order = self._by_slot
        position = int(slots.searchsorted(slot))
        return self.entries[order[position]] if position < len(slots) and slots[position] == slot else None

    def pointer_at(self, slot: int) -> int | None:
        """The address inside this file that the loader leaves in the 8 bytes at `slot`, if it is known."""
        entry = self._at(slot)
        if entry is not None:
            return int(entry["addend"]) if entry["type"] == elf.R_X86_64_RELATIVE else None
        word = self._file.read(slot, 8)
        return None if self._file.is_position_independent or len(word) < 8 else int.from_bytes(word, "little")

    def touches(self, start: int, end: int) -> bool:
        slots, _ = self._by_slot
        return bool(slots.searchsorted(start - 7) != slots.searchsorted(end))

    def symbol_at(self, slot: int) -> str:
        """The name of the symbol whose address the loader puts at `slot`, or nothing."""
        entry = self._at(slot)
        symbols, names = self._dynamic_symbols
        if entry is None or not 0 < entry["symbol"] < len(symbols):
            return ""
        return elf.c_string(names, int(symbols[entry["symbol"]]["name"]))

    @cached_property
    def _dynamic_symbols(self) -> tuple[NDArray[Any], bytes]:
        return self._file.symbol_table(elf.SHT_DYNSYM)

    @cached_property
    def code_pointers(self) -> Addresses:
        """Sorted values in data that may point at code. In a fixed-address file that is any word that looks so."""
        values = [self.entries["addend"][self.entries["symbol"] == 0]]
        if not self._file.is_position_independent:
            for section in self._file.sections:
                if section.is_loaded and not section.is_code and not section.name.startswith((".eh_frame", ".dyn")):
                    data = self._file.contents(section)[-section.address % 8 :]
                    values.append(np.frombuffer(data, "<i8", len(data) // 8))
        code = self._file.code_sections
        words = np.concatenate(values)
        return np.unique(words[(words >= code[0].address) & (words < code[-1].end)])

    def _table(self, address_tag: int, size_tag: int) -> tuple[int, bytes]:
        address, size = self._file.dynamic.get(address_tag, 0), self._file.dynamic.get(size_tag, 0)
        data = self._file.read(address, size)
        if len(data) != size:
            raise self._file.damaged("a relocation table lies outside the loaded image")
        return (address if size else 0), data

    def _packed(self) -> tuple[NDArray[Any], Addresses]:
        """`DT_RELR` as ordinary entries. An even word is a slot; an odd one is a bitmap of the 63 slots that follow."""
        _, data = self._table(elf.DT_RELR, elf.DT_RELRSZ)
        slots: list[int] = []
        following = 0
        for word in np.frombuffer(data, "<u8", len(data) // 8).tolist():
            if word & 1:
                slots += [following + 8 * bit for bit in range(63) if word >> bit + 1 & 1]
                following += 8 * 63
            else:
                slots.append(word)
                following = word + 8
            if len(slots) > len(self._file.data) // 8 or following > self._file.image_end + 8 * 64:
                raise self._file.damaged("a packed relocation lies outside the loaded image")
        entries = np.zeros(len(slots), elf.RELA)
        entries["offset"], entries["type"] = slots, elf.R_X86_64_RELATIVE
        entries["addend"] = [int.from_bytes(self._file.read(slot, 8), "little", signed=True) for slot in slots]
        return entries, np.array(slots, np.int64)
