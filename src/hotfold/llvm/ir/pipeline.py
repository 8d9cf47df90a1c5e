"""Running LLVM's own general-purpose passes."""

import ctypes
from collections.abc import Callable
from functools import cache

from hotfold.llvm.ir.capi import Bool, CApi, Handle, Int, Pointer, Text, to_bytes
from hotfold.llvm.ir.module import Module
from hotfold.support.errors import HotfoldError

_DEFAULT_OPTIMIZATION, _DEFAULT_MODEL = 2, 0


class _Pipelines(CApi):
    CreatePassBuilderOptions: Callable[[], Handle]
    DisposePassBuilderOptions: Callable[[Handle], None]
    RunPasses: Callable[[Handle, Text, Handle, Handle], Handle]
    GetErrorMessage: Callable[[Handle], Text]
    InitializeX86TargetInfo: Callable[[], None]
    InitializeX86Target: Callable[[], None]
    InitializeX86TargetMC: Callable[[], None]
    GetTargetFromTriple: Callable[[Text, Pointer, Pointer], Bool]
    CreateTargetMachine: Callable[[Handle, Text, Text, Text, Int, Int, Int], Handle]


_api = _Pipelines()


def run_llvm_passes(module: Module, pipeline: str, machine: Handle | None = None) -> None:
    """`pipeline` is written as for `opt -passes`. Without a target `machine`, the passes know only x86-64."""
    options = _api.CreatePassBuilderOptions()
    error = _api.RunPasses(module.handle, pipeline.encode(), machine or _target_machine(module.triple), options)
    _api.DisposePassBuilderOptions(options)
    if error or module.errors:
        cause = _api.GetErrorMessage(error).decode(errors="replace") if error else module.errors[0]
        raise HotfoldError(f"LLVM could not run {pipeline} on {module.name}: {cause}.")


@cache
def _target_machine(triple: str) -> Handle:
    """Without one, simplifycfg leaves cheap tests as branches, and once they have weights nothing merges them."""
    if not triple.startswith("x86_64-"):
        return Handle(0)
    _api.InitializeX86TargetInfo()
    _api.InitializeX86Target()
    _api.InitializeX86TargetMC()
    name, target = to_bytes(triple), ctypes.c_size_t()
    _api.GetTargetFromTriple(name, ctypes.byref(target), None)
    return _api.CreateTargetMachine(
        Handle(target.value), name, b"", b"", _DEFAULT_OPTIMIZATION, _DEFAULT_MODEL, _DEFAULT_MODEL
    )
