"""Whether the program names bytes at the start of its image, which would then have to stay where they are.

Symbols that only `.symtab` has do not count: no program runs by them, and the writer corrects them.
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.arch.operations import Instruction
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.format import Header, Section
from hotfold.binary.program.program import Program

_STEP_BYTES = 4 << 20
_WIDEST_IMMEDIATE = 4
_GLIBC_ASSERTION = "__ehdr_start.e_phentsize == sizeof *GL(dl_phdr)"
_UNWIND_SECTIONS = (".eh_frame", ".eh_frame_hdr", ".sframe")


def is_referenced(program: Program, span: range, nameable: list[int]) -> bool:
    """A relocation, symbol or rip-relative operand counts anywhere in `span`; a mere number if it is `nameable`."""
    return (
        any(_within(values, span).any() for values in _addresses(program))
        or any(np.isin(values[_within(values, span)], nameable).any() for values in _numbers_in_data(program))
        or _is_named_by_code(program, span, nameable)
    )


def reads_own_header(program: Program) -> bool:
    """Whether a fixed-address file may count from its ELF header to more than the program headers.

    One function of a static glibc names that header, but only to find them.
    """
    file, base = program.file, program.file.loads[0].address
    span = range(base, base + Header.LAYOUT.size)
    readers = {
        bisect_right(program.parts, holder.ip, key=lambda part: part.start)
        for holder, _ in _possible_operands(program, span)
        if holder and (holder.memory_displacement in span or program.isa.loaded_number(holder) == base)
    }
    return (
        len(readers) > file.mentions(_GLIBC_ASSERTION)
        or any(_within(values, span).any() for values in _addresses(program))
        or any(base in np.frombuffer(file.data, "<i8", each.size // 8, each.offset) for each in _pointer_data(program))
    )


def _pointer_data(program: Program) -> Iterator[Section]:
    """Read-only data is left out, as tables of flags hold the usual base address, 1 << 22."""
    return (each for each in program.file.sections if each.is_loaded and each.file_size and each.flags & elf.SHF_WRITE)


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
                    yield words[-address % 4 :: 4]
                    yield words[:-4][words[4:] == 0]  # A pointer in a packed structure.
                aligned = -address % 4 + 4 * np.flatnonzero(words[-address % 4 :: 4] < 0)
                yield address + aligned + words[aligned]


def _words(program: Program, section: Section) -> Iterator[tuple[int, NDArray[np.int32]]]:
    """The 32 bits at every address, in stretches that overlap by one word."""
    for skip in range(0, section.size - 3, _STEP_BYTES):
        count = min(_STEP_BYTES + 4, section.size - 3 - skip)
        yield section.address + skip, np.ndarray((count,), "<i4", program.file.data, section.offset + skip, (1,))


def _is_named_by_code(program: Program, span: range, nameable: list[int]) -> bool:
    return any(
        holder is None
        or (holder.is_ip_rel_memory_operand and holder.memory_displacement in span)
        or (number in nameable and number in _fields_of(program, holder))
        for holder, number in _possible_operands(program, span)
    )


def _fields_of(program: Program, instruction: Instruction) -> list[int]:
    data = program.file.read(instruction.ip, instruction.len)
    return [
        int.from_bytes(data[field : field + 4], "little") for field in program.isa.absolute_fields(instruction, data)
    ]


def _possible_operands(program: Program, span: range) -> Iterator[tuple[Instruction | None, int | None]]:
    """Any four bytes may be an operand. For the few that would name the span: their instruction and fixed address."""
    is_fixed = not program.file.is_position_independent
    for section in program.file.code_sections:
        for address, words in _words(program, section):
            reached = words + np.arange(address + 4, address + 4 + len(words), dtype=np.int32)
            is_candidate = _within(reached, range(span.start - _WIDEST_IMMEDIATE, span.stop))
            if is_fixed:
                is_candidate |= _within(words, span)
            for field in (address + np.flatnonzero(is_candidate)).tolist():
                yield _instruction_holding(program, section, field), int(words[field - address]) if is_fixed else None


def _instruction_holding(program: Program, section: Section, address: int) -> Instruction | None:
    """None where the code before it does not decode."""
    position = bisect_right(program.parts, address, key=lambda part: part.start)
    start = max(program.parts[position - 1].start if position else 0, section.address)
    for instruction in program.reader.following(start):
        if not instruction.code:
            break
        if instruction.next_ip > address:
            return instruction
    return None
