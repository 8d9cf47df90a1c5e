"""One copy of an old function's code, and where in it the old locations of variables still hold."""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.arch.reader import CodeReader
from hotfold.binary.emit.unit import Chunk, DebugNotes, Spans, Value
from hotfold.binary.formats.dwarf.expressions import FRAME, VECTOR_REGISTERS, Expression, with_register
from hotfold.binary.formats.dwarf.old_unit import OldUnit
from hotfold.binary.link.debug.stretches import CALL, GLUE, STAND_IN, Span, Stretch, Translation, joined, without
from hotfold.binary.mir.pieces import Moved


class Gaps:
    """Spans of the new code, each with a mask of what does not hold there what it did."""

    def __init__(self, spans: Sequence[tuple[Span, int]] = ()) -> None:
        self.of = cache(lambda reads: joined(span for span, mask in spans if reads & mask))


class Unreliable(NamedTuple):
    """The masks are as expressions name registers."""

    everywhere: int = 0
    own: Gaps = Gaps()
    in_callers: Gaps = Gaps()
    """In inlined code, what counts instead for the frames around the innermost."""
    moved: Sequence[tuple[Moved, list[Span]]] = ()


def unreliable_in(isa: InstructionSet, everywhere: int, chunks: list[tuple[Chunk, int]]) -> Unreliable:
    """For a function's chunks and their addresses."""

    def placed(spans_of: Callable[[DebugNotes], Spans[Value]]) -> Iterator[tuple[Span, Value]]:
        for chunk, address in chunks:
            yield from (((address + start, address + end), value) for start, end, value in spans_of(chunk.notes))

    def gaps(spans: Iterator[tuple[Span, int]]) -> Gaps:
        return Gaps([(span, isa.dwarf_numbers(mask) | FRAME * (mask >> isa.STACK_POINTER & 1)) for span, mask in spans])

    moved: dict[Moved, list[Span]] = {}
    for span, pairs in placed(lambda notes: notes.moved):
        for old, new, bits in pairs:
            moved.setdefault(Moved(isa.DWARF_NUMBERS[old], isa.DWARF_NUMBERS[new], bits), []).append(span)
    return Unreliable(
        isa.dwarf_numbers(everywhere),
        gaps(placed(lambda notes: notes.stale)),
        gaps(placed(lambda notes: notes.stale_in_callers)),
        [(pair, joined(spans)) for pair, spans in moved.items()],
    )


class Instance:
    """Compilers give the last byte of a call the locations that hold while the callee runs, and debuggers look there.

    So that byte stands for the last byte of a call that we wrote, and for all the code of a call that we inlined.
    """

    def __init__(
        self,
        old: OldUnit,
        stretches: Sequence[Stretch],
        unreliable: Unreliable,
        reader: CodeReader,
        inlined: Container[int],
    ) -> None:
        """`inlined` are addresses of calls."""
        self.old, self._unreliable = old, unreliable
        self._callees_own = reader.isa.dwarf_numbers(reader.isa.REGISTERS & ~reader.isa.CALLEE_SAVED) | VECTOR_REGISTERS
        own, before, during, returns = [], [], [], []
        for stretch in stretches:
            origin = stretch.site or stretch.origin
            own.append(stretch._replace(origin=origin, kind=STAND_IN) if stretch.inlined_at else stretch)
            if stretch.inlined_at or stretch.kind == CALL:
                call = stretch._replace(origin=reader.at(origin).next_ip - 1, kind=STAND_IN)
                if origin not in inlined:
                    before.append(stretch._replace(end=stretch.end - 1))
                    returns.append(call := call._replace(start=stretch.end - 1))
                during.append(call)
            elif stretch.kind != GLUE:
                before.append(stretch)
                returns.append(stretch)
        self.scopes, self.exact = Translation(own), Translation(before)
        self._during, self._returns = Translation(during), Translation(returns)

    def places(self, span: Span, expression: Expression) -> list[tuple[int, int, bytes]]:
        """Where an expression that held in an old span holds now, as it is or with another register."""
        if expression.reads & self._unreliable.everywhere:
            return []
        during = [] if expression.reads & self._callees_own else self._during([span])
        exact, unreliable = self.exact([span]), self._unreliable
        own = without(exact, unreliable.own.of(expression.reads))
        spans = joined(own + without(during, unreliable.in_callers.of(expression.reads)))
        places = [(start, end, expression.data) for start, end in spans]
        for moved, where in unreliable.moved if own != exact else ():
            if data := with_register(expression, *moved):
                places += [(start, end, data) for start, end in without(exact, without(exact, where))]
        return places

    def is_reliable(self, expression: Expression) -> bool:
        """At every call. A frame that was put off has been built by then."""
        return not expression.reads & self._unreliable.everywhere

    def has_gaps(self, expression: Expression) -> bool:
        return bool(self._unreliable.own.of(expression.reads) or self._unreliable.in_callers.of(expression.reads))

    def return_addresses(self, old_address: int) -> Iterator[int]:
        return (end for _, end in self._returns([(old_address - 1, old_address)]))
