"""`assign-guid`: give each function a number that identifies it in profiles, and that survives renaming."""

import hashlib

from hotfold.ir.capi import Value, to_bytes
from hotfold.ir.metadata import attach, attached_numbers, node
from hotfold.ir.module import Module
from hotfold.ir.remarks import Remark
from hotfold.ir.values import has_local_linkage, name_of


def hash64(text: str) -> int:
    """LLVM's hash for names in profiles."""
    return int.from_bytes(hashlib.md5(to_bytes(text), usedforsecurity=False).digest()[:8], "little")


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
