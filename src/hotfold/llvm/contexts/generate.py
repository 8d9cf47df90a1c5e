"""`ctx-instr-gen`: mark, with LLVM's `instrprof` intrinsics, what `ctx-instr-lower` is to count.

Counter 0 is the entry. The others lie outside a spanning tree that is ours, not LLVM's, so they mean something only
beside the same IR and the same pass.
"""

from hotfold.llvm.contexts.plan import CountingPlan
from hotfold.llvm.ir.attributes import has_attribute
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.edit import build_call, position_at
from hotfold.llvm.ir.enums import Opcode
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.remarks import Remark
from hotfold.llvm.ir.values import first_non_alloca

INCREMENT = "llvm.instrprof.increment"
INCREMENT_STEP = "llvm.instrprof.increment.step"
CALLSITE = "llvm.instrprof.callsite"


def may_be_counted(function: Value) -> bool:
    return not any(has_attribute(function, name) for name in ("naked", "noprofile", "skipprofile"))


def generate_intrinsics(module: Module) -> list[Remark]:
    for function in filter(may_be_counted, module.definitions()):
        _mark_function(module, CountingPlan(module, function))
    return []


def _mark_function(module: Module, plan: CountingPlan) -> None:
    def mark(name: str, total: int, index: int, *last: Value) -> None:
        arguments = [plan.function, module.int64(plan.checksum >> 4), module.int32(total), module.int32(index), *last]
        parameters = [llvm.TypeOf(argument) for argument in arguments]
        build_call(module, module.declare(name, module.void, parameters), arguments)

    for index, edge in enumerate(plan.counted_edges, 1):
        position_at(module, plan.place_for(edge))
        mark(INCREMENT, plan.counter_count, index)
    position_at(module, first_non_alloca(plan.function))
    mark(INCREMENT, plan.counter_count, 0)
    for index, select in enumerate(plan.selects, 1 + len(plan.counted_edges)):
        position_at(module, select)
        taken = llvm.BuildCast(module.builder, Opcode.ZEXT, llvm.GetOperand(select, 0), module.i64, b"")
        mark(INCREMENT_STEP, plan.counter_count, index, taken)
    for index, call in enumerate(plan.calls):
        position_at(module, call)
        mark(CALLSITE, len(plan.calls), index, llvm.GetCalledValue(call))
