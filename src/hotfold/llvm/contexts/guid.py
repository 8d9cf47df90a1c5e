"""`assign-guid`: give each function a number that identifies it in profiles, and that survives renaming."""

from collections.abc import Callable

from hotfold.calltree.name_hash import hash64
from hotfold.llvm.ir.capi import CApi, Handle, Pointer, Value, sized_text
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Linkage
from hotfold.llvm.ir.metadata import attach, attached_numbers, node
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.remarks import Remark
from hotfold.llvm.ir.values import has_local_linkage, name_of


class _Places(CApi):
    GetDebugLocDirectory: Callable[[Value, Pointer], Handle]


_api = _Places()


def folder_of(function: Value) -> str:
    """The one that the path of its source file is relative to."""
    return sized_text(_api.GetDebugLocDirectory, function)


def has_copies(function: Value) -> bool:
    """Whether other files may define the very same function, as with a template."""
    return llvm.GetLinkage(function) in (Linkage.LINKONCE_ODR, Linkage.WEAK_ODR, Linkage.AVAILABLE_EXTERNALLY)


def symbol_of(function: Value) -> str:
    return name_of(function).removeprefix("\1")  # That byte asks the back end not to mangle the name.


def guid_of(module: Module, function: Value) -> int:
    """The number that the function carries, or else the one that its name gives."""
    if numbers := attached_numbers(module, function, "guid"):
        return numbers[0]
    prefix = f"{module.source_filename or '<unknown>'};" if has_local_linkage(function) else ""
    return hash64(prefix + symbol_of(function))


def assign_guids(module: Module) -> list[Remark]:
    for function in module.definitions():
        attach(module, function, "guid", node(module, module.int64(guid_of(module, function))))
    return []
