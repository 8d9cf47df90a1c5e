"""The simulator's copy of a kernel. It follows llc's pipeline, except where that would hide an error."""

from hotfold.gpu import frontend, masks
from hotfold.gpu.annotate import annotate_control_flow
from hotfold.gpu.explain import to_source_branches
from hotfold.gpu.options import CompileOptions
from hotfold.gpu.structurize import structurize
from hotfold.gpu.target import AddressSpace
from hotfold.llvm.ir import attributes
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.module import Module

# llc would move private arrays into registers, after which their bounds could not be checked.
_KEEP_PRIVATE_ARRAYS = ("-disable-promote-alloca-to-vector", "-disable-promote-alloca-to-lds")


def prepare_kernel(module: Module, kernel: Value, options: CompileOptions) -> Module:
    """The module while its branches are still those of the source. Takes ownership of it."""
    for number in range(llvm.CountParams(kernel)):  # Or llc would add parameters, to preload hidden arguments too.
        attributes.remove_attribute(kernel, "inreg", attributes.parameter(number))
    # llc packs local variables into one struct, which would hide their bounds, but skips those with an initializer.
    for variable in module.variables():
        if llvm.GetPointerAddressSpace(llvm.TypeOf(variable)) == AddressSpace.LOCAL and not llvm.IsDeclaration(
            variable
        ):
            llvm.SetInitializer(variable, llvm.ConstNull(llvm.GlobalGetValueType(variable)))
    return to_source_branches(module, options, _KEEP_PRIVATE_ARRAYS)


def annotated_copy(module: Module, options: CompileOptions) -> Module:
    """A copy of the result of `prepare_kernel`, structurized and annotated unless the user's file was."""
    if masks.annotated_functions(module):
        return Module(module.bitcode(), module.name)
    structured = structurize(module, options, start=frontend.SOURCE_BRANCHES)
    annotate_control_flow(structured)
    return structured
