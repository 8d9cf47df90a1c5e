"""Instrumenting a module for `runtime.c`, before anything is inlined, so that the counts are those of the source.

    slot = thread.slot;                                      on entry
    edge = (slot->tag ^ thread.salt) == TAG ? slot : find_edge(slot, &function);
    edge->count++;  node = edge + edge->distance;
    node->counters[i]++;                                     on some edges of the control-flow graph
    thread.slot = &node->slots[k];  callee();                at each call
    thread.slot = slot;                                      on return, if code that does not count may be the caller

Each call names its own slot, so nothing needs repair after an exception or a long jump. Only a callback must restore
the slot, for the next callback. Restoring would keep a tail call from being a jump. So a tail call also stores its
callee's address; a callee that finds its own there knows that its caller counts, skips restoring, and may jump in turn.
"""

from collections.abc import Callable

from hotfold.calltree.descriptions import Description
from hotfold.calltree.name_hash import hash64
from hotfold.llvm.contexts.guid import folder_of, guid_of, has_copies, symbol_of
from hotfold.llvm.contexts.plan import CountingPlan
from hotfold.llvm.contexts.prepare import is_coroutine, prepare
from hotfold.llvm.contexts.runtime_abi import Runtime
from hotfold.llvm.contexts.runtime_archive import THREAD
from hotfold.llvm.contexts.slots import Slots, assign_slots
from hotfold.llvm.contexts.tail_calls import endless_tail_calls, tail_calls_before
from hotfold.llvm.ir.attributes import add_attribute, has_attribute, remove_attribute
from hotfold.llvm.ir.capi import CApi, Handle, Int, Type, Value, to_bytes
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.edit import insert_phi, new_block_after, position_at, position_at_end, position_before
from hotfold.llvm.ir.enums import Linkage, Opcode, TailKind
from hotfold.llvm.ir.metadata import attach, node
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.remarks import Remark, remark_at
from hotfold.llvm.ir.values import (
    NO_VALUE,
    call_arguments,
    direct_callee,
    has_local_linkage,
    instructions,
    is_musttail,
    name_of,
    source_line,
    users,
)

_HITS_PER_MISS = 100_000


class _Instrumenting(CApi):
    GetFirstGlobalIFunc: Callable[[Handle], Value]
    GetNextGlobalIFunc: Callable[[Value], Value]
    GetGlobalIFuncResolver: Callable[[Value], Value]
    IsFunctionVarArg: Callable[[Type], Int]
    SetTailCallKind: Callable[[Value, Int], None]


_api = _Instrumenting()


def instrument(module: Module, is_cxx: bool) -> list[Remark]:
    if llvm.GetNamedGlobal(module.handle, THREAD.encode()):
        return []
    candidates = prepare(module)
    run_by_loader = _run_by_loader(module)
    plans = [CountingPlan(module, f) for f in candidates if f not in run_by_loader and _keeps_own_body(f)]
    if plans:
        _instrument_all(module, plans, is_cxx)
    message = "not counted: an ifunc resolver runs it, before threads have storage"
    called_early = [function for function, is_resolver in run_by_loader.items() if not is_resolver]
    return [remark_at("contexts", "NotCounted", function, function, message) for function in called_early]


def _instrument_all(module: Module, plans: list[CountingPlan], is_cxx: bool) -> None:
    _forget_purity(module, plans)
    counted_calls = {call for plan in plans for call in plan.calls}
    only_counted_callers = {plan.function for plan in plans if _has_only_counted_callers(plan.function, counted_calls)}
    kept_tail_calls = endless_tail_calls({plan.function: _possible_jumps(plan) for plan in plans})
    slots = [assign_slots(plan) for plan in plans]
    descriptions = [_describe(module, plan, its_slots) for plan, its_slots in zip(plans, slots, strict=True)]
    runtime = Runtime(module, descriptions, is_cxx)
    for plan, its_slots, description in zip(plans, slots, descriptions, strict=True):
        _FunctionWriter(runtime, plan, description).write(its_slots, kept_tail_calls, only_counted_callers)


def _keeps_own_body(function: Value) -> bool:
    """False for an `available_externally` body, which is marked `noinline`: only its inlined calls would be counted."""
    if llvm.GetLinkage(function) != Linkage.AVAILABLE_EXTERNALLY or has_attribute(function, "alwaysinline"):
        return True
    add_attribute(function, "noinline")
    return False


def _run_by_loader(module: Module) -> dict[Value, bool]:
    """The ifunc resolvers (True) and the functions of this module that they call (False)."""
    found = {}
    ifunc = _api.GetFirstGlobalIFunc(module.handle)
    while ifunc:
        if resolver := llvm.IsAFunction(_api.GetGlobalIFuncResolver(ifunc)):
            found[resolver] = True
        ifunc = _api.GetNextGlobalIFunc(ifunc)
    pending = list(found)
    for function in pending:
        for call in CountingPlan(module, function).calls:
            if (callee := direct_callee(call)) and not llvm.IsDeclaration(callee) and callee not in found:
                found[callee] = False
                pending.append(callee)
    return found


def _forget_purity(module: Module, plans: list[CountingPlan]) -> None:
    """A `const` or `pure` function now counts, so its calls may no longer be merged or dropped."""
    functions = [function for function in module.functions() if not llvm.GetIntrinsicID(function)]
    for owner in (*functions, *(call for plan in plans for call in plan.calls)):
        if has_attribute(owner, "memory"):
            remove_attribute(owner, "memory")
            remove_attribute(owner, "speculatable")


def _has_only_counted_callers(function: Value, counted_calls: set[Value]) -> bool:
    if llvm.GetLinkage(function) == Linkage.AVAILABLE_EXTERNALLY:
        return True  # This body is only ever inlined. Its address may not exist, so it must not be taken.
    return has_local_linkage(function) and all(
        user in counted_calls and function not in call_arguments(user) for user in users(function)
    )


def _possible_jumps(plan: CountingPlan) -> list[Value]:
    calls = [] if is_coroutine(plan.function) else tail_calls_before(plan.exits)
    return list(filter(is_musttail, calls)) if has_attribute(plan.function, "optnone") else calls


def _describe(module: Module, plan: CountingPlan, slots: Slots) -> Description:
    guid = guid_of(module, plan.function)
    counter_count = 0 if is_coroutine(plan.function) else plan.counter_count - 1
    folder = folder_of(plan.function)
    # Programs that share a profile each have a `main`. Only the copies of an inline function are one function.
    home = () if has_copies(plan.function) else (folder, module.source_filename)
    identity = hash64(repr((guid, plan.checksum, counter_count, slots.callees, home)))
    shape = (counter_count, tuple(slots.callees), plan.checksum)
    place = (module.source_filename, *source_line(plan.function))
    return Description(identity, guid, symbol_of(plan.function), *shape, *place, folder=folder)


class _FunctionWriter:
    def __init__(self, runtime: Runtime, plan: CountingPlan, description: Description) -> None:
        self._runtime = runtime
        self._module = runtime.module
        self._plan = plan
        self._description = description
        self._slot = self._node = NO_VALUE

    def write(self, slots: Slots, kept_tail_calls: set[Value], only_counted_callers: set[Value]) -> None:
        module, runtime, plan = self._module, self._runtime, self._plan
        has_counters = self._description.counter_count > 0
        places = [plan.place_for(edge) for edge in plan.counted_edges] if has_counters else []
        jumps = [call for call in plan.calls if call in kept_tail_calls]
        restores = bool(slots.callees) and plan.function not in only_counted_callers and not is_coroutine(plan.function)
        self._enter()
        came_by_jump = runtime.take_tail_callee(plan.function) if restores and jumps else NO_VALUE
        if has_counters:
            self._count_branches(places)
        for site, index in slots.of_site.items():
            position_at(module, site)
            runtime.set_slot(runtime.slot_of(self._node, index))
        for call in jumps:
            if (callee := llvm.GetCalledValue(call)) not in only_counted_callers:
                position_at(module, call)
                runtime.set_tail_callee(callee)
        for end in plan.exits if restores else ():
            if llvm.GetInstructionOpcode(end) == Opcode.RET:
                self._restore_before(end, came_by_jump, kept_tail_calls)

    def _enter(self) -> None:
        """Put the look-up before the entry block, and leave the builder after it."""
        module, runtime, builder = self._module, self._runtime, self._module.builder
        body = llvm.GetEntryBasicBlock(self._plan.function)
        miss, entry = new_block_after(module, body, ""), new_block_after(module, body, "")
        llvm.MoveBasicBlockBefore(entry, body)
        llvm.MoveBasicBlockBefore(miss, body)
        position_at_end(module, entry)
        for instruction in instructions(body):  # An alloca is static only in the entry block.
            is_alloca = llvm.GetInstructionOpcode(instruction) == Opcode.ALLOCA
            if is_alloca and llvm.IsConstant(llvm.GetOperand(instruction, 0)):
                _move_to_builder(module, instruction)
        self._slot = runtime.get_slot()
        branch = llvm.BuildCondBr(builder, runtime.holds_tag(self._slot, self._description), body, miss)
        attach(module, branch, "prof", node(module, "branch_weights", module.int32(_HITS_PER_MISS), module.int32(1)))
        position_at_end(module, miss)
        found = runtime.find_edge(self._slot, self._description)
        llvm.BuildBr(builder, body)
        first = llvm.GetFirstInstruction(body)
        edge = insert_phi(module, first, module.ptr, [(self._slot, entry), (found, miss)])
        position_before(module, first)
        self._node = runtime.count_entry(edge, is_optimized=not has_attribute(self._plan.function, "optnone"))

    def _count_branches(self, places: list[Value]) -> None:
        module = self._module
        for index, place in enumerate([*places, *self._plan.selects]):
            position_at(module, place)
            step = module.int64(1)
            if index >= len(places):
                step = llvm.BuildCast(module.builder, Opcode.ZEXT, llvm.GetOperand(place, 0), module.i64, b"")
            self._runtime.add_to_counter(self._node, self._description, index, step)

    def _restore_before(self, end: Value, came_by_jump: Value, kept_tail_calls: set[Value]) -> None:
        call = llvm.GetPreviousInstruction(end)
        if is_musttail(call) and _api.IsFunctionVarArg(llvm.GetCalledFunctionType(call)):
            return  # A thunk: only a jump can pass on its variable arguments.
        if call in kept_tail_calls:
            self._keep_jump(call, end, came_by_jump)
        if is_musttail(call):
            _api.SetTailCallKind(call, TailKind.NONE)
        position_at(self._module, end)
        self._runtime.set_slot(self._slot)

    def _keep_jump(self, call: Value, end: Value, came_by_jump: Value) -> None:
        """Where the slot needs no restoring, branch to a copy of the call and its `ret`, which can be a jump."""
        module = self._module
        block = llvm.GetInstructionParent(call)
        jumping, restoring = new_block_after(module, block, ""), new_block_after(module, block, "")
        position_at_end(module, jumping)
        call_copy, end_copy = llvm.InstructionClone(call), llvm.InstructionClone(end)
        add_attribute(call_copy, "nomerge")  # Or the optimizer would join the two calls again.
        if llvm.GetNumOperands(end):
            llvm.SetOperand(end_copy, 0, call_copy)
        for copy in (call_copy, end_copy):
            llvm.InsertIntoBuilderWithName(module.builder, copy, b"")
        # The branch goes in first, to adopt the debug records that the two instructions leave behind.
        position_at_end(module, block, llvm.InstructionGetDebugLoc(call))
        llvm.BuildCondBr(module.builder, came_by_jump, jumping, restoring)
        position_at_end(module, restoring)
        _move_to_builder(module, call)
        _move_to_builder(module, end)


def _move_to_builder(module: Module, instruction: Value) -> None:
    name = to_bytes(name_of(instruction))
    llvm.InstructionRemoveFromParent(instruction)
    llvm.InsertIntoBuilderWithName(module.builder, instruction, name)
