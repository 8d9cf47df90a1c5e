"""Find the functions whose pointers may lead straight to their copies.

Pointers that were equal must stay equal, so a function qualifies only if all its pointers can be changed at once: they
all come from relocations and exported symbols. Anything else that could yield its address rules it out. In a
fixed-address file any integer could, so there no function qualifies.
"""

from bisect import bisect_left
from collections.abc import Iterable

import numpy as np

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.program.program import Program
from hotfold.support.sorted_addresses import Addresses, holds

_TAG_BYTES = 8  # A pointer may carry a tag in its low bits.
_MAX_GAP_BYTES = 4096
# These name functions too, but only to look up their frames.
_UNWIND_SECTIONS = (".eh_frame", ".eh_frame_hdr", ".gcc_except_table")


def redirectable(program: Program, functions: Iterable[int]) -> frozenset[int]:
    file, entries = program.file, program.relocations.entries
    text = file.section(".text")  # Code in a section of its own may be checked against that section's bounds.
    # Likewise all code, against `etext`.
    if not file.is_position_independent or text is None or _names_end_of_code(program):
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
        *(program.references.wide_constants() + base for base in program.offset_tables),
    ]
    named = np.sort(np.concatenate([each[(each > text.address) & (each < text.end)] for each in otherwise_named]))
    stored = program.relocations.code_pointers
    return frozenset(
        address
        for address in np.intersect1d(np.fromiter(functions, np.int64), pointed_at).tolist()
        if text.address < address < text.end
        and address not in program.observers.hookable
        and not holds(named, address, address + _TAG_BYTES)
        and not holds(stored, address + 1, address + _TAG_BYTES)
        and _is_plain_entry(program, address)
    )


def _names_end_of_code(program: Program) -> bool:
    end = program.file.code_sections[-1].end
    return holds(program.references.taken, end, end + 1) or end in program.relocations.entries["addend"]


def _is_plain_entry(program: Program, address: int) -> bool:
    """Control-flow integrity checks read a type from before a function, or test that it is one of a table of jumps."""
    frames = program.eh_frame.frames
    position = bisect_left(frames, (address,))
    start = frames[position - 1].end if position else 0
    if not 0 <= address - start <= _MAX_GAP_BYTES:
        return False
    gap = program.isa.decode(program.file.read(start, address - start))
    first = program.reader.first_of(address)
    return all(program.isa.is_filler(each) for each in gap) and program.isa.KIND[first.code] != Kind.JUMP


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
