"""`assign-guid`: give each function a number that identifies it in profiles, and that survives renaming."""

from hotfold.calltree.name_hash import hash64
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.metadata import attach, attached_numbers, node
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.remarks import Remark
from hotfold.llvm.ir.values import has_local_linkage, name_of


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
