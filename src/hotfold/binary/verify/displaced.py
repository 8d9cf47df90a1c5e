"""Check that nothing was tied to the place of a section that made way for the program headers."""

from bisect import bisect_right
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.format import Section
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.relocations import Relocations
from hotfold.binary.formats.unwind.eh_frame import read_frames
from hotfold.binary.verify.failure import Mismatch

_STEP_BYTES = 1 << 20
_OWNERS_WITHOUT_ADDRESSES = (b"GNU", b"FDO")
_NAMING_ONLY_CODE = (".eh_frame", ".eh_frame_hdr", ".sframe")


def check_displaced(isa: InstructionSet, old: ElfFile, new: ElfFile, moved: list[Section]) -> None:
    """A table's old bytes may still be there for whoever points at them. What counts is those that were overwritten."""
    check_movable_notes(old, moved)
    first = min((section.address for section in moved), default=0)
    end = min(_rewritten_end(old, new, moved), max((section.end for section in moved), default=0))
    for section in moved:
        rest = max(section.address, end), max(section.end - max(section.address, end), 0)
        if new.read(*rest) != old.read(*rest) and any(new.read(*rest)):  # The first release zeroed them.
            raise Mismatch(f"the bytes that section {section.name!r} left behind changed")
    # Plain numbers are everywhere, and the inside of a loader's table has no name that a linker could make one from.
    named = [each.address for each in moved if each.address < end]
    for section in moved:
        if section.type in (elf.SHT_NOTE, elf.SHT_PROGBITS):
            named += range(section.address, section.end)
    if first < end and (user := user_of(isa, old, range(first, end), named)):
        raise Mismatch(f"what lay from {first:#x} to {end:#x} has moved, but {user} points into it")


def check_movable_notes(old: ElfFile, moved: list[Section]) -> None:
    for section in moved:
        if section.type == elf.SHT_NOTE and any(n.owner not in _OWNERS_WITHOUT_ADDRESSES for n in old.notes(section)):
            raise Mismatch(f"section {section.name!r} has moved, but its notes may hold distances")


def _rewritten_end(old: ElfFile, new: ElfFile, moved: list[Section]) -> int:
    """Where the new headers end, with the sections that slid up behind them."""
    names = {section.name for section in moved}
    slid = [each.end for each in new.sections if each.name in names and each.address < old.image_end]
    table_end = new.header.phoff + len(new.segments) * elf.Segment.LAYOUT.size
    is_in_place = new.header.phoff == old.header.phoff
    return max([new.loads[0].address + table_end if is_in_place else 0, *slid])


def user_of(
    isa: InstructionSet, file: ElfFile, span: range, named: list[int], unread: tuple[str, ...] = ()
) -> str | None:
    def inside(values: NDArray[np.integer]) -> NDArray[np.bool_]:
        return (values >= span.start) & (values < span.stop)

    def is_named(values: NDArray[np.integer]) -> NDArray[np.bool_]:
        found = inside(values)
        found[found] = np.isin(values[found], named)
        return found

    entries, (symbols, _) = Relocations(file).entries, file.symbol_table(elf.SHT_DYNSYM)
    if inside(entries["offset"]).any() or inside(entries["addend"][entries["type"] == elf.R_X86_64_RELATIVE]).any():
        return "a relocation"
    symbols = symbols[~np.isin(symbols["shndx"], (0, elf.SHN_ABS))]
    if inside(symbols["value"][~np.isin(symbols["info"] & 15, (elf.STT_TLS, elf.STT_SECTION))]).any():
        return "a dynamic symbol"
    starts = cache(lambda: [0, *(frame.start for frame in read_frames(file).frames)])
    is_fixed = not file.is_position_independent
    for section in file.sections:
        if not section.is_loaded or section.type != elf.SHT_PROGBITS or section.name in _NAMING_ONLY_CODE + unread:
            continue
        for skip in range(0, section.size - 3, _STEP_BYTES):
            count = min(_STEP_BYTES + 4, section.size - 3 - skip)
            words: NDArray[np.int32] = np.ndarray((count,), "<i4", file.data, section.offset + skip, (1,))
            places = np.arange(section.address + skip, section.address + skip + count, dtype=np.int32)
            reached, is_absolute = places + words, is_named(words) & is_fixed
            if section.is_code:
                # A displacement counts from the instruction's end, which an immediate may put 4 bytes further.
                fields = places[is_absolute | ((reached + 8 >= span.start) & (reached + 4 < span.stop))].tolist()
                users = [field for field in fields if _is_operand(isa, file, section, field, span, named, starts)]
            else:
                # Unaligned, it would be a whole pointer, whose upper half is zero.
                is_absolute &= (places & 3 == 0) | np.append(words[4:] == 0, [False] * min(count, 4))
                users = places[is_absolute | (is_named(reached) & (words < 0) & (places & 3 == 0))].tolist()
            if users:
                return f"the {'code' if section.is_code else 'data'} at {users[0]:#x}"
    return None


def _is_operand(
    isa: InstructionSet,
    file: ElfFile,
    section: Section,
    field: int,
    span: range,
    named: list[int],
    starts: Callable[[], list[int]],
) -> bool:
    start = max(starts()[bisect_right(starts(), field) - 1], section.address)
    decoder = isa.decode_from(file.read(start, field + 16 - start), 0, start)
    instruction = next(each for each in decoder if each.next_ip > field)
    if instruction.is_ip_rel_memory_operand and instruction.memory_displacement in span:
        return True
    absolute = isa.absolute_fields(instruction, file.read(instruction.ip, instruction.len))
    return (
        not file.is_position_independent
        and field - instruction.ip in absolute
        and int.from_bytes(file.read(field, 4), "little") in named
    )
