"""Compare the old image with the new. Patches and redirected pointers are the only changes to what the program sees."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from hotfold.binary.arch.target import Target
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.format import Section
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.relocations import Relocations
from hotfold.binary.verify.displaced import check_displaced
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.names import check_hash_table

Claims = set[tuple[int, int]]
"""Pairs of a new and an old address that the walk will start from."""

_RENAMED = ".hotfold.old"
# Found by address, through a program header.
_MOVABLE_SEGMENTS = (elf.PT_NOTE, elf.PT_INTERP, elf.PT_GNU_PROPERTY)


@dataclass
class Changes:
    patches: dict[int, int] = field(default_factory=dict)
    """From the start of each to its end."""
    pointers: dict[int, int] = field(default_factory=dict)
    """From an old address to a new one."""


def compare_images(target: Target, old: ElfFile, new: ElfFile, claims: Claims) -> Changes:
    _check_loads(old, new)
    pairs = pair_sections(old, new)
    shifts = {one.address: other.address for one, other in pairs if one.address != other.address}
    _check_headers(old, new, shifts)
    check_displaced(target.isa, old, new, [one for one, other in pairs if one.address != other.address])
    _check_old_header(old, new)
    changes = compare_sections(target, old, new, pairs, claims)
    headers_end = new.loads[0].address + elf.Header.LAYOUT.size + len(new.segments) * elf.Segment.LAYOUT.size
    check_gaps(old, new, max(headers_end, old.loads[0].address + old.header.phoff))
    return changes


def compare_sections(
    target: Target, old: ElfFile, new: ElfFile, pairs: list[tuple[Section, Section]], claims: Claims
) -> Changes:
    changes = Changes()
    redirected_words = _compare_pointers(old, new, changes)
    for one, other in pairs:
        before, after = old.contents(one), new.contents(other)
        if one.is_code:
            _find_patches(target, one, before, after, claims, changes)
        elif _is_hash_table(old, one) and one.size != other.size:
            check_hash_table(old, new, one, other)
        elif one.type != elf.SHT_DYNSYM and not is_dynamic(old, one):
            _check_data(old, one, before, after, redirected_words)
    return changes


def _check_loads(old: ElfFile, new: ElfFile) -> None:
    loads = [load for load in new.loads if not _is_header_segment(old, new, load)]
    if old.header.type != new.header.type or len(loads) <= len(old.loads):
        raise Mismatch("the file's type or its segments changed")
    for one, other in zip(old.loads, loads, strict=False):
        same_start = other.address <= one.address if one is old.loads[0] else other.address == one.address
        same_end = (one.end, one.address + one.file_size) == (other.end, other.address + other.file_size)
        if not same_start or not same_end or one.flags != other.flags:
            raise Mismatch(f"the segment at {one.address:#x} changed its extent or permissions")
    for load in loads[len(old.loads) :]:
        holds_code = any(load.address <= section.address < load.end for section in new.code_sections)
        if load.flags != elf.PF_R | (elf.PF_X if holds_code else 0) or load.address < elf.align_up(
            old.image_end, elf.PAGE_BYTES
        ):
            raise Mismatch(f"the new segment at {load.address:#x} has the wrong permissions or place")


def _is_header_segment(old: ElfFile, new: ElfFile, load: elf.Segment) -> bool:
    """Whether it holds the program headers, in what was the unused end of a page with the same permissions."""
    return load.offset <= new.header.phoff < load.offset + load.file_size and any(
        (one.end, one.flags, one.file_size) == (load.address, load.flags, one.memory_size)
        and one.address - one.offset == load.address - load.offset
        and load.end <= following.address & -elf.PAGE_BYTES
        for one, following in pairwise(old.loads)
    )


def _is_hash_table(file: ElfFile, section: Section) -> bool:
    return section.address in (file.dynamic.get(elf.DT_GNU_HASH), file.dynamic.get(elf.DT_HASH))


def pair_sections(old: ElfFile, new: ElfFile, but: Collection[Section] = ()) -> list[tuple[Section, Section]]:
    pairs = []
    for one in old.sections:
        if one.is_loaded and one.file_size and one not in but:
            candidates = [
                each
                for each in new.sections
                if each.name in (one.name, _RENAMED + one.name) and (each.size == one.size or _is_hash_table(old, one))
            ]
            other = min(candidates, key=lambda each: abs(each.address - one.address), default=None)
            if other is None or not other.is_loaded or (other.address != one.address and not is_movable(old, one)):
                raise Mismatch(f"section {one.name!r} is missing or has moved")
            pairs.append((one, other))
    for span in _loader_tables(old):
        if len({other.address - one.address for one, other in pairs if one.address in span}) > 1:
            raise Mismatch(f"the loader's table at {span.start:#x} was torn apart")
    return pairs


def is_movable(file: ElfFile, section: Section) -> bool:
    is_table = any(section.address in span for span in _loader_tables(file))
    return is_table or section.type == elf.SHT_NOTE or section.name == ".interp"


def _loader_tables(file: ElfFile) -> list[range]:
    """Where a section that belongs to one may start."""
    return [
        range(file.dynamic[tag], file.dynamic[tag] + file.dynamic.get(elf.TABLE_SIZE_TAGS.get(tag, -1), 1))
        for tag in elf.TABLE_TAGS
        if tag in file.dynamic
    ]


def _check_headers(old: ElfFile, new: ElfFile, shifts: dict[int, int]) -> None:
    def described(file: ElfFile, moves: dict[int, int]) -> list[tuple[int, ...]]:
        return sorted(
            (
                each.type,
                each.flags,
                moves.get(each.address, each.address) if each.type in _MOVABLE_SEGMENTS else each.address,
                each.file_size,
                each.memory_size,
            )
            for each in file.segments
            if each.type not in (elf.PT_LOAD, elf.PT_PHDR, elf.PT_GNU_EH_FRAME, elf.PT_GNU_SFRAME)
        )

    if described(old, shifts) != described(new, {}):
        raise Mismatch("a program header changed, such as those that protect the stack and relocated data")
    for each in new.segments:
        is_misplaced = each.type == elf.PT_PHDR and each.offset != new.header.phoff
        if is_misplaced or (each.type in (elf.PT_PHDR, elf.PT_INTERP) and new.file_offset(each.address) != each.offset):
            raise Mismatch("a program header gives an address and a file offset that do not agree")
    before = [
        (tag, shifts.get(value, value) if tag in elf.TABLE_TAGS else value) for _, tag, value in old.dynamic_entries()
    ]
    if before != [(tag, value) for _, tag, value in new.dynamic_entries()]:
        raise Mismatch("the dynamic section changed")


def _check_old_header(old: ElfFile, new: ElfFile) -> None:
    """Under a new page, it leads to the headers that the loader uses. The first release left it as it was."""
    address, base = old.loads[0].address, new.loads[0].address
    expected = replace(old.header, entry=new.header.entry, phnum=new.header.phnum)
    expected.phoff = (base + new.header.phoff - address) % (1 << 64)
    if base < address and new.read(address, elf.Header.LAYOUT.size) not in (expected.pack(), old.header.pack()):
        raise Mismatch("the old ELF header does not lead to the program headers")


def is_dynamic(file: ElfFile, section: Section) -> bool:
    segment = file.segment(elf.PT_DYNAMIC)
    return segment is not None and segment.address == section.address


def _compare_pointers(old: ElfFile, new: ElfFile, changes: Changes) -> set[int]:
    """Returns the old addresses of the addends that changed."""
    relocations, after = Relocations(old), Relocations(new).entries
    before = relocations.entries
    old_symbols, new_symbols = old.symbol_table(elf.SHT_DYNSYM)[0], new.symbol_table(elf.SHT_DYNSYM)[0]
    if not all(np.array_equal(before[name], after[name]) for name in ("offset", "type", "symbol")):
        raise Mismatch("the relocations changed")
    if not all(np.array_equal(old_symbols[name], new_symbols[name]) for name in ("name", "info", "other")):
        raise Mismatch("the dynamic symbols changed")
    is_function = (old_symbols["info"] & 15 == elf.STT_FUNC) & (old_symbols["shndx"] != 0)
    is_relative = before["type"] == elf.R_X86_64_RELATIVE
    is_moved = old_symbols["value"] != new_symbols["value"]
    is_changed = before["addend"] != after["addend"]
    is_altered = is_moved | (old_symbols["size"] != new_symbols["size"])
    if (is_changed & ~is_relative).any() or (is_altered & ~(is_function & is_moved)).any():
        raise Mismatch("a relocation or dynamic symbol changed that is no pointer to a function")
    is_special = [(each["shndx"] == 0) | (each["shndx"] >= elf.SHN_LORESERVE) for each in (old_symbols, new_symbols)]
    if (old_symbols["shndx"] != new_symbols["shndx"])[is_special[0] | is_special[1]].any():
        raise Mismatch("a dynamic symbol lost or gained its definition, or became absolute")
    old_values = [*before["addend"][is_relative].tolist(), *old_symbols["value"][is_function].tolist()]
    new_values = [*after["addend"][is_relative].tolist(), *new_symbols["value"][is_function].tolist()]
    changes.pointers = {one: other for one, other in zip(old_values, new_values, strict=True) if one != other}
    if [changes.pointers.get(value, value) for value in old_values] != new_values:
        raise Mismatch("pointers to one function no longer agree")
    if len(set(changes.pointers.values())) != len(changes.pointers):
        raise Mismatch("pointers to different functions became equal")
    return set(relocations.addend_addresses[is_changed].tolist())


def _differences(before: bytes, after: bytes) -> list[int]:
    return (
        []
        if before == after
        else np.flatnonzero(np.frombuffer(before, np.uint8) != np.frombuffer(after, np.uint8)).tolist()
    )


def _find_patches(
    target: Target, section: Section, before: bytes, after: bytes, claims: Claims, changes: Changes
) -> None:
    """A patch may start before its first changed byte, where the old code had a jump too."""
    covered, size, opcode = 0, target.isa.JUMP_BYTES, target.snippets.jump(None, is_short=False)
    for offset in _differences(before, after):
        if offset < covered:
            continue
        for start in range(max(offset - size + 1, covered), offset + 1):
            address, covered = section.address + start, start + size
            copy = address + size + int.from_bytes(after[start + 1 : covered], "little", signed=True)
            if after.startswith(opcode, start) and (copy, address) in claims:
                covered += _traps_after_patch(target, before, after, start)
                changes.patches[address] = section.address + covered
                break
        else:
            raise Mismatch(
                f"the old code at {section.address + offset:#x} changed to something other than a jump to its copy"
            )


def _traps_after_patch(target: Target, before: bytes, after: bytes, start: int) -> int:
    """The rest of the instruction in which the jump ends may be filled with them. They then count as the patch."""
    end = start + target.isa.JUMP_BYTES
    if not after.startswith(target.isa.TRAP_BYTE, end):
        return 0
    ends = (each.next_ip for each in target.isa.decode_from(before, start, start))
    rest = slice(end, next((each for each in ends if each >= end), end))
    is_filled = before[rest] != after[rest] and not after[rest].strip(target.isa.TRAP_BYTE)
    return (rest.stop - end) * is_filled


def _check_data(old: ElfFile, section: Section, before: bytes, after: bytes, redirected_words: set[int]) -> None:
    build_id = range(old.build_id.offset, old.build_id.offset + old.build_id.size) if old.build_id else range(0)
    for offset in _differences(before, after):
        address = section.address + offset
        if section.offset + offset not in build_id and not any(address - skip in redirected_words for skip in range(8)):
            raise Mismatch(f"data changed at {address:#x}, in section {section.name!r}")


def check_gaps(old: ElfFile, new: ElfFile, lowest: int) -> None:
    """What no section covers stays too. Below `lowest` are the headers, and the room that was made for them."""
    covered = sorted(
        (section.address, section.end)
        for file in (old, new)
        for section in file.sections
        if section.is_loaded and section.file_size
    )
    for load in old.loads:
        position, end = max(load.address, lowest), load.address + load.file_size
        for start, following in (*covered, (end, end)):
            size = min(start, end) - position
            if size > 0 and old.read(position, size) != new.read(position, size) and any(new.read(position, size)):
                raise Mismatch(f"bytes between sections changed after {position:#x}")
            position = max(position, following)
