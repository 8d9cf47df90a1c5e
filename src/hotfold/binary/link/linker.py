"""Give units their addresses, and write them into a copy of the file."""

from array import array
from bisect import bisect_right
from collections.abc import Collection, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.arch import fixups
from hotfold.binary.arch.x86 import snippets
from hotfold.binary.arch.x86.huge_pages import advising_start
from hotfold.binary.arch.x86.instructions import JUMP_BYTES, TRAP_BYTE, decode
from hotfold.binary.arch.x86.runtime import COUNTERS_OFFSET
from hotfold.binary.emit import unit as homes
from hotfold.binary.emit.unit import FIXUP_COLUMNS, FROM_FIELD_END, Unit
from hotfold.binary.formats.address_map import FILLER, MAP_SECTION, AddressMap
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf import probes
from hotfold.binary.formats.elf.aliases import DynamicNames
from hotfold.binary.formats.elf.symbols import Symbol
from hotfold.binary.formats.elf.writer import ElfWriter
from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.binary.formats.unwind.writer import NewFrame, index_size, write_frames
from hotfold.binary.link.frame_names import named_runs
from hotfold.binary.program import Program
from hotfold.binary.program.header_references import is_referenced, reads_own_header

Integers = NDArray[np.int64]
_HUGE_PAGE_BYTES = 2 << 20
_SECTIONS = (".hotfold.hot", ".hotfold.warm", ".hotfold.cold", ".hotfold.tables", ".hotfold.except")


class Linker:
    """Chunks are numbered across all units, in order. Each section holds its chunks in that order."""

    def __init__(
        self,
        program: Program,
        units: Sequence[Unit],
        redirected: Collection[int] = (),
        runtime_bytes: int = 0,
        huge_pages: bool = False,
    ) -> None:
        """`redirected` are the functions whose pointers will lead straight to their copies."""
        self._program, self._units, self._redirected = program, units, sorted(redirected)
        self._chunks = [chunk for unit in units for chunk in unit.chunks]
        self._first_chunks = list(accumulate((len(unit.chunks) for unit in units), initial=0))
        self.addresses = [0] * len(self._chunks)
        self.notes: list[str] = []
        """What could not be kept, for the summary."""
        self.writer = writer = ElfWriter(
            program.file, 3 if runtime_bytes else 2, partial(is_referenced, program), partial(reads_own_header, program)
        )
        self.notes += writer.notes
        writer.symbols_from = program.debug_file if program.has_symbols else program.file
        self._sections: dict[int, elf.Section] = {}
        self._runtime_address = 0
        if runtime_bytes:
            writer.start_segment(elf.PF_R | elf.PF_W)
            self._runtime_address = writer.place(
                ".hotfold.counts", runtime_bytes, elf.PAGE_BYTES, elf.SHT_NOBITS
            ).address
        huge_pages = huge_pages and self._fills_huge_page()
        writer.start_segment(elf.PF_R | elf.PF_X, _HUGE_PAGE_BYTES if huge_pages else elf.PAGE_BYTES)
        for home in (homes.HOT, homes.WARM, homes.COLD):
            self._place(home)
        if huge_pages and writer.entry:
            self._advise_huge_pages()
        writer.start_segment(elf.PF_R)
        for home in (homes.CONSTANTS, homes.EXCEPTION_TABLES):
            self._place(home)
        self._rows = self._origin_rows()
        self._name_frames()
        writer.place_tables()
        self._entries = {
            address: self.addresses[first + chunk] + offset
            for unit, first in zip(units, self._first_chunks, strict=False)
            for address, (chunk, offset) in unit.entries.items()
        }
        self._fill_sections()
        self._write_unwind_tables()
        self.address_map = self._write_map(is_counting=bool(runtime_bytes))
        self._write_symbols()
        self._redirect_pointers()
        self._copy_probes()

    def chunk_addresses(self, position: int) -> list[int]:
        """Of the unit at this position."""
        return self.addresses[self._first_chunks[position] : self._first_chunks[position + 1]]

    def _fills_huge_page(self) -> bool:
        hot, warm, cold = (
            sum(len(chunk.data) for chunk in self._chunks if chunk.home == home)
            for home in (homes.HOT, homes.WARM, homes.COLD)
        )
        return hot >= _HUGE_PAGE_BYTES // 2 and hot + warm + cold >= _HUGE_PAGE_BYTES

    def _advise_huge_pages(self) -> None:
        writer, hot = self.writer, self._sections[homes.HOT]
        section = writer.place(".hotfold.start", len(advising_start(0, 0, 0, 0)), 1)
        end = min(elf.align_up(hot.end, _HUGE_PAGE_BYTES), section.end - section.end % _HUGE_PAGE_BYTES)
        writer.fill(section, advising_start(section.address, hot.address, end - hot.address, writer.entry))
        writer.entry = section.address

    def _place(self, home: int) -> None:
        numbers = [number for number, chunk in enumerate(self._chunks) if chunk.home == home]
        if not numbers:
            return
        align = max(self._chunks[number].align for number in numbers)
        start = address = self.writer.next_address(align)
        for number in numbers:
            chunk = self._chunks[number]
            self.addresses[number] = address = address + -address % chunk.align
            address += len(chunk.data)
        self._sections[home] = self.writer.place(_SECTIONS[home], address - start, align)

    def _fill_sections(self) -> None:
        base = min(section.address for section in self._sections.values())
        image = bytearray(max(section.end for section in self._sections.values()) - base)
        for home, section in self._sections.items():
            if home <= homes.COLD:
                image[section.address - base : section.end - base] = TRAP_BYTE * section.size
        for chunk, address in zip(self._chunks, self.addresses, strict=True):
            image[address - base : address - base + len(chunk.data)] = chunk.data
        fields, values = self._resolve_fixups()
        words: NDArray[np.int32] = np.ndarray((max(len(image) - 3, 0),), "<i4", image, 0, (1,))
        words[fields - base] = values
        for section in self._sections.values():
            self.writer.fill(section, bytes(image[section.address - base : section.end - base]))

    def _resolve_fixups(self) -> tuple[Integers, Integers]:
        """The address of each field, and its value."""
        rows = np.concatenate([np.frombuffer(unit.fixups, np.int32) for unit in self._units]).reshape(-1, FIXUP_COLUMNS)
        chunk, offset, kind, target, addend, base = rows.T
        row_counts = [len(unit.fixups) // FIXUP_COLUMNS for unit in self._units]
        first_chunk = np.repeat(np.array(self._first_chunks[:-1], np.int32), row_counts)
        first_counters = list(accumulate((unit.counters for unit in self._units), initial=0))
        counter = np.repeat(np.array(first_counters[:-1], np.int32), row_counts) + target
        addresses = np.array(self.addresses, np.int64)
        fields = addresses[first_chunk + chunk] + offset
        values = target.astype(np.int64)
        hookable = self._program.observers.hookable  # A hook on the old entry must see every call.
        callees = {old: new for old, new in self._entries.items() if old not in hookable}
        values[kind == fixups.CODE] = _translated(target[kind == fixups.CODE], callees)
        pointers = {address: self._entries[address] for address in self._redirected}
        values[kind == fixups.POINTER] = _translated(target[kind == fixups.POINTER], pointers)
        values[kind == fixups.CHUNK] = addresses[(first_chunk + target)[kind == fixups.CHUNK]]
        values[kind == fixups.COUNTER] = self._runtime_address + COUNTERS_OFFSET + 8 * counter[kind == fixups.COUNTER]
        values[kind == fixups.COUNTER_NUMBER] = counter[kind == fixups.COUNTER_NUMBER]
        values[kind == fixups.DATA] += self._runtime_address
        values += addend
        values[base == FROM_FIELD_END] -= fields[base == FROM_FIELD_END] + 4
        values[base >= 0] -= addresses[(first_chunk + base)[base >= 0]]
        return fields, values

    def _write_unwind_tables(self) -> None:
        frames = [
            NewFrame(
                self.addresses[first + number],
                len(chunk.data),
                chunk.unwind,
                unit.personality,
                0 if chunk.exception_table is None else self.addresses[first + chunk.exception_table],
            )
            for unit, first in zip(self._units, self._first_chunks, strict=False)
            for number, chunk in enumerate(unit.chunks)
            if chunk.unwind is not None
        ]
        writer, old = self.writer, self._program.eh_frame
        unlisted = self._hidden_entry() & ({each.start for each in old.frames} | {each.start for each in frames})
        index_section = writer.place(".eh_frame_hdr", index_size(old, len(frames) - len(unlisted)), 4)
        try:
            entries, index = write_frames(old, frames, writer.next_address(8), index_section.address, unlisted)
        except UnwindError as error:
            raise self._program.file.damaged(f"in .eh_frame, {error}") from error
        writer.fill(index_section, index)
        writer.fill(writer.place(".eh_frame", len(entries), 8), entries)

    def _hidden_entry(self) -> set[int]:
        """The entry point and its copy, if the original's unwinder cannot find their unwind entry.

        Without an index, a static program registers `.eh_frame` from just after that entry. Listing it would add a
        frame to every walk of the stack.
        """
        file, old = self._program.file, self._program.eh_frame
        entry = file.header.entry
        offset = next((frame.offset for frame in old.frames if frame.start == entry), None)
        if file.segment(elf.PT_GNU_EH_FRAME) or offset is None or offset > elf.PAGE_BYTES:
            return set()
        span = range(old.address, old.address + offset + 1)
        return (
            set() if is_referenced(self._program, span, list(span[::4])) else {entry, self._entries.get(entry, entry)}
        )

    def _write_map(self, is_counting: bool) -> AddressMap:
        """Also writes the patches, which are among the entries that it lists."""
        entries: set[tuple[int, int, int]] = set()
        for unit, first in zip(self._units, self._first_chunks, strict=False):
            entries.update((self._entries[address], address, unit.address) for address in unit.entries)
            for address, (chunk, offset) in unit.patches.items():
                target = self.addresses[first + chunk] + offset
                distance = (target - address - JUMP_BYTES).to_bytes(4, "little", signed=True)
                self.writer.patch(address, snippets.jump(None, is_short=False) + distance)
                entries.add((target, address, unit.address))
        rows = np.array(sorted(entries), np.uint32).reshape(-1, 3)
        jumps = [(unit.address, *jump) for unit in self._units for jump in unit.table_jumps]
        tables = np.array(jumps, np.uint32).reshape(-1, 5)
        address_map = AddressMap(self._program.file.code_id, self._rows, rows, tables, is_counting)
        data = address_map.encode()
        self.writer.fill(self.writer.place(MAP_SECTION, len(data), 8), data)
        return address_map

    def _origin_rows(self) -> NDArray[np.uint32]:
        code = [pair for pair in zip(self.addresses, self._chunks, strict=True) if pair[1].origins]
        code.sort(key=lambda pair: pair[0])
        flat = array("I")
        for _, chunk in code:
            flat += chunk.origins
            flat.extend((len(chunk.data), 0, FILLER))
        rows = np.frombuffer(flat, np.uint32).reshape(-1, 3)
        starts = np.array([address for address, _ in code], np.uint32)
        rows[:, 0] += np.repeat(starts, [len(chunk.origins) // 3 + 1 for _, chunk in code])
        is_superseded = np.append(rows[:-1, 0] == rows[1:, 0], False)
        return np.compress(~is_superseded, rows, axis=0)

    def _name_frames(self) -> None:
        code = [pair for pair in zip(self.addresses, self._chunks, strict=True) if pair[1].origins]
        code.sort(key=lambda pair: pair[0])

        def read(address: int, size: int) -> bytes:
            start, chunk = code[bisect_right(code, address, key=lambda pair: pair[0]) - 1]
            return chunk.data[address - start : address - start + size]

        names = DynamicNames(self._program.file)
        indexes, starts, sizes = named_runs(names, self._rows, self._program.reader, read)
        if names.table and len(indexes):
            self.writer.add_aliases(names.table, names.aliases(indexes, starts, sizes), names.hash_tables(indexes))

    def _write_symbols(self) -> None:
        for unit, first in zip(self._units, self._first_chunks, strict=False):
            cold_count = 0
            for chunk, address in zip(unit.chunks, self.addresses[first : first + len(unit.chunks)], strict=True):
                if chunk.home <= homes.COLD:
                    cold_count += chunk.home == homes.COLD
                    suffix = ("", ".warm", ".cold" if cold_count == 1 else f".cold.{cold_count}")[chunk.home]
                    symbol = Symbol(unit.name + suffix, address, len(chunk.data))
                    self.writer.symbols.append((symbol, self._sections[chunk.home]))

    def _redirect_pointers(self) -> None:
        relocations = self._program.relocations
        entries = relocations.entries
        for row in np.flatnonzero(
            (entries["type"] == elf.R_X86_64_RELATIVE) & np.isin(entries["addend"], self._redirected)
        ):
            target = self._entries[int(entries["addend"][row])]
            self.writer.patch(int(relocations.addend_addresses[row]), target.to_bytes(8, "little"))
        self.writer.exported_at = {address: self._entries[address] for address in self._redirected}

    def _starts_instruction(self, address: int) -> bool:
        """A jump that grew seems, in the address map, to hold the old bytes that followed it."""
        starts = np.array(self.addresses)
        number = int(np.where(starts <= address, starts, 0).argmax())
        return any(each.ip == address for each in decode(self._chunks[number].data, self.addresses[number]))

    def _copy_probes(self) -> None:
        file = self._program.file
        copies = [
            probe._replace(address=address)
            for probe in probes.read_probes(file)
            for address in self.address_map.copies(probe.address)
            if self._starts_instruction(address)
        ]
        section = file.section(probes.SECTION)
        if section and copies and not section.is_loaded:
            self.writer.set_unloaded(probes.SECTION, file.contents(section) + probes.encode_probes(copies))


def _translated(addresses: NDArray[np.int32], table: dict[int, int]) -> Integers:
    """Addresses that the table does not hold stay as they are."""
    old, new = np.array([*sorted(table.items()), (1 << 32, 0)], np.int64).T
    position = old.searchsorted(addresses)
    return np.where(old[position] == addresses, new[position], addresses)
