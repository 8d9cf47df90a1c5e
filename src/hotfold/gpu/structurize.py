"""Having llc structurize a module, while keeping it from a step that can change what a kernel computes."""

from collections.abc import Callable

from hotfold.gpu import frontend
from hotfold.gpu.options import CompileOptions
from hotfold.llvm.ir import edit, values
from hotfold.llvm.ir.capi import CApi, Handle, Text, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.module import Module

_STRUCTURIZER = "structurizecfg"
_PIN = "hotfold.pin"


class _Pinning(CApi):
    BuildFreeze: Callable[[Handle, Value, Text], Value]


_api = _Pinning()


def structurize(module: Module, options: CompileOptions, *, start: str = "") -> Module:
    """A new module: this one after llc's passes from the one named `start`, ready to be annotated."""
    with frontend.run_llc(module, options, start=start, stop=_STRUCTURIZER) as unstructured:
        _pin_phi_inputs(unstructured)
        structured = frontend.run_llc(unstructured, options, start=_STRUCTURIZER, stop=frontend.STRUCTURED)
    _unpin(structured)
    return structured


def _pin_phi_inputs(module: Module) -> None:
    """LLVM 22's structurizer hoists cheap inputs of a phi out of an `else`, and can then rewire the phi wrongly.

    It leaves an input alone that has an operand from the same block, so put a `freeze` of the input in its place.
    """
    for function in module.definitions():
        for phi in [phi for block in values.blocks(function) for phi in values.phis(block)]:
            for index, (value, block) in enumerate(values.incoming(phi)):
                terminator = llvm.GetBasicBlockTerminator(block)
                is_local = llvm.IsAInstruction(value) and llvm.GetInstructionParent(value) == block
                if is_local and llvm.GetNumSuccessors(terminator) == 1:
                    edit.position_before(module, terminator)
                    llvm.SetOperand(phi, index, _api.BuildFreeze(module.builder, value, _PIN.encode()))


def _unpin(module: Module) -> None:
    for function in module.definitions():
        for instruction in [each for block in values.blocks(function) for each in values.instructions(block)]:
            if values.name_of(instruction).startswith(_PIN) and not llvm.IsAPHINode(instruction):
                llvm.ReplaceAllUsesWith(instruction, llvm.GetOperand(instruction, 0))
                llvm.InstructionEraseFromParent(instruction)
