"""Compiling OpenCL C, with libclc's built-in functions."""

import os

from hotfold.gpu.clang import first_error, run_clang
from hotfold.gpu.options import CompileOptions
from hotfold.llvm.ir.toolchain import llvm_version
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

_LIBCLC = "amdgcn-amd-amdhsa.bc"
_LIBCLC_FOLDERS = ("/usr/lib/clc", "/usr/lib64/clc", "/usr/share/clc")


def compile_opencl(path: StrPath, options: CompileOptions, *, debug_info: bool) -> bytes:
    flags = [
        *("-x", "cl", f"-cl-std={options.cl_std}", "-target", "amdgcn-amd-amdhsa", f"-mcpu={options.gpu_for(path)}"),
        *("-Xclang", "-mlink-builtin-bitcode", "-Xclang", _find_libclc()),
    ]
    result = run_clang(path, options, flags, debug_info=debug_info)
    if result.returncode != 0:
        raise HotfoldError(f"Cannot compile {path}: {first_error(result.stderr)}.")
    return result.stdout


def _find_libclc() -> str:
    chosen = os.environ.get("HOTFOLD_LIBCLC")
    for candidate in [chosen] if chosen else [f"{folder}/{_LIBCLC}" for folder in _LIBCLC_FOLDERS]:
        if os.path.isfile(candidate):
            return candidate
    raise HotfoldError(
        f"Compiling OpenCL C needs libclc's {_LIBCLC}{f', and {chosen} is not a file' if chosen else ''}; install it "
        f"(on Debian: apt install libclc-{llvm_version()}) or set HOTFOLD_LIBCLC to its path."
    )
