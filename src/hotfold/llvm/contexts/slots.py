"""Which slot of its function's node each call uses: one for each function it names, and one for each indirect call."""

from dataclasses import dataclass

from hotfold.calltree.descriptions import INDIRECT, UNWINDING
from hotfold.llvm.contexts.guid import symbol_of
from hotfold.llvm.contexts.plan import CountingPlan
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode


@dataclass(frozen=True, slots=True)
class Slots:
    callees: list[str]
    of_site: dict[Value, int]  # For each call and `resume`.


def assign_slots(plan: CountingPlan) -> Slots:
    slots = Slots([], {})
    shared: dict[str, int] = {}
    sites = [(call, llvm.GetCalledValue(call)) for call in plan.calls]
    named = [(call, symbol_of(callee) if llvm.IsConstant(callee) else INDIRECT) for call, callee in sites]
    named += [(end, UNWINDING) for end in plan.exits if llvm.GetInstructionOpcode(end) == Opcode.RESUME]
    for site, callee in named:
        if callee == INDIRECT or callee not in shared:
            shared[callee] = len(slots.callees)
            slots.callees.append(callee)
        slots.of_site[site] = shared[callee]
    return slots
