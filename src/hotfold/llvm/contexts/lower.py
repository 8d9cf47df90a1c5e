"""`ctx-instr-lower`: turn the `instrprof` intrinsics into code for LLVM's contextual-profiling runtime.

A function asks the runtime for its node, counts into it, and tells each callee through two thread-local arrays where
its own node hangs. Bit 0 of a node's address marks scratch memory, and selects the slot of those arrays. LLVM steps
through one array by half a pointer, so that its slots overlap; this pass does not.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hotfold.graph.order import postorder
from hotfold.llvm.contexts.generate import CALLSITE, INCREMENT, INCREMENT_STEP
from hotfold.llvm.contexts.guid import guid_of
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.cfg import ControlFlowGraph
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.edit import (
    add_global,
    build_call,
    build_element,
    build_field,
    build_increment,
    build_thread_local,
    position_at,
)
from hotfold.llvm.ir.enums import Linkage, Opcode, Visibility
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.remarks import Remark, remark_at
from hotfold.llvm.ir.values import blocks, instructions, is_musttail, name_of, users
from hotfold.support.errors import HotfoldError

_PASS = "ctx-instr-lower"
_RUNTIME = "__llvm_ctx_profile_"
_GENERAL_DYNAMIC = 1
# The operands of the intrinsics. The last is the step of an increment, or the callee of a call site.
_TOTAL, _INDEX, _STEP_OR_CALLEE = 2, 3, 4
_COUNTERS_FIELD, _CHILDREN_FIELD = 1, 2  # Of a node, after its header.


@dataclass(frozen=True, slots=True)
class _Marker:
    call: Value
    intrinsic: str
    total: int
    index: int


def lower_intrinsics(module: Module, roots: Sequence[str]) -> list[Remark]:
    markers = _markers_by_function(module)
    remarks = []
    for function in module.definitions():
        graph = ControlFlowGraph(function)
        is_root = name_of(function) in roots
        if not any(_is_return(llvm.GetBasicBlockTerminator(graph.blocks[b])) for b in postorder(graph.successors)):
            if is_root:
                raise _unsupported_root(module, function, "it does not return")
            for marker in markers[function]:
                llvm.InstructionEraseFromParent(marker.call)
        elif entry := _entry_marker(function, markers[function]):
            _lower_function(module, function, entry, markers[function], is_root)
            name, message = ("Entrypoint", "lowered as a root") if is_root else ("RegularFunction", "lowered")
            remarks.append(remark_at(_PASS, name, function, function, message))
        else:
            remarks.append(remark_at(_PASS, "Skip", function, function, "not lowered: its entry has no counter"))
    return remarks


def _unsupported_root(module: Module, function: Value, reason: str) -> HotfoldError:
    return HotfoldError(
        f"{module.name}: the function {name_of(function)} was indicated as context root but {reason}, "
        "which is not supported; choose another root."
    )


def _is_return(terminator: Value) -> bool:
    return llvm.GetInstructionOpcode(terminator) == Opcode.RET


def _markers_by_function(module: Module) -> dict[Value, list[_Marker]]:
    found = defaultdict(list)
    for intrinsic in (INCREMENT, INCREMENT_STEP, CALLSITE):
        for call in users(declared) if (declared := module.function(intrinsic)) else ():
            function = llvm.GetBasicBlockParent(llvm.GetInstructionParent(call))
            numbers = [llvm.IsAConstantInt(llvm.GetOperand(call, operand)) for operand in (_TOTAL, _INDEX)]
            total, index = map(llvm.ConstIntGetZExtValue, numbers) if all(numbers) else (0, 0)
            if index >= total:
                raise HotfoldError(
                    f"{module.name}: in function {name_of(function)}, the index of a {intrinsic} call is not a "
                    "constant below its total; run ctx-instr-gen on uninstrumented IR."
                )
            found[function].append(_Marker(call, intrinsic, total, index))
    return found


def _entry_marker(function: Value, markers: list[_Marker]) -> _Marker | None:
    increments = {marker.call: marker for marker in markers if marker.intrinsic != CALLSITE}
    in_entry = instructions(llvm.GetEntryBasicBlock(function))
    return next((increments[instruction] for instruction in in_entry if instruction in increments), None)


def _lower_function(module: Module, function: Value, entry: _Marker, markers: list[_Marker], is_root: bool) -> None:
    returns = [end for end in map(llvm.GetBasicBlockTerminator, blocks(function)) if _is_return(end)]
    has_musttail = any(map(_ends_musttail_call, returns))
    if is_root and has_musttail:
        raise _unsupported_root(module, function, "it features musttail calls")
    counters = max(marker.total for marker in markers if marker.intrinsic != CALLSITE)
    sites = max((marker.total for marker in markers if marker.intrinsic == CALLSITE), default=0)
    ptr, i32, i64, builder = module.ptr, module.i32, module.i64, module.builder
    header = module.struct_type([i64, ptr, i32, i32])
    node_type = module.struct_type([header, llvm.ArrayType2(i64, counters), llvm.ArrayType2(ptr, sites)])
    record = _add_record(module, may_be_root=not has_musttail)

    position_at(module, entry.call)
    sizes = [module.int64(guid_of(module, function)), module.int32(counters), module.int32(sites)]
    if is_root:
        node = _call_runtime(module, "start_context", [record, *sizes])
    else:
        node = _call_runtime(module, "get_context", [record, function, *sizes])
    address = llvm.BuildCast(builder, Opcode.PTRTOINT, node, i64, b"")
    if sites:
        is_scratch = llvm.BuildBinOp(builder, Opcode.AND, address, module.int64(1), b"")
        expected_callee, callsite = (_slot(module, name, is_scratch) for name in ("expected_callee", "callsite"))
    untagged = llvm.BuildBinOp(builder, Opcode.AND, address, module.int64(-2), b"")
    real_node = llvm.BuildCast(builder, Opcode.INTTOPTR, untagged, ptr, b"")

    for marker in markers:
        position_at(module, marker.call)
        if marker.intrinsic == CALLSITE:
            llvm.SetVolatile(
                llvm.BuildStore(builder, llvm.GetOperand(marker.call, _STEP_OR_CALLEE), expected_callee), True
            )
            children = build_field(module, node_type, node, _CHILDREN_FIELD, marker.index)
            llvm.SetVolatile(llvm.BuildStore(builder, children, callsite), True)
        elif marker != entry:  # The runtime counts the entry.
            step = (
                llvm.GetOperand(marker.call, _STEP_OR_CALLEE) if marker.intrinsic == INCREMENT_STEP else module.int64(1)
            )
            build_increment(module, build_field(module, node_type, real_node, _COUNTERS_FIELD, marker.index), step)
        llvm.InstructionEraseFromParent(marker.call)
    for end in () if has_musttail else returns:
        position_at(module, end)
        build_call(module, module.declare(f"{_RUNTIME}release_context", module.void, [ptr]), [record])


def _ends_musttail_call(end: Value) -> bool:
    before = llvm.GetPreviousInstruction(end)
    if before and llvm.GetInstructionOpcode(before) == Opcode.BITCAST:
        before = llvm.GetPreviousInstruction(before)
    return is_musttail(before)


def _add_record(module: Module, may_be_root: bool) -> Value:
    """The runtime's memory for one function: the next record, its address, its root, its flat node and a lock."""
    null = llvm.ConstNull(module.ptr)
    root = null if may_be_root else llvm.ConstIntToPtr(module.int64(1), module.ptr)
    return add_global(module, "", module.struct([null, null, root, null, llvm.ConstNull(module.i8)]), Linkage.INTERNAL)


def _call_runtime(module: Module, name: str, arguments: list[Value]) -> Value:
    parameters = [llvm.TypeOf(argument) for argument in arguments]
    return build_call(module, module.declare(_RUNTIME + name, module.ptr, parameters), arguments)


def _slot(module: Module, name: str, index: Value) -> Value:
    array = llvm.GetNamedGlobal(module.handle, (_RUNTIME + name).encode())
    if not array:
        array = llvm.AddGlobal(module.handle, module.ptr, (_RUNTIME + name).encode())
        llvm.SetThreadLocalMode(array, _GENERAL_DYNAMIC)
        llvm.SetVisibility(array, Visibility.HIDDEN)
    return build_element(module, module.ptr, build_thread_local(module, array), index)
