"""Reading metadata nodes."""

import ctypes
from collections.abc import Callable

from hotfold.llvm.ir.capi import CApi, Handle, Metadata, Pointer, Unsigned, Value, empty_array, sized_text
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.module import Module


class _Metadata(CApi):
    GlobalCopyAllMetadata: Callable[[Value, Pointer], Handle]
    ValueMetadataEntriesGetKind: Callable[[Handle, Unsigned], Unsigned]
    ValueMetadataEntriesGetMetadata: Callable[[Handle, Unsigned], Metadata]
    DisposeValueMetadataEntries: Callable[[Handle], None]
    GetMDString: Callable[[Value, Pointer], Handle]


_api = _Metadata()


def node_operands(module: Module, node: Metadata) -> list[Value]:
    """Constants come back as themselves, missing operands as the null handle."""
    wrapped = llvm.MetadataAsValue(module.context, node)
    operands = empty_array(llvm.GetMDNodeNumOperands(wrapped))
    llvm.GetMDNodeOperands(wrapped, operands)
    return [Value(operand) for operand in operands]


def function_metadata(module: Module, function: Value, name: str) -> list[Value]:
    """The operands of the node that is attached to a function under that name; none if there is no such node."""
    count = ctypes.c_size_t()
    entries = _api.GlobalCopyAllMetadata(function, ctypes.byref(count))
    nodes = {
        _api.ValueMetadataEntriesGetKind(entries, index): _api.ValueMetadataEntriesGetMetadata(entries, index)
        for index in range(count.value)
    }
    _api.DisposeValueMetadataEntries(entries)
    node = nodes.get(module.metadata_kind(name))
    return [operand for operand in node_operands(module, node) if operand] if node else []


def metadata_text(operand: Value) -> str:
    """The text of a string operand; empty for any other."""
    return sized_text(_api.GetMDString, operand) if operand else ""
