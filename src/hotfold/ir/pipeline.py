"""Running LLVM's own general-purpose passes."""

from collections.abc import Callable

from hotfold.errors import HotfoldError
from hotfold.ir.capi import CApi, Handle, Text
from hotfold.ir.module import Module


class _Pipelines(CApi):
    CreatePassBuilderOptions: Callable[[], Handle]
    DisposePassBuilderOptions: Callable[[Handle], None]
    RunPasses: Callable[[Handle, Text, Handle, Handle], Handle]
    GetErrorMessage: Callable[[Handle], Text]


_api = _Pipelines()


def run_llvm_passes(module: Module, pipeline: str) -> None:
    """`pipeline` is written as for `opt -passes`. The passes know nothing of the target."""
    options = _api.CreatePassBuilderOptions()
    error = _api.RunPasses(module.handle, pipeline.encode(), Handle(0), options)
    _api.DisposePassBuilderOptions(options)
    if error or module.errors:
        cause = _api.GetErrorMessage(error).decode(errors="replace") if error else module.errors[0]
        raise HotfoldError(f"LLVM could not run {pipeline} on {module.name}: {cause}.")
