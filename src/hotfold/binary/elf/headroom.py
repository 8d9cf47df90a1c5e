"""Make room for more program headers where they already are, right after the ELF header.

GNU `strip` and `objcopy` always put them there, so a table placed anywhere else does not survive packaging.
What follows the table is the interpreter's name, notes, and tables that the loader finds through the dynamic
section. The first two slide up, which keeps the build ID in the page that core dumps save; the tables are evicted to a
new segment. A static fixed-address program has no such tables, and gets a new page below its first instead.
"""

from dataclasses import dataclass, field

from hotfold.binary.elf import format as elf
from hotfold.binary.elf.format import Header, Section, Segment
from hotfold.binary.elf.reader import ElfFile
from hotfold.errors import HotfoldError

_LOWEST_MAPPABLE_ADDRESS = 0x10000


@dataclass
class Headroom:
    slid: dict[Section, int] = field(default_factory=dict)  # To their new addresses.
    evicted: list[Section] = field(default_factory=list)
    prepended_bytes: int = 0
    free_address: int = 0  # Where the headers and what slid now end.


def plan_headroom(file: ElfFile, header_count: int) -> Headroom:
    first = file.loads[0]
    if first.offset != 0 or file.header.phoff != Header.LAYOUT.size:
        raise HotfoldError(f"{file.path} keeps its program headers in an unusual place; use the file as it was linked.")
    needed_bytes = Header.LAYOUT.size + header_count * Segment.LAYOUT.size
    if plan := _by_eviction(file, first.address + needed_bytes):
        return plan
    prepended_bytes = elf.align_up(needed_bytes, elf.PAGE_BYTES)
    if file.is_position_independent or first.address - prepended_bytes < _LOWEST_MAPPABLE_ADDRESS:
        raise HotfoldError(f"{file.path} has no room for more program headers; link it with the default linker script.")
    return Headroom(prepended_bytes=prepended_bytes)


def _by_eviction(file: ElfFile, free_address: int) -> Headroom | None:
    first = file.loads[0]
    tables = {file.dynamic[tag] for tag in elf.TABLE_TAGS if tag in file.dynamic}
    plan = Headroom()
    previous_shift = 0
    for section in sorted(file.sections, key=lambda section: section.address):
        if not section.is_loaded or not section.file_size:
            continue
        if section.address >= free_address or section.address >= first.end:
            break
        if section.type == elf.SHT_NOTE or section.name == ".interp":
            # Neighbours move by one amount, so that a segment that spans several of them stays whole.
            previous_shift = max(previous_shift, elf.align_up(free_address - section.address, 8))
            plan.slid[section] = section.address + previous_shift
            free_address = section.end + previous_shift
        elif section.address in tables:
            plan.evicted.append(section)
        else:
            return None
    plan.free_address = free_address
    return plan if free_address <= first.address + first.file_size else None
