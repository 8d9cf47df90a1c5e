"""Make room for more program headers.

The best place is where they already are, right after the ELF header. What follows them is the interpreter's name,
notes, and tables that the loader finds through the dynamic section. The first two slide up, which keeps the build ID in
the page that core dumps save; the tables are evicted to a new segment.

Where something is tied to those bytes, they stay. The headers then get a segment, since GNU `strip` takes them from
anywhere else back to the ELF header. Their distance from that header must be the same in memory as in the file: that is
how programs find them through `__ehdr_start`, and how Linux before 5.18 does. In order of preference they go:

- into a new page below a fixed-address file, where the old ELF header is made to point at them. Every packaging tool
  takes that. But file offsets no longer count from the old header, so a program that reads it prefers the next;
- into the unused end of a segment's last page;
- above the image, with padding in the file.

Such a segment has room for the table twice. `eu-strip` zeroes what no section covers, so a section covers the table.
GNU `strip` writes a new table before that section, right where the previous segment ends in the file.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.format import Header, Section, Segment
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.support.errors import HotfoldError

IsReferenced = Callable[[range, list[int]], bool]
"""Whether the program names an address in the span. A number that may be no address counts only if it is listed."""

_LOWEST_MAPPABLE_ADDRESS = 0x10000
_MAX_PADDING_BYTES = 256 << 20
# Notes that hold no addresses: the ABI tag, hardware capabilities, build ID, gold's version, properties, and JSON.
_PLAIN_NOTES = {*((b"GNU", number) for number in range(1, 6)), (b"FDO", 0xCAFE1A7E), (b"FDO", 0x407C0C0A)}


@dataclass
class Headroom:
    slid: dict[Section, int] = field(default_factory=dict)  # To their new addresses.
    evicted: list[Section] = field(default_factory=list)
    free_address: int = 0  # Where the headers and what slid now end.
    own_segment: Segment | None = None
    """Ends with the headers, if they left the ELF header."""
    inserted_at: int = 0
    inserted_bytes: int = 0
    """Room that the file gains among its old contents."""

    @property
    def prepended_bytes(self) -> int:
        return 0 if self.inserted_at else self.inserted_bytes


def plan_headroom(
    file: ElfFile, header_count: int, is_referenced: IsReferenced, reads_own_header: Callable[[], bool]
) -> Headroom:
    if file.loads[0].offset != 0 or file.header.phoff != Header.LAYOUT.size:
        raise HotfoldError(f"{file.path} keeps its program headers in an unusual place; use the file as it was linked.")
    table_bytes = header_count * Segment.LAYOUT.size
    segment_bytes = 2 * (table_bytes + Segment.LAYOUT.size)
    if in_place := _in_place(file, table_bytes, is_referenced):
        return in_place
    below = _below_image(file, table_bytes)
    if below and not reads_own_header():
        return below
    return _in_last_page(file, segment_bytes) or below or _above_image(file, segment_bytes)


def _in_place(file: ElfFile, table_bytes: int, is_referenced: IsReferenced) -> Headroom | None:
    first = file.loads[0]
    sections = sorted((each for each in file.sections if each.is_loaded and each.file_size), key=lambda s: s.address)
    free_address = first.address + Header.LAYOUT.size + table_bytes
    plan = Headroom()
    previous_shift = 0
    for section in sections:
        if section.address >= free_address or section.address >= first.end:
            break
        if section in plan.evicted:
            continue
        if _can_slide(file, section):
            # Neighbours move by one amount, so that a segment that spans several of them stays whole.
            previous_shift = max(previous_shift, elf.align_up(free_address - section.address, 8))
            plan.slid[section] = section.address + previous_shift
            free_address = section.end + previous_shift
        elif table := _whole_table(file, section, sections):
            plan.evicted += table
        else:
            return None
    plan.free_address = free_address
    displaced = [*plan.slid, *plan.evicted]
    if displaced:
        # The ends count, as a pointer may lie just past what it bounds. Nothing inside a loader's table has a name.
        span = range(min(section.address for section in displaced), free_address + 1)
        nameable = [address for section in plan.slid for address in range(section.address, section.end + 1)]
        if is_referenced(span, [*nameable, *(each.address for each in plan.evicted if each.address in span)]):
            return None
    return plan if free_address <= first.address + first.file_size else None


def _can_slide(file: ElfFile, section: Section) -> bool:
    """A note that we do not know may give something by its distance."""
    if section.type != elf.SHT_NOTE:
        return section.name == ".interp"
    notes = list(file.notes(section))
    is_all_notes = bool(notes) and notes[-1].offset + notes[-1].size + 8 > section.offset + section.size
    return is_all_notes and all((note.owner, note.type) in _PLAIN_NOTES for note in notes)


def _whole_table(file: ElfFile, section: Section, sections: list[Section]) -> list[Section]:
    """The sections of the loader's table that starts with this one. Relocations may be spread over several."""
    tags = [tag for tag in elf.TABLE_TAGS if file.dynamic.get(tag) == section.address]
    if not tags:
        return []
    size = max(section.size, *(file.dynamic.get(elf.TABLE_SIZE_TAGS.get(tag, -1), 0) for tag in tags))
    table = [each for each in sections if section.address <= each.address < section.address + size]
    is_contiguous = all(one.end == other.address and other.align <= section.align for one, other in pairwise(table))
    return table if is_contiguous else []


def _in_last_page(file: ElfFile, size: int) -> Headroom | None:
    base = file.loads[0].address
    for load, following in pairwise(file.loads):
        segment = _segment(load.end, base, size, load.flags)
        is_plain = load.address - load.offset == base and load.file_size == load.memory_size
        # The page keeps its permissions, so they must be those that the headers had.
        if is_plain and load.flags == file.loads[0].flags and segment.end <= following.address & -elf.PAGE_BYTES:
            plan = Headroom(own_segment=segment)
            if segment.end - base > following.offset:
                align = max(elf.PAGE_BYTES, *(each.align for each in file.loads))
                plan.inserted_at, plan.inserted_bytes = segment.offset, elf.align_up(segment.file_size, align)
            return plan
    return None


def _below_image(file: ElfFile, table_bytes: int) -> Headroom | None:
    size = elf.align_up(Header.LAYOUT.size + table_bytes, elf.PAGE_BYTES)
    if file.is_position_independent or file.loads[0].address - size < _LOWEST_MAPPABLE_ADDRESS:
        return None
    return Headroom(inserted_bytes=size)


def _above_image(file: ElfFile, size: int) -> Headroom:
    base, stored = file.loads[0].address, max(load.offset + load.file_size for load in file.loads)
    address = elf.align_up(max(file.image_end, base + stored), elf.PAGE_BYTES) + stored % elf.PAGE_BYTES
    if address - base - stored > _MAX_PADDING_BYTES:
        raise HotfoldError(f"{file.path} has no room for more program headers; link it with `-z separate-code`.")
    return Headroom(own_segment=_segment(address, base, size, elf.PF_R))


def _segment(address: int, base: int, size: int, flags: int) -> Segment:
    size += -address % 8
    return Segment(elf.PT_LOAD, flags, address - base, address, address, size, size, elf.PAGE_BYTES)
