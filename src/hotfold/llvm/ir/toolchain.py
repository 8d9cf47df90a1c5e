"""Finding libLLVM and the clang that belongs to it."""

import ctypes
import os
import shutil
from functools import cache
from pathlib import Path

from hotfold.support.errors import HotfoldError

# Newest first. Before 19 the C API cannot see debug records; 23 renumbers the branch opcodes.
SUPPORTED_VERSIONS = (22, 21, 20, 19)
_RANGE = f"{SUPPORTED_VERSIONS[-1]} to {SUPPORTED_VERSIONS[0]}"


@cache
def library() -> ctypes.CDLL:
    """The library that $HOTFOLD_LIBLLVM names, or else the newest supported one on the system."""
    if chosen := os.environ.get("HOTFOLD_LIBLLVM"):
        try:
            loaded = ctypes.CDLL(chosen)
        except OSError as error:
            raise HotfoldError(
                f"Cannot load the libLLVM that HOTFOLD_LIBLLVM names ({error}); correct the variable, or unset it "
                f"and install LLVM {_RANGE} (on Debian: apt install libllvm{SUPPORTED_VERSIONS[0]})."
            ) from error
        if _major_version(loaded) not in SUPPORTED_VERSIONS:
            raise HotfoldError(f"HOTFOLD_LIBLLVM names {chosen}, which is not libLLVM {_RANGE}; name one that is.")
        return loaded
    for version in SUPPORTED_VERSIONS:
        try:
            return ctypes.CDLL(f"libLLVM.so.{version}.1")
        except OSError:
            continue
    raise HotfoldError(
        f"This command needs libLLVM {_RANGE}; install it (on Debian: apt install libllvm{SUPPORTED_VERSIONS[0]}) "
        "or set HOTFOLD_LIBLLVM to its path."
    )


def _major_version(loaded: ctypes.CDLL) -> int:
    major = ctypes.c_uint()
    if hasattr(loaded, "LLVMGetVersion"):
        loaded.LLVMGetVersion(ctypes.byref(major), None, None)
    return major.value


@cache
def llvm_version() -> int:
    """The major version of the loaded library."""
    return _major_version(library())


def find_clang() -> str:
    """The path of the clang that $HOTFOLD_CLANG names, or else of the one that matches the library."""
    version = llvm_version()
    if chosen := os.environ.get("HOTFOLD_CLANG"):
        if found := shutil.which(chosen):
            return found
        raise HotfoldError(f"HOTFOLD_CLANG names {chosen}, which is not a program; correct the variable or unset it.")
    if found := shutil.which(f"clang-{version}"):
        return found
    raise HotfoldError(
        f"This command needs clang {version}, to match libLLVM; install it (on Debian: apt install clang-{version}) "
        "or set HOTFOLD_CLANG to its path."
    )


def find_tool(name: str) -> str:
    """The path of an LLVM program, such as `llc`, of the library's version."""
    version = llvm_version()
    found = shutil.which(f"{name}-{version}")
    if not found and (clang := shutil.which(os.environ.get("HOTFOLD_CLANG", ""))):
        found = shutil.which(name, path=Path(clang).resolve().parent)
    if not found:
        raise HotfoldError(
            f"This command needs {name} {version}, to match libLLVM; "
            f"install it (on Debian: apt install llvm-{version})."
        )
    return found
