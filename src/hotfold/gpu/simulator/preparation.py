"""The simulator's copy of a kernel. It follows llc's pipeline, except where that would hide an error."""

from collections.abc import Callable

from hotfold.gpu import frontend, masks
from hotfold.gpu.annotate import annotate_control_flow
from hotfold.gpu.explain import to_source_branches
from hotfold.gpu.frontend import CompileOptions
from hotfold.gpu.structurize import structurize
from hotfold.gpu.target import AddressSpace
from hotfold.llvm.ir.capi import CApi, Handle, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.module import Module

# llc would move private arrays into registers, after which their bounds could not be checked.
_KEEP_PRIVATE_ARRAYS = ("-disable-promote-alloca-to-vector", "-disable-promote-alloca-to-lds")


class _Preparation(CApi):
    GetFirstGlobal: Callable[[Handle], Value]
    GetNextGlobal: Callable[[Value], Value]


_api = _Preparation()


def isolate_kernel(module: Module, kernel: Value, options: CompileOptions) -> Module:
    """The kernel and what it calls, while its branches are still those of the source. Takes ownership of `module`."""
    while unused := [each for each in module.definitions() if each != kernel and not llvm.GetFirstUse(each)]:
        for function in unused:
            llvm.DeleteFunction(function)
    _keep_local_variables_apart(module)
    return to_source_branches(module, options, _KEEP_PRIVATE_ARRAYS)


def _keep_local_variables_apart(module: Module) -> None:
    """llc packs them into one struct, which would hide their bounds, but skips those that have an initializer."""
    variable = _api.GetFirstGlobal(module.handle)
    while variable:
        is_local = llvm.GetPointerAddressSpace(llvm.TypeOf(variable)) == AddressSpace.LOCAL
        if is_local and not llvm.IsDeclaration(variable):
            llvm.SetInitializer(variable, llvm.ConstNull(llvm.GlobalGetValueType(variable)))
        variable = _api.GetNextGlobal(variable)


def annotated_copy(module: Module, options: CompileOptions) -> Module:
    """A copy of the result of `isolate_kernel`, structurized and annotated unless the user's file was."""
    if masks.annotated_functions(module):
        return Module(module.bitcode(), module.name)
    structured = structurize(module, options, start=frontend.SOURCE_BRANCHES)
    annotate_control_flow(structured)
    return structured
