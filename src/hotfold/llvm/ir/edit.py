"""Edits that the C API has no single call for."""

import ctypes
from collections.abc import Callable, Sequence

from hotfold.llvm.ir.capi import (
    Block,
    Bool,
    CApi,
    Handle,
    Metadata,
    Pointer,
    Type,
    Unsigned,
    Value,
    handle_array,
    to_bytes,
)
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Linkage, Opcode
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.values import incoming, name_of, phis, set_name, successors

NO_LOCATION = Metadata(0)


class _Edits(CApi):
    CanValueUseFastMathFlags: Callable[[Value], Bool]
    GetFastMathFlags: Callable[[Value], Unsigned]
    SetFastMathFlags: Callable[[Value, Unsigned], None]
    InstructionGetAllMetadataOtherThanDebugLoc: Callable[[Value, Pointer], Handle]


_api = _Edits()


def position_before(module: Module, instruction: Value, location: Metadata = NO_LOCATION) -> None:
    """Build before `instruction`, after its debug records. New instructions get `location`."""
    llvm.PositionBuilderBefore(module.builder, instruction)
    llvm.SetCurrentDebugLocation2(module.builder, location)


def position_at(module: Module, instruction: Value) -> None:
    """Build before `instruction`, and at its source location."""
    position_before(module, instruction, llvm.InstructionGetDebugLoc(instruction))


def position_at_end(module: Module, block: Block, location: Metadata = NO_LOCATION) -> None:
    llvm.PositionBuilderAtEnd(module.builder, block)
    llvm.SetCurrentDebugLocation2(module.builder, location)


def build_call(module: Module, function: Value, arguments: Sequence[Value], name: str = "") -> Value:
    signature = llvm.GlobalGetValueType(function)
    return llvm.BuildCall2(module.builder, signature, function, handle_array(arguments), len(arguments), to_bytes(name))


def build_element(module: Module, element: Type, array: Value, index: Value) -> Value:
    """The address of `array[index]`."""
    return llvm.BuildGEP2(module.builder, element, array, handle_array([index]), 1, b"")


def build_field(module: Module, struct: Type, address: Value, *path: int) -> Value:
    """The address of a field, or of a field's field."""
    indices = [module.int32(index) for index in (0, *path)]
    return llvm.BuildGEP2(module.builder, struct, address, handle_array(indices), len(indices), b"")


def build_increment(module: Module, address: Value, step: Value) -> tuple[Value, Value]:
    """Add to a 64-bit counter, not atomically. Returns the load and the store."""
    old = llvm.BuildLoad2(module.builder, module.i64, address, b"")
    return old, llvm.BuildStore(module.builder, llvm.BuildBinOp(module.builder, Opcode.ADD, old, step, b""), address)


def build_thread_local(module: Module, variable: Value) -> Value:
    """The address of this thread's copy of `variable`."""
    return build_call(module, module.declare("llvm.threadlocal.address.p0", module.ptr, [module.ptr]), [variable])


def add_global(module: Module, name: str, contents: Value, linkage: Linkage) -> Value:
    variable = llvm.AddGlobal(module.handle, llvm.TypeOf(contents), to_bytes(name))
    llvm.SetInitializer(variable, contents)
    llvm.SetLinkage(variable, linkage)
    return variable


def insert_phi(
    module: Module, before: Value, type_: Type, inputs: Sequence[tuple[Value, Block]], name: str = ""
) -> Value:
    """A new phi, with no location, before a phi or the first other instruction of a block."""
    llvm.PositionBuilderBeforeInstrAndDbgRecords(module.builder, before)
    llvm.SetCurrentDebugLocation2(module.builder, NO_LOCATION)
    phi = llvm.BuildPhi(module.builder, type_, to_bytes(name))
    add_incoming(phi, inputs)
    return phi


def add_incoming(phi: Value, inputs: Sequence[tuple[Value, Block]]) -> None:
    input_values = handle_array([value for value, _ in inputs])
    llvm.AddIncoming(phi, input_values, handle_array([block for _, block in inputs]), len(inputs))


def rebuild_phi(module: Module, phi: Value, inputs: Sequence[tuple[Value, Block]]) -> Value:
    """Replace a phi by one with other inputs, since its incoming blocks cannot be changed. The old handle dies."""
    new = insert_phi(module, phi, llvm.TypeOf(phi), inputs)
    llvm.InstructionSetDebugLoc(new, llvm.InstructionGetDebugLoc(phi))
    if _api.CanValueUseFastMathFlags(phi):
        _api.SetFastMathFlags(new, _api.GetFastMathFlags(phi))
    count = ctypes.c_size_t()
    entries = _api.InstructionGetAllMetadataOtherThanDebugLoc(phi, ctypes.byref(count))
    for index in range(count.value):
        kind = llvm.ValueMetadataEntriesGetKind(entries, index)
        llvm.SetMetadata(new, kind, llvm.GetMetadata(phi, kind))
    llvm.DisposeValueMetadataEntries(entries)
    name = name_of(phi)
    llvm.ReplaceAllUsesWith(phi, new)
    llvm.InstructionEraseFromParent(phi)
    set_name(new, name)
    return new


def new_block_after(module: Module, previous: Block, name: str) -> Block:
    block = llvm.AppendBasicBlockInContext(module.context, llvm.GetBasicBlockParent(previous), to_bytes(name))
    llvm.MoveBasicBlockAfter(block, previous)
    return block


def split_edge(module: Module, source: Block, target: Block, name: str) -> Block:
    """Route every edge from `source` to `target` through one new block, laid out after `source`.

    The phis of `target` may be rebuilt, so their handles die.
    """
    terminator = llvm.GetBasicBlockTerminator(source)
    middle = new_block_after(module, source, name)
    edges = [index for index, successor in enumerate(successors(source)) if successor == target]
    if len(edges) == 1 and source != target:
        _rename_in_phis(module, source, middle, target)
    else:
        for phi in phis(target):
            inputs = incoming(phi)
            first = [block for _, block in inputs].index(source)
            others = [(value, block) for value, block in inputs if block != source]
            rebuild_phi(module, phi, [*others[:first], (inputs[first][0], middle), *others[first:]])
    position_at_end(module, middle, llvm.InstructionGetDebugLoc(terminator))
    llvm.BuildBr(module.builder, target)
    for index in edges:
        llvm.SetSuccessor(terminator, index, middle)
    return middle


def _rename_in_phis(module: Module, old: Block, empty: Block, target: Block) -> None:
    """Make the phis of `target` name `empty` instead of `old`, at a cost that does not grow with their inputs.

    Replacing a block also renames it in the phis that its last instruction leads to. Replacing it back touches no
    phi, since `empty` leads nowhere.
    """
    position_at_end(module, old)
    pointer = llvm.BuildBr(module.builder, target)
    llvm.ReplaceAllUsesWith(llvm.BasicBlockAsValue(old), llvm.BasicBlockAsValue(empty))
    llvm.InstructionEraseFromParent(pointer)
    llvm.ReplaceAllUsesWith(llvm.BasicBlockAsValue(empty), llvm.BasicBlockAsValue(old))
