"""One copy of an old function's code, and where in it the old locations of variables still hold."""

from collections.abc import Container, Iterator, Sequence

from hotfold.binary.arch.reader import CodeReader
from hotfold.binary.formats.dwarf.expressions import FRAME_ADDRESS, VECTOR_REGISTERS, Expression
from hotfold.binary.formats.dwarf.names import AT_frame_base
from hotfold.binary.formats.dwarf.old_unit import OldUnit
from hotfold.binary.formats.dwarf.units import Entry
from hotfold.binary.link.debug.registers import Registers
from hotfold.binary.link.debug.stretches import CALL, GLUE, STAND_IN, Span, Stretch, Translation, joined, without


class Instance:
    """Compilers give the last byte of a call the locations that hold while the callee runs, and debuggers look there.

    So that byte stands for the last byte of a call that we wrote, and for all the code of a call that we inlined.
    """

    def __init__(
        self,
        old: OldUnit,
        stretches: Sequence[Stretch],
        registers: Registers,
        reader: CodeReader,
        inlined: Container[int],
        function: Entry | None = None,
    ) -> None:
        """`inlined` are addresses of calls."""
        self.old, self._registers = old, registers
        base = function.attributes.get(AT_frame_base) if function else None
        self._is_from_top = base is not None and base.data == FRAME_ADDRESS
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
        spans = joined(self.exact([span]) + ([] if expression.reads & self._callees_own else self._during([span])))
        reliable = without(spans, self._registers.gaps(expression.reads)) if self.is_reliable(expression) else []
        places = [(start, end, expression.data) for start, end in reliable]
        if gaps := without(spans, reliable):
            for data, where in self._registers.substitutes(expression, self._is_from_top):
                places += [(start, end, data) for start, end in without(gaps, without(gaps, where))]
        return places

    def is_reliable(self, expression: Expression) -> bool:
        """At every call. A frame that was put off has been built by then."""
        return not expression.reads & self._registers.never_reliable

    def has_gaps(self, expression: Expression) -> bool:
        return bool(self._registers.gaps(expression.reads))

    def return_addresses(self, old_address: int) -> Iterator[int]:
        return (end for _, end in self._returns([(old_address - 1, old_address)]))
