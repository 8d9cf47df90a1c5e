"""Compare what two files ask of the loader, where `patchelf` may have changed the names of other files."""

import numpy as np

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.format import Section
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.symbols import needed_versions
from hotfold.binary.verify.failure import Mismatch

_NEEDED, _STRING_BYTES, _RPATH, _RUNPATH = 1, 10, 15, 29
_NAMING_TAGS = {_NEEDED: "NEEDED", elf.DT_SONAME: "SONAME", _RPATH: "RPATH", _RUNPATH: "RUNPATH"}


def linking_sections(file: ElfFile) -> list[Section]:
    """Those that `compare_linking` sees to."""
    starts = {each.address for each in file.segments if each.type in (elf.PT_DYNAMIC, elf.PT_INTERP)}
    starts |= {file.dynamic[tag] for tag in (elf.DT_STRTAB, elf.DT_VERNEED) if tag in file.dynamic}
    return [each for each in file.sections if each.is_loaded and each.file_size and each.address in starts]


def compare_linking(old: ElfFile, new: ElfFile, places: dict[int, int]) -> list[str]:
    """Returns a sentence for each kind of name that differs. `places` are the new addresses of the other tables."""
    apart = {*_NAMING_TAGS, _STRING_BYTES, elf.DT_STRTAB, elf.DT_VERNEED}
    before = [
        (tag, places.get(value, value) if tag in elf.TABLE_TAGS else value) for _, tag, value in old.dynamic_entries()
    ]
    after = [(tag, value) for _, tag, value in new.dynamic_entries()]
    if [each for each in before if each[0] not in apart] != [each for each in after if each[0] not in apart]:
        raise Mismatch("the dynamic section changed")
    _check_strings(old, new)
    _check_versions(old, new)
    names = {kind: (_names(old, tag), _names(new, tag)) for tag, kind in _NAMING_TAGS.items()}
    names["interpreter"] = _interpreter(old), _interpreter(new)
    if bool(_interpreter(old)) != bool(_interpreter(new)):
        raise Mismatch("it lost or gained an interpreter")
    return [
        f"Its {kind} is {', '.join(other) or 'gone'}; the original has {', '.join(one) or 'none'}."
        for kind, (one, other) in names.items()
        if one != other
    ]


def is_edited_in_place(old: ElfFile, new: ElfFile) -> bool:
    """Whether a search path changed or a library was dropped. Only those need no more room."""
    paths_differ = any(_names(old, tag) != _names(new, tag) for tag in (_RPATH, _RUNPATH))
    return paths_differ or len(_names(new, _NEEDED)) < len(_names(old, _NEEDED))


def _strings(file: ElfFile) -> bytes:
    return file.read(file.dynamic.get(elf.DT_STRTAB, 0), file.dynamic.get(_STRING_BYTES, 0))


def _offsets(file: ElfFile, *tags: int) -> list[int]:
    return [value for _, tag, value in file.dynamic_entries() if tag in tags]


def _names(file: ElfFile, tag: int) -> list[str]:
    strings = _strings(file)
    return [elf.c_string(strings, offset) for offset in _offsets(file, tag)]


def _interpreter(file: ElfFile) -> list[str]:
    segments = (each for each in file.segments if each.type == elf.PT_INTERP)
    return [elf.c_string(file.read(each.address, each.file_size), 0) for each in segments]


def _check_strings(old: ElfFile, new: ElfFile) -> None:
    """A new name is appended, or written over the file's own name or search path. Symbols may share those bytes."""
    before, after = _strings(old), _strings(new)
    expected, used = bytearray(before), old.symbol_table(elf.SHT_DYNSYM)[0]["name"]
    used = np.append(used, _offsets(old, _NEEDED))
    for start in _offsets(old, elf.DT_SONAME, _RPATH, _RUNPATH):
        end = before.find(0, start)
        if not ((used >= start) & (used < end)).any():
            expected[start:end] = after[start:end]
    added = set(_offsets(new, *_NAMING_TAGS)) - set(_offsets(old, *_NAMING_TAGS))
    if after[: len(before)] != expected or any(not len(before) <= offset < len(after) for offset in added):
        raise Mismatch("the loader's strings changed")


def _check_versions(old: ElfFile, new: ElfFile) -> None:
    """Only the name of a library that was replaced may differ."""
    address = old.dynamic.get(elf.DT_VERNEED)
    size = sum(section.size for section in linking_sections(old) if section.address == address) & -4
    before, after = (file.read(file.dynamic.get(elf.DT_VERNEED, 0), size) for file in (old, new))
    words = (np.frombuffer(data, "<u4", len(data) // 4).tolist() for data in (before, after))
    libraries = _offsets(old, _NEEDED), _offsets(new, _NEEDED)
    if (
        len(before) != len(after)
        or any(
            one != other and not (one in libraries[0] and other in libraries[1])
            for one, other in zip(*words, strict=True)
        )
        or needed_versions(old) != needed_versions(new)
    ):
        raise Mismatch("the versions that it needs changed")
