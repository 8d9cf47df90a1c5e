"""The rules for an output that `strip`, `objcopy` or `patchelf` has changed since.

They lay out the headers and the loader's tables anew, so those are compared by what they say and not by their place.
All else must be where it was, with the same permissions, and is held to the same rules as in any output.
"""

from itertools import pairwise

from hotfold.binary.arch.target import Target
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.format import Section, Segment
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.verify.displaced import check_movable_notes, user_of
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.image import (
    Changes,
    Claims,
    check_gaps,
    compare_sections,
    is_dynamic,
    is_movable,
    pair_sections,
)
from hotfold.binary.verify.linking import compare_linking, linking_sections

_FILLERS = (".hotfold.gap", ".hotfold.headers", ".hotfold.old.header", ".hotfold.names")
_CHECKED_APART = {elf.PT_LOAD, elf.PT_PHDR, elf.PT_GNU_EH_FRAME, elf.PT_GNU_SFRAME, elf.PT_GNU_PROPERTY}
_CHECKED_APART |= {elf.PT_NOTE, elf.PT_INTERP, elf.PT_DYNAMIC}
_OFFSET_TABLES = (".got", ".got.plt")  # Their first word holds the address of the dynamic section, and is never read.


def is_laid_out_anew(old: ElfFile, new: ElfFile) -> bool:
    """hotfold stores the names of sections in their order, and keeps that of the program headers. The tools sort."""
    names = [section.name_offset for section in new.sections]
    return names != sorted(names) or (_is_sorted(new.segments[1:]) and not _is_sorted(old.segments[1:]))


def _is_sorted(segments: list[Segment]) -> bool:
    return all(one.physical_address <= other.physical_address for one, other in pairwise(segments))


def compare_contents(target: Target, old: ElfFile, new: ElfFile, claims: Claims) -> Changes:
    """What differs here is damage."""
    changes = compare_sections(target, old, new, _pairs(old, new), claims)
    check_gaps(old, new, min(section.address for section in _staying(old)))
    return changes


def compare_layout(target: Target, old: ElfFile, new: ElfFile) -> list[str]:
    """What differs here is the tool's doing. Returns the differences that it was asked for, or that do no harm."""
    _check_permissions(old, new)
    _check_headers(old, new)
    _check_displaced(target, old, new)
    notes = compare_linking(old, new, {one.address: other.address for one, other in _pairs(old, new)})
    notes += [f"It has no section {section.name}." for section in _dropped_notes(old, new)]
    if _properties(old) != _properties(new):
        notes.append("The loader no longer finds its GNU properties, such as its marks for CET.")
    return notes


def _dropped_notes(old: ElfFile, new: ElfFile) -> list[Section]:
    return [
        each for each in old.sections if each.is_loaded and each.type == elf.SHT_NOTE and not new.section(each.name)
    ]


def _pairs(old: ElfFile, new: ElfFile) -> list[tuple[Section, Section]]:
    return pair_sections(old, new, [*linking_sections(old), *_dropped_notes(old, new)])


def _staying(file: ElfFile) -> list[Section]:
    """Thread-local zeroes take no room."""
    return [
        each
        for each in file.sections
        if each.is_loaded and each.size and (each.file_size or not each.flags & elf.SHF_TLS)
        if not (is_movable(file, each) or is_dynamic(file, each) or each.name.startswith(_FILLERS))
    ]


def _load_of(file: ElfFile, start: int, end: int) -> Segment | None:
    return next((load for load in file.loads if load.address <= start and end <= load.end), None)


def _check_permissions(old: ElfFile, new: ElfFile) -> None:
    for section in [*_staying(old), *(each for each in _staying(new) if each.address >= old.image_end)]:
        before, after = (_load_of(file, section.address, section.end) for file in (old, new))
        flags = before.flags if before else elf.PF_R | elf.PF_X * section.is_code
        if (
            not after
            or after.flags != flags
            or (not section.file_size and any(new.read(section.address, section.size)))
        ):
            raise Mismatch(f"section {section.name!r} is not loaded as it was")
    for load in new.loads:
        if load.flags & elf.PF_X and not any(load.address <= each.address < load.end for each in new.code_sections):
            raise Mismatch(f"the segment at {load.address:#x} is executable, but holds no code")
    if _clashing_pages(new) - _clashing_pages(old):
        raise Mismatch("two segments that do not agree share a page")


def _clashing_pages(file: ElfFile) -> set[int]:
    """The later segment replaces the earlier there."""
    return {
        other.address // elf.PAGE_BYTES
        for one, other in pairwise(file.loads)
        if other.address & -elf.PAGE_BYTES < one.end
        and (one.flags, one.address - one.offset, one.file_size)
        != (other.flags, other.address - other.offset, one.memory_size)
    }


def _check_headers(old: ElfFile, new: ElfFile) -> None:
    def described(file: ElfFile) -> list[tuple[int, ...]]:
        kept = (each for each in file.segments if each.type not in _CHECKED_APART)
        return sorted(
            (each.type, each.flags, each.address, each.memory_size, each.file_size * (each.type != elf.PT_GNU_RELRO))
            for each in kept
        )

    if old.header.type != new.header.type or described(old) != described(new):
        raise Mismatch("a program header changed, such as those that protect the stack and relocated data")
    for each in new.segments:
        offset = new.header.phoff if each.type == elf.PT_PHDR else each.offset
        if each.type in (elf.PT_PHDR, elf.PT_INTERP, elf.PT_DYNAMIC) and new.file_offset(each.address) != offset:
            raise Mismatch("a program header gives an address and a file offset that do not agree")
    if _is_dynamic_writable(old) and not _is_dynamic_writable(new):
        raise Mismatch("the loader can no longer write to the dynamic section")


def _is_dynamic_writable(file: ElfFile) -> bool:
    dynamic = file.segment(elf.PT_DYNAMIC)
    return bool(dynamic and (load := _load_of(file, dynamic.address, dynamic.end)) and load.flags & elf.PF_W)


def _check_displaced(target: Target, old: ElfFile, new: ElfFile) -> None:
    """The program must name nothing that has moved, nor its ELF header if that no longer leads to the others."""
    staying, places = _staying(old), {(each.name, each.address) for each in new.sections}
    loaded = (each for each in old.sections if each.is_loaded and each.file_size and each not in staying)
    moved = [each for each in loaded if (each.name, each.address) not in places]
    check_movable_notes(old, moved)
    spans = {
        f"section {each.name!r}": range(each.address, each.end)
        for each in moved
        if new.read(each.address, each.size) != old.contents(each)
    }
    if not finds_headers(old, new):
        spans["the ELF header"] = range(old.loads[0].address, old.loads[0].address + elf.Header.LAYOUT.size)
    whole = {f"section {each.name!r}" for each in moved if each.type in (elf.SHT_NOTE, elf.SHT_PROGBITS)}
    for name, span in spans.items():
        if user := user_of(target.isa, old, span, list(span if name in whole else span[:1]), _OFFSET_TABLES):
            raise Mismatch(f"{user} points to where {name} was")


def finds_headers(old: ElfFile, new: ElfFile) -> bool:
    """Whether a program that counts from its ELF header gets to its program headers."""
    address = old.loads[0].address
    data = new.read(address, elf.Header.LAYOUT.size)
    if len(data) < elf.Header.LAYOUT.size or not data.startswith(b"\x7fELF"):
        return False
    header = elf.Header(*elf.Header.LAYOUT.unpack(data))
    found = new.file_offset((address + header.phoff) % (1 << 64)), header.phnum
    return found == (new.header.phoff, new.header.phnum)


def _properties(file: ElfFile) -> bytes:
    segment = file.segment(elf.PT_GNU_PROPERTY)
    return file.read(segment.address, segment.file_size) if segment else b""
