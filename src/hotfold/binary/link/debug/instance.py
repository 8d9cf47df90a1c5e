"""One copy of an old function's code, and where in it the old locations of variables still hold."""

from collections.abc import Container, Iterator, Sequence

from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.reader import CodeReader
from hotfold.binary.formats.dwarf.expressions import VECTOR_REGISTERS, Expression
from hotfold.binary.formats.dwarf.old_unit import OldUnit
from hotfold.binary.link.debug.stretches import CALL, GLUE, STAND_IN, Span, Stretch, Translation, joined

_CALLEES_OWN = x86.dwarf_numbers(x86.REGISTERS & ~x86.CALLEE_SAVED) | VECTOR_REGISTERS


class Instance:
    """Compilers give the last byte of a call the locations that hold while the callee runs, and debuggers look there.

    So that byte stands for the last byte of a call that we wrote, and for all the code of a call that we inlined.
    """

    def __init__(
        self, old: OldUnit, stretches: Sequence[Stretch], unreliable: int, reader: CodeReader, inlined: Container[int]
    ) -> None:
        """`unreliable` is what may not hold what it did, as expressions name it. `inlined` are addresses of calls."""
        self.old, self.unreliable = old, unreliable
        own, before, during, returns = [], [], [], []
        for stretch in stretches:
            origin = stretch.inlined_at or stretch.origin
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
        if expression.reads & self.unreliable:
            return []
        return joined(self.exact([span]) + ([] if expression.reads & _CALLEES_OWN else self._during([span])))

    def return_addresses(self, old_address: int) -> Iterator[int]:
        return (end for _, end in self._returns([(old_address - 1, old_address)]))
