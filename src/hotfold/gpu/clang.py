"""Running clang on a user's source file."""

import os
import re
import subprocess
from collections.abc import Sequence

from hotfold.gpu.options import MAX_SOURCE_BYTES, CompileOptions
from hotfold.llvm.ir.isolation import summarize
from hotfold.llvm.ir.toolchain import find_clang
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input


def run_clang(
    path: StrPath, options: CompileOptions, flags: Sequence[str], *, debug_info: bool, main: StrPath | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Compile to optimized bitcode on standard output. `main`, if given, is compiled as if it followed the file."""
    read_input(path, MAX_SOURCE_BYTES)
    if not all(options.defines):
        raise HotfoldError(f"A macro for {path} has no name; write NAME or NAME=VALUE.")
    command = [
        *(find_clang(), *flags, "-nogpulib", "-O2", "-w", "-emit-llvm", "-c", "-o", "-"),
        *(["-g"] if debug_info else []),
        *(f"-I{_as_operand(folder)}" for folder in options.include_dirs),
        *(f"-D{define}" for define in options.defines),
        *(["-include", _as_operand(path), _as_operand(main)] if main else [_as_operand(path)]),
    ]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)


def _as_operand(path: StrPath) -> str:
    """A spelling of the path that clang cannot take for an option or a response file."""
    text = os.fspath(path)
    return f"./{text}" if text[:1] in "-@=" else text


def first_error(printed: bytes) -> str:
    output = printed.decode(errors="replace")
    error = re.search(r"(?im)^.*\berror:.*", output)
    return error[0][:400].removeprefix("clang: ").replace("error: ", "", 1) if error else summarize(output)
