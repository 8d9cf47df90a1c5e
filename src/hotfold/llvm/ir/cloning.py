"""Copying a function in its module. The C API cannot, so a copy starts as a call that the inliner replaces."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from hotfold.llvm.ir.attributes import FUNCTION, add_attribute, has_attribute, remove_attribute
from hotfold.llvm.ir.capi import (
    Bool,
    CApi,
    Handle,
    Int,
    Metadata,
    Pointer,
    Size,
    Text,
    Type,
    Unsigned,
    Value,
    empty_array,
    to_bytes,
)
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.edit import NO_LOCATION, build_call, position_at_end
from hotfold.llvm.ir.enums import Linkage
from hotfold.llvm.ir.metadata import node_items
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.pipeline import run_llvm_passes
from hotfold.llvm.ir.values import name_of, parameters, source_line

_FILE, _TYPE, _UNIT = 0, 4, 5  # Operands of a DISubprogram.
_ARTIFICIAL = 1 << 6


class _Cloning(CApi):
    GetAttributeCountAtIndex: Callable[[Value, Unsigned], Unsigned]
    GetAttributesAtIndex: Callable[[Value, Unsigned, Pointer], None]
    AddAttributeAtIndex: Callable[[Value, Unsigned, Handle], None]
    AddCallSiteAttribute: Callable[[Value, Unsigned, Handle], None]
    SetFunctionCallConv: Callable[[Value, Unsigned], None]
    SetInstructionCallConv: Callable[[Value, Unsigned], None]
    IsFunctionVarArg: Callable[[Type], Bool]
    GetSection: Callable[[Value], Handle]
    BuildRet: Callable[[Handle, Value], Value]
    CreateDIBuilder: Callable[[Handle], Handle]
    DisposeDIBuilder: Callable[[Handle], None]
    DIBuilderFinalizeSubprogram: Callable[[Handle, Metadata], None]
    DIBuilderCreateFunction: Callable[
        [Handle, Metadata, Text, Size, Text, Size, Metadata, Unsigned, Metadata, Bool, Bool, Unsigned, Int, Bool],
        Metadata,
    ]
    DIBuilderCreateDebugLocation: Callable[[Handle, Unsigned, Unsigned, Metadata, Metadata], Metadata]
    ReplaceMDNodeOperandWith: Callable[[Value, Unsigned, Metadata], None]
    SetSubprogram: Callable[[Value, Metadata], None]


_api = _Cloning()


def can_be_called_for(function: Value) -> bool:
    """Whether a function of the same type, in the usual section, can stand in for it by calling it."""
    return not _api.IsFunctionVarArg(llvm.GlobalGetValueType(function)) and not _api.GetSection(function)


def declare_copy(module: Module, function: Value, name: str) -> Value:
    """With the same attributes, and no body yet."""
    copy = llvm.AddFunction(module.handle, to_bytes(name), llvm.GlobalGetValueType(function))
    _api.SetFunctionCallConv(copy, llvm.GetFunctionCallConv(function))
    llvm.SetAlignment(copy, llvm.GetAlignment(function))
    for place in (FUNCTION, *range(llvm.CountParams(function) + 1)):
        for attribute in _attributes(function, place):
            _api.AddAttributeAtIndex(copy, place, attribute)
    return copy


@contextmanager
def inlining_nothing_else(owners: Sequence[Value]) -> Iterator[None]:
    """For `fill_copies`. `owners` are the module's functions and calls."""
    forced = [owner for owner in owners if has_attribute(owner, "alwaysinline")]
    for owner in forced:
        remove_attribute(owner, "alwaysinline")
    yield
    for owner in forced:
        add_attribute(owner, "alwaysinline")


def fill_copies(module: Module, originals: dict[Value, Value]) -> None:
    """Give each copy the body that its original has now. One that LLVM cannot inline goes on calling it."""
    for copy, function in originals.items():
        llvm.SetLinkage(copy, Linkage.INTERNAL)
        position_at_end(
            module, llvm.AppendBasicBlockInContext(module.context, copy, b""), _describe(module, function, copy)
        )
        call = build_call(module, function, parameters(copy))
        _api.SetInstructionCallConv(call, llvm.GetFunctionCallConv(function))
        for place in range(llvm.CountParams(function) + 1):
            for attribute in _attributes(function, place):
                _api.AddCallSiteAttribute(call, place, attribute)
        add_attribute(call, "alwaysinline")
        _api.BuildRet(module.builder, Value(0) if llvm.TypeOf(call) == module.void else call)
    run_llvm_passes(module, "always-inline")


def _attributes(function: Value, place: int) -> list[Handle]:
    array = empty_array(_api.GetAttributeCountAtIndex(function, place))
    _api.GetAttributesAtIndex(function, place, array)
    return list(map(Handle, array))


def _describe(module: Module, function: Value, copy: Value) -> Metadata:
    """A debugger sees the original, inlined into the copy. Returns the place of that call."""
    if not (original := llvm.GetSubprogram(function)):
        return NO_LOCATION
    operands = node_items(module, original)
    file, type_, unit = (llvm.ValueAsMetadata(operands[index]) for index in (_FILE, _TYPE, _UNIT))
    builder, name, line = _api.CreateDIBuilder(module.handle), to_bytes(name_of(copy)), source_line(function)[1]
    made = _api.DIBuilderCreateFunction(
        builder, file, name, len(name), b"", 0, file, line, type_, True, True, line, _ARTIFICIAL, True
    )
    _api.DIBuilderFinalizeSubprogram(builder, made)
    _api.DisposeDIBuilder(builder)
    _api.ReplaceMDNodeOperandWith(llvm.MetadataAsValue(module.context, made), _UNIT, unit)
    _api.SetSubprogram(copy, made)
    return _api.DIBuilderCreateDebugLocation(module.context, line, 0, made, NO_LOCATION)
