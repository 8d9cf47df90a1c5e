"""Finding the kernel that a user names."""

import re

from hotfold.gpu import frontend, hip
from hotfold.gpu.names import is_called, plain_name
from hotfold.gpu.options import CompileOptions, is_hip_or_cuda
from hotfold.gpu.target import is_kernel
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.values import name_of
from hotfold.support.demangle import demangle
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

_INSTANCE = re.compile(r"[\w:]+\s*<[-\w:<>,* ]*>")
TEMPLATE_ADVICE = "a template needs its arguments, as in --kernel 'sum<float, 256>'"


def load_kernel(path: StrPath, name: str, options: CompileOptions) -> tuple[Module, Value]:
    """A module with debug information that holds only the kernel and what it calls, and the kernel."""
    module = frontend.load(path, options, debug_info=True)
    found = [each for each in _kernels(module) if name_of(each) == name]
    found = found or [each for each in _kernels(module) if is_called(name_of(each), name)]
    if not found and is_hip_or_cuda(path) and _INSTANCE.fullmatch(name):
        module.close()
        module = Module(hip.compile_hip(path, options, debug_info=True, instantiate=name), str(path))
        chosen = llvm.GetInitializer(llvm.GetNamedGlobal(module.handle, hip.CHOSEN.encode()))
        found = [each for each in _kernels(module) if each == chosen]
    if len(found) != 1:
        with module:
            raise HotfoldError(_not_found(module, name, found))
    while unused := [each for each in module.definitions() if each != found[0] and not llvm.GetFirstUse(each)]:
        for function in unused:
            llvm.DeleteFunction(function)
    return module, found[0]


def _kernels(module: Module) -> list[Value]:
    return [function for function in module.definitions() if is_kernel(function)]


def _not_found(module: Module, name: str, found: list[Value]) -> str:
    symbols = [name_of(each) for each in found or _kernels(module)]
    names = [plain_name(symbol) for symbol in symbols]
    if len(set(names)) < len(names):  # Overloads.
        names = [demangle(symbol).removeprefix("void ") for symbol in symbols]
    choice = f"choose from {', '.join(names)}" if names else "it has none at all"
    if found:
        return f"{module.name} has {len(found)} kernels called {name}; {choice}."
    advice = f" ({TEMPLATE_ADVICE})" if is_hip_or_cuda(module.name) else ""
    return f"{module.name} has no kernel called {name}; {choice}{advice}."
