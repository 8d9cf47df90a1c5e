"""Dynamic relocations, and the pointers that a file's data holds."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.symbols import needed_versions
from hotfold.support.sorted_addresses import Addresses

_SYMBOL_ADDRESS_TYPES = (1, 6)  # R_X86_64_64 and R_X86_64_GLOB_DAT.
_RUNTIME_VERSIONS = ("GLIBC", "CXXABI_", "GCC_")


class CodeSlots(NamedTuple):
    """Words of data, in the order of their addresses, and where in the code each points."""

    slots: Addresses
    targets: Addresses

    def target_at(self, slot: int) -> int | None:
        position = self.slots.searchsorted(slot)
        return int(self.targets[position]) if position < len(self.slots) and self.slots[position] == slot else None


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

    def import_at(self, slot: int) -> str | None:
        """The name of the function that the loader binds a slot to. It is empty where a resolver picks one."""
        entry = self._at(slot)
        return "" if entry is not None and entry["type"] == elf.R_X86_64_IRELATIVE else self.symbol_at(slot) or None

    def runtime_import_at(self, slot: int) -> str:
        """The name, if it is one of `runtime_imports`."""
        name = self.symbol_at(slot)
        return name if name in self.runtime_imports else ""

    def binding_at(self, slot: int) -> int | None:
        """Where a slot points unless another file interposes."""
        entry, (symbols, _) = self._at(slot), self._dynamic_symbols
        if entry is not None and 0 < entry["symbol"] < len(symbols) and symbols[entry["symbol"]]["shndx"]:
            return int(symbols[entry["symbol"]]["value"])
        return self.pointer_at(slot)

    @cached_property
    def imports(self) -> frozenset[str]:
        symbols, names = self._dynamic_symbols
        return frozenset(elf.c_string(names, offset) for offset in symbols["name"][symbols["shndx"] == 0].tolist())

    @cached_property
    def runtime_imports(self) -> frozenset[str]:
        """Those that ask for a version of the C or C++ runtime."""
        file, (symbols, names) = self._file, self._dynamic_symbols
        indexes = [index for index, name in needed_versions(file).items() if name.startswith(_RUNTIME_VERSIONS)]
        data = file.read(file.dynamic.get(elf.DT_VERSYM, 0), 2 * len(symbols))
        rows = np.flatnonzero(np.isin(np.frombuffer(data, "<u2", len(data) // 2), indexes))
        return frozenset(elf.c_string(names, offset) for offset in symbols["name"][rows].tolist())

    @cached_property
    def _dynamic_symbols(self) -> tuple[NDArray[Any], bytes]:
        return self._file.symbol_table(elf.SHT_DYNSYM)

    @cached_property
    def code_slots(self) -> CodeSlots:
        """The words that may point at code, or at its end."""
        code, (places, words) = self._file.code_sections, self._pointers()
        rows = np.flatnonzero((words >= code[0].address) & (words <= code[-1].end))
        rows = rows[np.argsort(places[rows], kind="stable")]
        return CodeSlots(places[rows], words[rows])

    def stored_addresses(self) -> Addresses:
        _, words = self._pointers()
        return words[(words >= self._file.loads[0].address) & (words < self._file.image_end)]

    def _pointers(self) -> tuple[Addresses, Addresses]:
        """The place and value of each word of data that may hold an address. In a fixed-address file any may."""
        entries, (symbols, _) = self.entries, self._dynamic_symbols
        local = entries[np.isin(entries["type"], (elf.R_X86_64_RELATIVE, elf.R_X86_64_IRELATIVE))]
        named = entries[np.isin(entries["type"], _SYMBOL_ADDRESS_TYPES) & (entries["symbol"] < len(symbols))]
        named = named[symbols["shndx"][named["symbol"]] != 0]
        slots = [local["offset"].astype(np.int64), named["offset"].astype(np.int64)]
        values = [local["addend"], symbols["value"][named["symbol"]].astype(np.int64) + named["addend"]]
        for section in () if self._file.is_position_independent else self._file.sections:
            if section.is_loaded and not section.is_code and not section.name.startswith((".eh_frame", ".dyn")):
                data = self._file.contents(section)[-section.address % 8 :]
                values.append(np.frombuffer(data, "<i8", len(data) // 8))
                slots.append(elf.align_up(section.address, 8) + 8 * np.arange(len(data) // 8))
        return np.concatenate(slots), np.concatenate(values)

    @cached_property
    def code_pointers(self) -> Addresses:
        """Sorted."""
        return np.unique(self.code_slots.targets)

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
