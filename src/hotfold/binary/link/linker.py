"""Give units their addresses, and write them into a copy of the file."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.arch.fixups import Refers
from hotfold.binary.emit.unit import FIXUP_COLUMNS, FROM_FIELD_END, Place, Unit
from hotfold.binary.formats.address_map import FILLER, MAP_SECTION, AddressMap
from hotfold.binary.formats.dwarf.sections import plain_name
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf import mini_debug, probes
from hotfold.binary.formats.elf.aliases import DynamicNames
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.writer import ElfWriter
from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.binary.formats.unwind.writer import NewFrame, index_size, write_frames
from hotfold.binary.link.frame_names import named_runs
from hotfold.binary.link.mini_debug import with_mini_debug
from hotfold.binary.link.tracer_symbols import chunk_symbol, fence_after
from hotfold.binary.mir.fragments import CODE_SECTIONS, Section
from hotfold.binary.program import Program
from hotfold.binary.program.header_references import is_referenced, reads_own_header

Integers = NDArray[np.int64]
_HUGE_PAGE_BYTES = 2 << 20
_SECTIONS = (".hotfold.hot", ".hotfold.warm", ".hotfold.cold", ".hotfold.tables", ".hotfold.except")
Key = TypeVar("Key")


def link(
    program: Program,
    units: Sequence[Unit],
    redirected: Collection[int] = (),
    runtime_bytes: int = 0,
    huge_pages: bool = False,
) -> "Linker":
    """`redirected` are the functions whose pointers will lead straight to their copies."""
    linker = Linker(program, units, redirected, runtime_bytes)
    linker.place(huge_pages)
    linker.write()
    return linker


class Linker:
    """Chunks are numbered across all units, in order. Each section holds its chunks in that order."""

    def __init__(
        self, program: Program, units: Sequence[Unit], redirected: Collection[int], runtime_bytes: int
    ) -> None:
        self._target, self._runtime_bytes = program.target, runtime_bytes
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
        if fault := program.mini_debug_fault:
            self.notes.append(f"Its {mini_debug.SECTION} was left as it is, and names no moved code: {fault}.")
        self._sections: dict[Section, elf.Section] = {}
        self._runtime_address = 0

    def place(self, huge_pages: bool) -> None:
        writer, runtime_bytes = self.writer, self._runtime_bytes
        if runtime_bytes:
            writer.start_segment(elf.PF_R | elf.PF_W)
            self._runtime_address = writer.place(
                ".hotfold.counts", runtime_bytes, elf.PAGE_BYTES, elf.SHT_NOBITS
            ).address
        huge_pages = huge_pages and self._fills_huge_page()
        writer.start_segment(elf.PF_R | elf.PF_X, _HUGE_PAGE_BYTES if huge_pages else elf.PAGE_BYTES)
        for kind in CODE_SECTIONS:
            self._place(kind)
        if huge_pages and writer.entry:
            self._advise_huge_pages()
        writer.start_segment(elf.PF_R)
        for kind in (Section.CONSTANTS, Section.EXCEPTION_TABLES):
            self._place(kind)
        code = (pair for pair in zip(self.addresses, self._chunks, strict=True) if pair[1].origins)
        self._code = sorted(code, key=lambda pair: pair[0])
        self._rows = self._origin_rows()
        self._name_frames()
        writer.place_tables()
        self.entries = {old: new for unit, old, new in self._placed(lambda unit: unit.entries) if old == unit.address}
        """Each moved function's new address."""

    def write(self) -> None:
        self._fill_sections()
        self._write_unwind_tables()
        self.address_map = self._write_map(is_counting=bool(self._runtime_bytes))
        self._write_symbols()
        self._redirect_pointers()
        self._copy_probes()

    def finish(self) -> bytes:
        data, program = self.writer.finish(), self._program
        if not self._mini_debug:
            return data
        moved = [symbol for symbol, _ in self.writer.symbols]
        is_only_source = not any(plain_name(each).startswith(".debug") for each in program.debug_file.sections)
        return with_mini_debug(ElfFile("The output", data), self._mini_debug, moved, is_only_source)

    def chunk_addresses(self, position: int) -> list[int]:
        """Of the unit at this position."""
        return self.addresses[self._first_chunks[position] : self._first_chunks[position + 1]]

    def _fills_huge_page(self) -> bool:
        hot, warm, cold = (
            sum(len(chunk.data) for chunk in self._chunks if chunk.section == kind) for kind in CODE_SECTIONS
        )
        return hot >= _HUGE_PAGE_BYTES // 2 and hot + warm + cold >= _HUGE_PAGE_BYTES

    def _advise_huge_pages(self) -> None:
        writer, hot = self.writer, self._sections[Section.HOT]
        section = writer.place(".hotfold.start", len(self._target.advising_start(0, 0, 0, 0)), 1)
        end = min(elf.align_up(hot.end, _HUGE_PAGE_BYTES), section.end - section.end % _HUGE_PAGE_BYTES)
        writer.fill(section, self._target.advising_start(section.address, hot.address, end - hot.address, writer.entry))
        writer.entry = section.address

    def _place(self, kind: Section) -> None:
        numbers = [number for number, chunk in enumerate(self._chunks) if chunk.section == kind]
        if not numbers:
            return
        align = max(self._chunks[number].align for number in numbers)
        start = address = self.writer.next_address(align)
        for number in numbers:
            chunk = self._chunks[number]
            self.addresses[number] = address = address + -address % chunk.align
            address += len(chunk.data) + len(fence_after(chunk, self._target))
        self._sections[kind] = self.writer.place(_SECTIONS[kind], address - start, align)

    def _fill_sections(self) -> None:
        base = min(section.address for section in self._sections.values())
        image = bytearray(max(section.end for section in self._sections.values()) - base)
        for kind, section in self._sections.items():
            if kind in CODE_SECTIONS:
                image[section.address - base : section.end - base] = self._target.isa.TRAP_BYTE * section.size
        for chunk, address in zip(self._chunks, self.addresses, strict=True):
            data = chunk.data + fence_after(chunk, self._target)
            image[address - base : address - base + len(data)] = data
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
        callees = {old: new for old, new in self.entries.items() if old not in hookable}
        values[kind == Refers.CODE] = _translated(target[kind == Refers.CODE], callees)
        pointers = {address: self.entries[address] for address in self._redirected}
        values[kind == Refers.POINTER] = _translated(target[kind == Refers.POINTER], pointers)
        first_resumes = list(accumulate((len(unit.resumed) for unit in self._units), initial=0))
        resume = np.repeat(np.array(first_resumes[:-1], np.int32), row_counts) + target
        values[kind == Refers.RESUME] = self._resumed_addresses()[resume[kind == Refers.RESUME]]
        values[kind == Refers.CHUNK] = addresses[(first_chunk + target)[kind == Refers.CHUNK]]
        values[kind == Refers.COUNTER] = (
            self._runtime_address + self._target.counters.COUNTERS_OFFSET + 8 * counter[kind == Refers.COUNTER]
        )
        values[kind == Refers.COUNTER_NUMBER] = counter[kind == Refers.COUNTER_NUMBER]
        values[kind == Refers.DATA] += self._runtime_address
        values += addend
        values[base == FROM_FIELD_END] -= fields[base == FROM_FIELD_END] + 4
        values[base >= 0] -= addresses[(first_chunk + base)[base >= 0]]
        return fields, values

    def _placed(self, places_of: Callable[[Unit], Mapping[Key, Place]]) -> Iterator[tuple[Unit, Key, int]]:
        """With the new address of each."""
        for unit, first in zip(self._units, self._first_chunks, strict=False):
            for key, (chunk, offset) in places_of(unit).items():
                yield unit, key, self.addresses[first + chunk] + offset

    def _resumed_addresses(self) -> Integers:
        stubs = {resume: new for _, resume, new in self._placed(lambda unit: unit.resumes)}
        return np.array([stubs[resume] for unit in self._units for resume in unit.resumed], np.int64)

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
        return set() if is_referenced(self._program, span, list(span[::4])) else {entry, self.entries.get(entry, entry)}

    def _write_map(self, is_counting: bool) -> AddressMap:
        """Also writes the patches, which are among the entries that it lists."""
        entries = {(new, old, unit.address) for unit, old, new in self._placed(lambda unit: unit.entries)}
        for unit, old, new in self._placed(lambda unit: unit.patches):
            distance = (new - old - self._target.isa.JUMP_BYTES).to_bytes(4, "little", signed=True)
            self.writer.patch(old, self._target.snippets.jump(None, is_short=False) + distance)
            entries.add((new, old, unit.address))
        rows = np.array(sorted(entries), np.uint32).reshape(-1, 3)
        jumps = [(unit.address, *jump) for unit in self._units for jump in unit.table_claims]
        tables = np.array(jumps, np.uint32).reshape(-1, 5)
        claims = {
            self.addresses[first + chunk] + offset: claim
            for unit, first in zip(self._units, self._first_chunks, strict=False)
            for (chunk, offset), claim in unit.claims.items()
        }
        address_map = AddressMap(self._program.file.code_id, self._rows, rows, tables, is_counting, claims)
        data = address_map.encode()
        self.writer.fill(self.writer.place(MAP_SECTION, len(data), 8), data)
        return address_map

    def _origin_rows(self) -> NDArray[np.uint32]:
        code, flat = self._code, array("I")
        for _, chunk in code:
            flat += chunk.origins
            flat.extend((len(chunk.data), 0, FILLER))
        rows = np.frombuffer(flat, np.uint32).reshape(-1, 3)
        starts = np.array([address for address, _ in code], np.uint32)
        rows[:, 0] += np.repeat(starts, [len(chunk.origins) // 3 + 1 for _, chunk in code])
        is_superseded = np.append(rows[:-1, 0] == rows[1:, 0], False)
        return np.compress(~is_superseded, rows, axis=0)

    def _name_frames(self) -> None:
        names = DynamicNames(self._program.file)
        indexes, starts, sizes = named_runs(names, self._rows, self._program.reader, self._new_bytes)
        if names.table and len(indexes):
            self.writer.add_aliases(names.table, names.aliases(indexes, starts, sizes), names.hash_tables(indexes))

    def _write_symbols(self) -> None:
        for unit, first in zip(self._units, self._first_chunks, strict=False):
            cold_count = 0
            for chunk, address in zip(unit.chunks, self.addresses[first : first + len(unit.chunks)], strict=True):
                if chunk.section in CODE_SECTIONS:
                    cold_count += chunk.section == Section.COLD
                    suffix = ("", ".warm", ".cold" if cold_count == 1 else f".cold.{cold_count}")[chunk.section]
                    symbol = chunk_symbol(self._program, unit, chunk, address, suffix)
                    self.writer.symbols.append((symbol, self._sections[chunk.section]))
        old, source = self._program.mini_debug, self._program.symbol_file
        self._mini_debug = old and old.giving_up(self._leading_to_copies())
        self.writer.symbols_from = self._mini_debug if self._mini_debug and source is old else source

    def _leading_to_copies(self) -> set[tuple[str, int]]:
        """The functions whose first instruction jumps to the start of a symbol of the same name.

        A breakpoint on the copy alone then stops once for each call. After `endbr64`, the jump would pass it.
        """
        copies = {symbol[:2] for symbol, _ in self.writer.symbols}
        patches = self._placed(lambda unit: unit.patches)
        return {(unit.name, old) for unit, old, new in patches if old == unit.address and (unit.name, new) in copies}

    def _redirect_pointers(self) -> None:
        relocations = self._program.relocations
        entries = relocations.entries
        for row in np.flatnonzero(
            (entries["type"] == elf.R_X86_64_RELATIVE) & np.isin(entries["addend"], self._redirected)
        ):
            target = self.entries[int(entries["addend"][row])]
            self.writer.patch(int(relocations.addend_addresses[row]), target.to_bytes(8, "little"))
        self.writer.exported_at = {address: self.entries[address] for address in self._redirected}

    def _new_bytes(self, address: int, size: int) -> bytes:
        start, chunk = self._code[bisect_right(self._code, address, key=lambda pair: pair[0]) - 1]
        return chunk.data[address - start : address - start + size]

    def _instruction_starts(self, start: int, end: int) -> list[int]:
        return [each.ip for each in self._target.isa.decode(self._new_bytes(start, end - start), start)]

    def _copy_probes(self) -> None:
        file = self._program.file
        copies = [
            probe._replace(address=address)
            for probe in probes.read_probes(file)
            for address in self.address_map.copies(probe.address, self._instruction_starts)
        ]
        section = file.section(probes.SECTION)
        if section and copies and not section.is_loaded:
            self.writer.set_unloaded(probes.SECTION, file.contents(section) + probes.encode_probes(copies))


def _translated(addresses: NDArray[np.int32], table: dict[int, int]) -> Integers:
    """Addresses that the table does not hold stay as they are."""
    old, new = np.array([*sorted(table.items()), (1 << 32, 0)], np.int64).T
    position = old.searchsorted(addresses)
    return np.where(old[position] == addresses, new[position], addresses)
