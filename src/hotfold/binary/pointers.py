"""Find the functions whose pointers may lead straight to their copies.

Pointers that were equal must stay equal, so a function qualifies only if all its pointers can be changed at once: they
all come from relocations and exported symbols. Anything else that could yield its address rules it out. In a
fixed-address file any integer could, so there no function qualifies.
"""

from collections.abc import Iterable

import numpy as np

from hotfold.binary.elf import format as elf
from hotfold.binary.elf.relocations import Addresses
from hotfold.binary.program import Program
from hotfold.binary.x86.references import wide_constants

# These name functions too, but only to look up their frames.
_UNWIND_SECTIONS = (".eh_frame", ".eh_frame_hdr", ".gcc_except_table")


def redirectable(program: Program, functions: Iterable[int]) -> frozenset[int]:
    file, entries = program.file, program.relocations.entries
    text = file.section(".text")  # Code in a section of its own may be checked against that section's bounds.
    if not file.is_position_independent or text is None:
        return frozenset()
    symbols, _ = file.symbol_table(elf.SHT_DYNSYM)
    is_function = symbols["info"] & 15 == elf.STT_FUNC
    is_relative = entries["type"] == elf.R_X86_64_RELATIVE
    pointed_at = np.concatenate([entries["addend"][is_relative], symbols["value"][is_function].astype(np.int64)])
    with_offset = entries["symbol"][(entries["addend"] != 0) & (entries["symbol"] < len(symbols))]
    otherwise_named = [
        program.references.taken,
        entries["addend"][~is_relative],
        symbols["value"][~is_function].astype(np.int64),
        symbols["value"][with_offset].astype(np.int64),
        _stored_distances(program),
        *(wide_constants(file) + base for base in _global_offset_tables(program)),
    ]
    candidates = np.array([address for address in functions if text.address < address < text.end], np.int64)
    named = np.concatenate([each[(each > text.address) & (each < text.end)] for each in otherwise_named])
    return frozenset(np.intersect1d(candidates, pointed_at).tolist()).difference(named.tolist())


def _stored_distances(program: Program) -> Addresses:
    """What each aligned word of data names, as a distance from itself or from the start of its table."""
    file, found = program.file, [np.zeros(0, np.int64)]
    tables = np.append(0, np.union1d(program.references.taken, program.relocations.entries["addend"]))
    for section in file.sections:
        if (
            section.is_loaded
            and section.type == elf.SHT_PROGBITS
            and not section.is_code
            and section.name not in _UNWIND_SECTIONS
        ):
            data = file.contents(section)[-section.address % 4 :]
            words = np.frombuffer(data, "<i4", len(data) // 4)
            places = section.address + -section.address % 4 + 4 * np.flatnonzero(words)
            distances = words[words != 0]
            found += [places + distances, tables[tables.searchsorted(places, side="right") - 1] + distances]
    return np.concatenate(found)


def _global_offset_tables(program: Program) -> list[int]:
    """The large code model names a function by its distance from one of these."""
    return [section.address for section in program.file.sections if section.name in (".got", ".got.plt")]
