"""Whether the program names bytes at the start of its image, which would then have to stay where they are.

Symbols that only `.symtab` has do not count: no program runs by them, and the writer corrects them.
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np
from iced_x86 import Decoder, Instruction
from numpy.typing import NDArray

from hotfold.binary.elf import format as elf
from hotfold.binary.elf.format import Section
from hotfold.binary.program import Program

_STEP_BYTES = 4 << 20
_WIDEST_IMMEDIATE = 4
_UNWIND_SECTIONS = (".eh_frame", ".eh_frame_hdr", ".sframe")


def is_referenced(program: Program, span: range, nameable: list[int]) -> bool:
    """A relocation, symbol or rip-relative operand counts anywhere in `span`; a mere number if it is `nameable`."""
    return (
        any(_within(values, span).any() for values in _addresses(program))
        or any(np.isin(values[_within(values, span)], nameable).any() for values in _numbers_in_data(program))
        or any(_is_named_by_code(program, section, span, nameable) for section in program.file.code_sections)
    )


def _within(values: NDArray[Any], span: range) -> NDArray[np.bool_]:
    return (values >= span.start) & (values < span.stop)


def _addresses(program: Program) -> Iterator[NDArray[Any]]:
    relocations, (symbols, _) = program.relocations.entries, program.file.symbol_table(elf.SHT_DYNSYM)
    is_address = (symbols["shndx"] != 0) & (symbols["shndx"] != elf.SHN_ABS) & (symbols["info"] & 15 != elf.STT_TLS)
    yield symbols["value"][is_address & (symbols["info"] & 15 != elf.STT_SECTION)]
    yield relocations["offset"]
    yield relocations["addend"][relocations["type"] == elf.R_X86_64_RELATIVE]


def _numbers_in_data(program: Program) -> Iterator[NDArray[Any]]:
    """What each word would name as an address in a fixed-address file, or as a distance back from itself."""
    file = program.file
    for section in file.sections:
        is_data = section.type in (elf.SHT_PROGBITS, elf.SHT_NOTE) and section.name not in _UNWIND_SECTIONS
        if section.is_loaded and is_data and not section.is_code:
            for address, words in _words(program, section):
                if not file.is_position_independent:
                    yield words
                aligned = -address % 4 + 4 * np.flatnonzero(words[-address % 4 :: 4] < 0)
                yield address + aligned + words[aligned]


def _words(program: Program, section: Section) -> Iterator[tuple[int, NDArray[np.int32]]]:
    """The 32 bits at every address, a stretch at a time."""
    for skip in range(0, section.size - 3, _STEP_BYTES):
        count = min(_STEP_BYTES, section.size - 3 - skip)
        yield section.address + skip, np.ndarray((count,), "<i4", program.file.data, section.offset + skip, (1,))


def _is_named_by_code(program: Program, section: Section, span: range, nameable: list[int]) -> bool:
    """Any four bytes may be an operand. The few that would name the span are confirmed by decoding."""
    is_fixed = not program.file.is_position_independent
    for address, words in _words(program, section):
        reached = words + np.arange(address + 4, address + 4 + len(words), dtype=np.int32)
        is_candidate = _within(reached, range(span.start - _WIDEST_IMMEDIATE, span.stop))
        if is_fixed:
            is_candidate |= _within(words, span)
        for field in (address + np.flatnonzero(is_candidate)).tolist():
            holder = _instruction_holding(program, section, field)
            if holder is None or (holder.is_ip_rel_memory_operand and holder.memory_displacement in span):
                return True
            word = int(words[field - address])
            if is_fixed and word in nameable and word in (holder.immediate32, holder.memory_displacement):
                return True
    return False


def _instruction_holding(program: Program, section: Section, address: int) -> Instruction | None:
    """None where the code before it does not decode."""
    position = bisect_right(program.parts, address, key=lambda part: part.start)
    start = max(program.parts[position - 1].start if position else 0, section.address)
    for instruction in Decoder(64, program.file.read(start, address + 16 - start), ip=start):
        if instruction.is_invalid:
            break
        if instruction.next_ip > address:
            return instruction
    return None
