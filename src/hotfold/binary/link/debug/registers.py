"""Where in a moved function a register does not hold what the old debug data says, and what holds it instead."""

from collections.abc import Iterator
from functools import cache

from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.arch.operations import NO_REGISTER
from hotfold.binary.emit.unit import Chunk
from hotfold.binary.formats.dwarf.expressions import (
    ENTRY_VALUES,
    FRAME,
    Expression,
    frame_offset,
    on_stack,
    with_register,
)
from hotfold.binary.link.debug.stretches import Span, joined
from hotfold.binary.mir.pieces import Moved, View


class Registers:
    """Of the function's own frame, or of those that were inlined at some depth. Numbers and masks are DWARF's."""

    def __init__(self, isa: InstructionSet, unreliable: int, chunks: list[tuple[Chunk, int]], depth: int = 0) -> None:
        """Each chunk comes with its address."""
        self.of_callee = cache(lambda: Registers(isa, unreliable, chunks, depth + 1))
        self.gaps = cache(self._gaps)
        self.never_reliable = _mask(isa, unreliable)
        if depth:
            self.never_reliable |= _mask(isa, 1 << isa.STACK_POINTER) | ENTRY_VALUES
        self._stale: dict[int, list[Span]] = {}
        moved: dict[Moved, list[Span]] = {}
        self._frames: dict[tuple[int, int], list[Span]] = {}
        for chunk, address in chunks:
            spans = [(start, end, View(stale)) for start, end, stale in chunk.notes.stale]
            spans += [(start, end, (*views[depth:], View(isa.REGISTERS))[0]) for start, end, views in chunk.notes.views]
            for start, end, view in spans:
                self._stale.setdefault(_mask(isa, view.stale), []).append(span := (address + start, address + end))
                for each in view.moved:
                    moved.setdefault(each, []).append(span)
                if view.frame:
                    self._frames.setdefault(view.frame, []).append(span)
        self._moved: dict[int, list[tuple[Moved, list[Span]]]] = {}
        """By the mask of the register."""
        for (register, holder, offset, bits), places in moved.items():
            old, new = isa.DWARF_NUMBERS[register], holder if holder == NO_REGISTER else isa.DWARF_NUMBERS[holder]
            self._moved.setdefault(1 << old, []).append((Moved(old, new, offset, bits), joined(places)))

    def substitutes(self, expression: Expression, is_from_top: bool) -> Iterator[tuple[bytes, list[Span]]]:
        """For its gaps. `is_from_top` tells that the function's frame base is the frame's address."""
        for moved, spans in self._moved.get(expression.reads, ()):
            if data := with_register(expression, *moved):
                yield data, spans
        if is_from_top and (offset := frame_offset(expression)) is not None:
            for (top, size), spans in self._frames.items():
                if -size <= offset:
                    yield on_stack(top + offset), joined(spans)

    def _gaps(self, reads: int) -> list[Span]:
        return joined(span for mask, spans in self._stale.items() if reads & mask for span in spans)


@cache
def _mask(isa: InstructionSet, registers: int) -> int:
    return isa.dwarf_numbers(registers) | FRAME * (registers >> isa.STACK_POINTER & 1)
