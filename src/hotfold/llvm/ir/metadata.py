"""Making, attaching and reading metadata nodes."""

import ctypes
from collections.abc import Callable
from typing import cast

from hotfold.llvm.ir.capi import (
    CApi,
    Handle,
    Metadata,
    Pointer,
    Size,
    Text,
    Unsigned,
    Value,
    empty_array,
    handle_array,
    sized_text,
    to_bytes,
)
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.module import Module


class _Nodes(CApi):
    MDStringInContext2: Callable[[Handle, Text, Size], Metadata]
    MDNodeInContext2: Callable[[Handle, Pointer, Size], Metadata]
    GetNamedMetadataNumOperands: Callable[[Handle, Text], Unsigned]
    GetNamedMetadataOperands: Callable[[Handle, Text, Pointer], None]
    GetMDString: Callable[[Value, Pointer], Handle]
    GlobalSetMetadata: Callable[[Value, Unsigned, Metadata], None]
    GlobalCopyAllMetadata: Callable[[Value, Pointer], Handle]
    ValueMetadataEntriesGetMetadata: Callable[[Handle, Unsigned], Metadata]


_api = _Nodes()


def node(module: Module, *items: str | Value) -> Metadata:
    """A tuple of strings, constants and `nested` nodes."""
    encoded = [_string(module, item) if isinstance(item, str) else llvm.ValueAsMetadata(item) for item in items]
    return _api.MDNodeInContext2(module.context, handle_array(encoded), len(items))


def nested(module: Module, *items: str | Value) -> Value:
    """A node to put into another. It must not be a lone constant, which LLVM would unwrap."""
    return llvm.MetadataAsValue(module.context, node(module, *items))


def _string(module: Module, text: str) -> Metadata:
    data = to_bytes(text)
    return _api.MDStringInContext2(module.context, data, len(data))


def attach(module: Module, owner: Value, kind: str, attached: Metadata) -> None:
    """Attach a node to a function or an instruction."""
    if llvm.IsAFunction(owner):
        _api.GlobalSetMetadata(owner, module.metadata_kind(kind), attached)
    else:
        llvm.SetMetadata(owner, module.metadata_kind(kind), llvm.MetadataAsValue(module.context, attached))


def items_of(wrapped_node: Value) -> list[Value]:
    """Constants come back as themselves, missing items as the null handle."""
    array = empty_array(llvm.GetMDNodeNumOperands(wrapped_node))
    llvm.GetMDNodeOperands(wrapped_node, array)
    return cast(list[Value], array[:])


def node_items(module: Module, node: Metadata) -> list[Value]:
    return items_of(llvm.MetadataAsValue(module.context, node))


def attached_items(module: Module, owner: Value, kind: str) -> list[Value]:
    """The items of the node of that kind on a global or an instruction; none if there is no such node."""
    wanted = module.metadata_kind(kind)
    if llvm.IsAInstruction(owner):
        return items_of(found) if (found := llvm.GetMetadata(owner, wanted)) else []
    count = ctypes.c_size_t()
    entries = _api.GlobalCopyAllMetadata(owner, ctypes.byref(count))
    items = []
    for index in range(count.value):
        if llvm.ValueMetadataEntriesGetKind(entries, index) == wanted:
            items = node_items(module, _api.ValueMetadataEntriesGetMetadata(entries, index))
    llvm.DisposeValueMetadataEntries(entries)
    return items


def named_nodes(module: Module, name: str) -> list[list[Value]]:
    """The items of each node under a name such as `llvm.module.flags`."""
    array = empty_array(_api.GetNamedMetadataNumOperands(module.handle, name.encode()))
    _api.GetNamedMetadataOperands(module.handle, name.encode(), array)
    return [items_of(Value(each)) for each in array]


def attached_numbers(module: Module, owner: Value, kind: str) -> list[int]:
    return [
        llvm.ConstIntGetZExtValue(item) for item in attached_items(module, owner, kind) if llvm.IsAConstantInt(item)
    ]


def string_item(item: Value) -> str:
    """The text of a string item; empty for any other."""
    return sized_text(_api.GetMDString, item) if item else ""
