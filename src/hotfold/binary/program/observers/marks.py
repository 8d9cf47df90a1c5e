"""The instructions inside functions that data or code names by address.

A relocation or a rip-relative operand is certain. Any other word is a mark or just a number. Numbers give themselves
away by also landing inside instructions, so those that do tell how many of the others to expect by chance. Words count
as marks unless chance alone would make others like them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.arch.evidence import AS_BOUND, Mention, Scan
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.program.code_index import CodeIndex
from hotfold.binary.program.observers.scan import Operands
from hotfold.support.sorted_addresses import Addresses, distinct, is_among

# How likely a number is to land on the start of an instruction, and on one that follows a call.
_CHANCE_OF_START, _CHANCE_OF_RETURN = 1 / 4, 1 / 64
_CHANCE_OF_SAME_FUNCTION = 1 / 64  # For neighbours, which are often close in value too.
# How many coincidences of one kind a file may be expected to have, among the words that code can be seen to reach and
# among the rest. Each leaves a function in place for nothing.
_TOLERATED_IF_REACHED, _TOLERATED_OTHERWISE = 1, 0.05
_MAX_HEADER_BYTES = 16
_INSTRUCTION, _AFTER_CALL, _PART_END = 1, 2, 4
_MOST_NUMBERS_IN_TABLE = 0.1  # A share: the other fields of its rows may hold some.
TABLE_GAP_BYTES = 256
"""Words that lie further apart belong to different tables."""
# These name code too, but only to unwind it.
_UNWIND_SECTIONS = (".eh_frame", ".eh_frame_hdr", ".gcc_except_table", ".sframe")


class Mark(NamedTuple):
    target: int
    source: int
    """The word of data or the instruction that names it, or 0 for an exported symbol."""
    table: int
    """For a word of data: the nearest address at or before it that anything names."""


class _Words(NamedTuple):
    slots: Addresses
    targets: Addresses

    def where(self, mask: NDArray[np.bool_]) -> "_Words":
        return _Words(self.slots[mask], self.targets[mask])


class _Landings:
    """What starts at each address of code: a byte for each, and an empty one on either side for all other addresses."""

    def __init__(self, code: CodeIndex, scan: Scan) -> None:
        self._origin = code.file.code_sections[0].address - 1
        self._kinds = np.zeros(max(each.end for each in code.file.code_sections) + 2 - self._origin, np.uint8)
        lists = {_INSTRUCTION: scan.instruction_starts, _AFTER_CALL: scan.return_addresses, _PART_END: [code.part_ends]}
        for kind, batches in lists.items():
            for addresses in batches:
                self._kinds[addresses - self._origin] |= kind

    def at(self, addresses: Addresses) -> NDArray[np.uint8]:
        return self._kinds.take(addresses - self._origin, mode="clip")


class Marks:
    def __init__(self, code: CodeIndex, scan: Scan, operands: Operands) -> None:
        self._code = code
        self._landings = _Landings(code, scan)
        self._data_starts = distinct(np.zeros(1, np.int64), operands.addresses, code.relocations.entries["addend"])
        found = [*self._in_data(), self._in_code([each for each in scan.mentions if not each.row]), self._exported()]
        sources, targets = (np.concatenate(column) for column in zip(*found, strict=True))
        order = np.lexsort((sources, targets))
        self._sources, self._targets = sources[order], targets[order]
        self.compared_at = frozenset(each.site for each in scan.mentions if each.uses.kinds & AS_BOUND)
        """The instructions that name an address of code in order to compare it."""
        self._tables = self._table_starts(self._sources)
        del self._landings, self._data_starts

    def within(self, start: int, end: int) -> list[Mark]:
        rows = slice(*self._targets.searchsorted([start, end]))
        return list(map(Mark, *(column[rows].tolist() for column in (self._targets, self._sources, self._tables))))

    def _inside_parts(self, words: _Words) -> _Words:
        owners = self._code.parts_holding(words.targets)
        return words.where((owners != 0) & (owners != words.targets))

    def _chances(self, targets: Addresses) -> NDArray[np.float64]:
        """That a number lands as well as each of these did: 1 inside an instruction."""
        kinds = self._landings.at(targets)
        hits = [kinds & _AFTER_CALL != 0, kinds & _INSTRUCTION != 0]
        return np.select(hits, [_CHANCE_OF_RETURN, _CHANCE_OF_START], 1.0)

    def _in_data(self) -> Iterator[_Words]:
        file = self._code.file
        pointers = self._inside_parts(_Words(*self._code.relocations.code_slots))
        yield pointers if file.is_position_independent else self._beyond_chance(pointers)
        if not file.is_position_independent:
            yield self._beyond_chance(self._inside_parts(self._unaligned_pointers()))
        for words in self._short_words():
            # The first instruction of a function may be marked too, and then speaks for the mark beside it.
            yield self._inside_parts(self._beyond_chance(words.where(self._code.parts_holding(words.targets) != 0)))

    def _data_sections(self) -> list[elf.Section]:
        """In the order of their addresses."""
        loaded = (each for each in self._code.file.sections if each.is_loaded and each.type == elf.SHT_PROGBITS)
        data = (each for each in loaded if not each.is_code and each.name not in _UNWIND_SECTIONS and each.size >= 4)
        return sorted(data, key=lambda section: section.address)

    def _unaligned_pointers(self) -> _Words:
        file, slots, targets = self._code.file, [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for section in self._data_sections():
            words: Addresses = np.ndarray((max(section.size - 7, 0),), "<i8", file.contents(section), 0, (1,))
            offsets = np.flatnonzero((file.code_sections[0].address <= words) & (words < file.code_sections[-1].end))
            offsets = offsets[(section.address + offsets) % 8 != 0]
            slots.append(section.address + offsets)
            targets.append(words[offsets])
        return _Words(np.concatenate(slots), np.concatenate(targets))

    def _short_words(self) -> Iterator[_Words]:
        """What 4-byte words name: from the start of their table, from themselves, and from zero."""
        file, nothing = self._code.file, (np.zeros(0, np.int64), np.zeros(0, np.int64))
        places, numbers = map(np.concatenate, zip(nothing, *map(self._words_in, self._data_sections()), strict=True))
        tables = self._table_starts(places)
        from_table, from_itself = _Words(places, tables + numbers), _Words(places, places + numbers)
        # The entries of a switch's table would pass for numbers in the other reading, and the other way round.
        table_hits, own_hits = (self._leading_hits(words, tables) for words in (from_table, from_itself))
        is_from_table = places - tables < 4 * table_hits
        yield from_table.where(is_from_table & (table_hits > own_hits))
        yield from_itself.where(~is_from_table | (table_hits <= own_hits))
        if not file.is_position_independent:
            yield _Words(places, numbers).where(~is_among(places, self._code.relocations.code_slots.slots))

    def _words_in(self, section: elf.Section) -> tuple[Addresses, Addresses]:
        """The address and value of each that could reach code. An assembler aligns nothing unless it is told to."""
        file = self._code.file
        low, high = file.code_sections[0].address, file.code_sections[-1].end
        words: NDArray[np.int32] = np.ndarray((section.size - 3,), "<i4", file.contents(section), 0, (1,))
        named = self._data_starts[slice(*self._data_starts.searchsorted([section.address, section.end]))]
        unaligned = (named[named % 4 != 0, None] - section.address + np.arange(0, _MAX_HEADER_BYTES, 4)).ravel()
        first = 0 if section.name.isidentifier() else -section.address % 4
        found = []
        for offsets in (np.arange(first, len(words), 4), unaligned[unaligned < len(words)]):
            values = words[offsets].astype(np.int64)
            is_distance = (low - section.end <= values) & (values < high - section.address)
            found.append(offsets[(values != 0) & (is_distance | ((low <= values) & (values < high)))])
        offsets = distinct(*found)
        return section.address + offsets, words[offsets].astype(np.int64)

    def _table_starts(self, slots: Addresses) -> Addresses:
        """The nearest address at or before each that code or a relocation names."""
        return self._data_starts[self._data_starts.searchsorted(slots, side="right") - 1]

    def _leading_hits(self, words: _Words, tables: Addresses) -> Addresses:
        """For each word: how many at the start of its table land on instructions, one after the other."""
        _, firsts, numbers = np.unique(tables, return_index=True, return_inverse=True)
        is_hit = self._landings.at(words.targets) & (_INSTRUCTION | _PART_END) != 0
        hits_before = is_hit.cumsum() - is_hit
        is_leading = is_hit & (4 * (hits_before - hits_before[firsts][numbers]) == words.slots - tables)
        return np.bincount(numbers, is_leading, len(firsts)).astype(np.int64)[numbers]

    def _beyond_chance(self, words: _Words) -> _Words:
        """The words of a table speak for each other, and numbers among them speak against all."""
        if not len(words.slots):
            return words
        chances, starts = self._chances(words.targets), self._table_starts(words.slots)
        is_number = chances == 1
        gaps, owners = np.diff(words.slots), self._code.parts_holding(words.targets)
        is_same_table = (np.diff(starts) == 0) | ((gaps == 8) & (np.diff(owners) == 0))
        tables = np.append(0, ~is_same_table | (gaps > TABLE_GAP_BYTES)).cumsum()
        _, firsts = np.unique(tables << 32 | words.targets, return_index=True)
        table_chances = np.exp(np.bincount(tables[firsts], np.log(chances[firsts])))[tables]
        is_clean = (np.bincount(tables, is_number) <= _MOST_NUMBERS_IN_TABLE * np.bincount(tables))[tables]
        is_reached = words.slots - starts <= _MAX_HEADER_BYTES
        is_unlikely = is_number.sum() * table_chances <= _TOLERATED_OTHERWISE
        is_paired = (gaps <= 8) & (np.diff(tables) == 0) & (np.diff(owners) == 0) & (np.diff(words.targets) != 0)
        table_chances *= np.where(
            np.append(is_paired, False) | np.append(False, is_paired), _CHANCE_OF_SAME_FUNCTION, 1
        )
        is_unlikely |= is_reached & ((is_number & is_reached).sum() * table_chances <= _TOLERATED_IF_REACHED)
        return words.where(~is_number & ((is_clean & is_unlikely) | self._is_in_own_section(words.slots)))

    def _is_in_own_section(self, slots: Addresses) -> NDArray[np.bool_]:
        """A name without a dot gets `__start_` and `__stop_` symbols, which is how programs collect such tables."""
        inside = np.zeros(len(slots), np.bool_)
        for section in self._code.file.sections:
            if section.is_loaded and section.name.isidentifier():
                inside |= (section.address <= slots) & (slots < section.end)
        return inside

    def _in_code(self, mentions: list[Mention]) -> _Words:
        words = _Words(*np.array([each[:2] for each in mentions], np.int64).reshape(-1, 2).T)
        chances, owners = self._chances(words.targets), self._code.parts_holding(words.targets)
        is_certain = np.array([each.is_certain for each in mentions], np.bool_)
        numbers = len(np.unique(words.targets[(chances == 1) & ~is_certain]))
        is_unlikely = numbers * chances <= _TOLERATED_IF_REACHED
        is_unlikely |= owners == self._code.parts_holding(words.slots)
        is_unlikely |= is_among(words.targets, self._code.named_addresses)
        for row in np.flatnonzero((chances < 1) & ~is_unlikely & (owners != words.targets)).tolist():
            is_unlikely[row] = self._is_compared_as_address(mentions[row])
        return self._inside_parts(words.where(is_certain | ((chances < 1) & is_unlikely)))

    def _is_compared_as_address(self, mention: Mention) -> bool:
        return bool(mention.uses.kinds & AS_BOUND) and self._code.isa.may_carry_address(
            self._code.reader.at(mention.site)
        )

    def _exported(self) -> _Words:
        """Another file may ask for a label. One that is typed as a function is only a second entry."""
        symbols, _ = self._code.file.symbol_table(elf.SHT_DYNSYM)
        is_label = (
            (symbols["info"] & 15 == elf.STT_NOTYPE) & (symbols["shndx"] != 0) & (symbols["shndx"] < elf.SHN_LORESERVE)
        )
        targets = symbols["value"][is_label].astype(np.int64)
        return self._inside_parts(_Words(np.zeros_like(targets), targets))
