"""One copy of an old function's code, and where in it the old locations of variables still hold."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from hotfold.binary.arch.reader import CodeReader
from hotfold.binary.formats.dwarf.expressions import VECTOR_REGISTERS, Expression
from hotfold.binary.formats.dwarf.old_unit import OldUnit
from hotfold.binary.link.debug.stretches import CALL, GLUE, STAND_IN, Span, Stretch, Translation, joined, without


class Unreliable(NamedTuple):
    """What may not hold what it did, as expressions name it."""

    everywhere: int = 0
    spans: Sequence[tuple[Span, int]] = ()
    """More, in some spans of the new code."""
    in_callers: Sequence[tuple[Span, int]] = ()
    """In inlined code, what counts instead for the frames around the innermost."""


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

    def places(self, span: Span, expression: Expression) -> list[Span]:
        """Where an expression that held in an old span holds now."""
        if expression.reads & self._unreliable.everywhere:
            return []
        during = [] if expression.reads & self._callees_own else self._during([span])
        own = _where_reliable(self.exact([span]), self._unreliable.spans, expression)
        return joined(own + _where_reliable(during, self._unreliable.in_callers, expression))

    def is_reliable(self, expression: Expression) -> bool:
        """At every call. A frame that was put off has been built by then."""
        return not expression.reads & self._unreliable.everywhere

    def has_gaps(self, expression: Expression) -> bool:
        return any(expression.reads & mask for _, mask in (*self._unreliable.spans, *self._unreliable.in_callers))

    def return_addresses(self, old_address: int) -> Iterator[int]:
        return (end for _, end in self._returns([(old_address - 1, old_address)]))


def _where_reliable(spans: list[Span], gaps: Sequence[tuple[Span, int]], expression: Expression) -> list[Span]:
    return spans and without(spans, [gap for gap, mask in gaps if expression.reads & mask])
