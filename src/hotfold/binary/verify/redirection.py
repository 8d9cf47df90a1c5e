"""Check that nothing can still make the old value of a redirected pointer, which would compare unequal to the new."""

import math
import re
from collections.abc import Iterator

import numpy as np

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.verify.files import Addresses, Files
from hotfold.binary.verify.old_references import NamedAddresses

_MAX_POINTER_ALIGN = 64
_MOVABS = re.compile(rb"(?=[\x48\x49][\xb8-\xbf](.{8}))", re.DOTALL)
_UNWIND_SECTIONS = (".eh_frame", ".eh_frame_hdr", ".gcc_except_table")


def check_pointers(files: Files, pointers: dict[int, int], references: NamedAddresses) -> Iterator[tuple[int, str]]:
    if not pointers:
        return
    addressed, stored = set(references.addressed.tolist()), set(files.old_relocations.code_pointers.tolist())
    addressed.update(_offsets_from_got(files))
    as_distances = set(_stored_distances(files, references, np.array(list(pointers), np.int64)))
    for old, new in pointers.items():
        if (new, old) not in files.claims:
            yield old, f"pointers to {old:#x} now lead to {new:#x}, which is not its copy"
        elif new % math.gcd(old, _MAX_POINTER_ALIGN):
            yield old, f"pointers to {old:#x} lost their alignment"
        elif any(tagged in addressed or tagged in stored for tagged in range(old + 1, old + 4)):
            yield old, f"pointers to {old:#x} were redirected, but not those with a tag in their low bits"
        elif old in addressed or not files.old.is_position_independent:
            yield old, f"pointers to {old:#x} were redirected, but code can also make one"
        elif old in as_distances:
            yield old, f"pointers to {old:#x} were redirected, but data also holds its distance"


def _offsets_from_got(files: Files) -> Iterator[int]:
    """What each `movabs` names, as the large code model uses it."""
    tables = [section.address for section in files.old.sections if section.name in (".got", ".got.plt")]
    for section in files.old.code_sections:
        for operand in _MOVABS.findall(files.old.contents(section)):
            yield from (table + int.from_bytes(operand, "little", signed=True) for table in tables)


def _stored_distances(files: Files, references: NamedAddresses, wanted: Addresses) -> Iterator[int]:
    """Those of `wanted` that a word of data names, counting from itself or from the last address that is taken."""
    anchors = np.sort(np.concatenate([[0], references.taken, files.old_relocations.entries["addend"]]))
    for section in files.old.sections:
        is_data = section.is_loaded and section.type == elf.SHT_PROGBITS and not section.is_code
        if is_data and section.name not in _UNWIND_SECTIONS:
            start = elf.align_up(section.address, 4)
            data = files.old.contents(section)[start - section.address :]
            words = np.frombuffer(data, "<i4", len(data) // 4)
            places, distances = start + 4 * np.flatnonzero(words), words[words != 0]
            for origins in (places, anchors[anchors.searchsorted(places, side="right") - 1]):
                yield from wanted[np.isin(wanted, origins + distances)].tolist()
