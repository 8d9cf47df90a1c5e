"""Having clang and llc take a user's file to the point where control flow is annotated."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hotfold.gpu.target import check_target, complete_data_layout
from hotfold.llvm.ir.attributes import string_attribute
from hotfold.llvm.ir.isolation import summarize
from hotfold.llvm.ir.module import Module, read_module
from hotfold.llvm.ir.toolchain import find_clang, find_tool, llvm_version
from hotfold.llvm.ir.values import name_of
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input

DEFAULT_MCPU = "gfx900"
MAX_SOURCE_BYTES = 64 << 20
_LIBCLC = "amdgcn-amd-amdhsa.bc"
_LIBCLC_FOLDERS = ("/usr/lib/clc", "/usr/lib64/clc", "/usr/share/clc")

# Places in llc's pipeline, named by the pass that comes next.
SOURCE_BRANCHES = "lowerswitch"  # The last at which each branch is still one that the source has.
STRUCTURED = "si-annotate-control-flow"


@dataclass(frozen=True, slots=True, kw_only=True)
class CompileOptions:
    """How to compile a kernel. All but `mcpu` apply to OpenCL C only."""

    mcpu: str | None = None
    """The GPU, such as "gfx1030". By default the one that the IR names, or else gfx900."""
    include_dirs: Sequence[StrPath] = ()
    defines: Sequence[str] = ()
    """Each is NAME or NAME=VALUE."""
    cl_std: str = "CL1.2"


def load(path: StrPath, options: CompileOptions, *, debug_info: bool) -> Module:
    """The IR of an OpenCL C, `.ll` or `.bc` file, before any of llc's passes."""
    suffix = Path(path).suffix.lower()
    if suffix == ".cl":
        return Module(_compile_opencl(path, options, debug_info), str(path))
    if suffix not in (".ll", ".bc"):
        raise HotfoldError(f"Cannot tell what {path} holds; end its name in .cl for OpenCL C, or .ll or .bc for IR.")
    if options.include_dirs or options.defines:
        raise HotfoldError(f"{path} is IR, which has no preprocessor; leave out -I and -D.")
    module = read_module(path)
    try:
        check_target(module)
        _check_mcpu(module, options.mcpu)
    except HotfoldError:
        module.close()
        raise
    complete_data_layout(module)
    return module


def run_llc(
    module: Module, options: CompileOptions, *, start: str = "", stop: str, flags: Sequence[str] = ()
) -> Module:
    """A new module: this one after llc's passes on IR, from the one named `start` to just before `stop`."""
    mcpu = options.mcpu or DEFAULT_MCPU
    command = [find_tool("llc"), f"-mcpu={mcpu}", f"-stop-before={stop}", *flags, "-o", "-"]
    command += [f"-start-before={start}"] if start else []
    result = subprocess.run(command, input=module.bitcode(), capture_output=True, check=False)
    errors = result.stderr.decode(errors="replace")
    if "not a recognized processor" in errors:
        name = errors.split("'")[1]
        raise HotfoldError(f"LLVM knows no GPU called {name}, as {module.name} would need; name one such as gfx900.")
    if result.returncode != 0:
        raise HotfoldError(f"llc cannot prepare {module.name} for an AMD GPU ({_first_error(errors)}); correct it.")
    # llc prints machine IR, whose first YAML document is the module, indented by two spaces.
    document = result.stdout.partition(b"\n")[2].partition(b"\n...\n")[0]
    return Module(re.sub(rb"(?m)^  ", b"", document), module.name)


def _check_mcpu(module: Module, mcpu: str | None) -> None:
    for function in module.definitions():
        own = string_attribute(function, "target-cpu")
        if mcpu and own and own != mcpu:
            raise HotfoldError(
                f"Function {name_of(function)} in {module.name} was compiled for {own}, not {mcpu}; "
                "compile it again, or leave out --mcpu."
            )


def _compile_opencl(path: StrPath, options: CompileOptions, debug_info: bool) -> bytes:
    read_input(path, MAX_SOURCE_BYTES)
    if not all(options.defines):
        raise HotfoldError(f"A macro for {path} has no name; write NAME or NAME=VALUE.")
    command = [
        find_clang(),
        *("-x", "cl", f"-cl-std={options.cl_std}", "-target", "amdgcn-amd-amdhsa"),
        *(f"-mcpu={options.mcpu or DEFAULT_MCPU}", "-nogpulib", "-O2", "-w", "-emit-llvm", "-c", "-o", "-"),
        *("-Xclang", "-mlink-builtin-bitcode", "-Xclang", _find_libclc()),
        *(["-g"] if debug_info else []),
        *(f"-I{_as_operand(folder)}" for folder in options.include_dirs),
        *(f"-D{define}" for define in options.defines),
        _as_operand(path),
    ]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if result.returncode != 0:
        raise HotfoldError(f"Cannot compile {path}: {_first_error(result.stderr.decode(errors='replace'))}.")
    return result.stdout


def _as_operand(path: StrPath) -> str:
    """A spelling of the path that clang cannot take for an option or a response file."""
    text = os.fspath(path)
    return f"./{text}" if text[:1] in "-@=" else text


def _first_error(output: str) -> str:
    error = re.search(r"(?im)^.*\berror:.*", output)
    return error[0][:400].removeprefix("clang: ").replace("error: ", "", 1) if error else summarize(output)


def _find_libclc() -> str:
    chosen = os.environ.get("HOTFOLD_LIBCLC")
    for candidate in [chosen] if chosen else [f"{folder}/{_LIBCLC}" for folder in _LIBCLC_FOLDERS]:
        if os.path.isfile(candidate):
            return candidate
    raise HotfoldError(
        f"Compiling OpenCL C needs libclc's {_LIBCLC}{f', and {chosen} is not a file' if chosen else ''}; install it "
        f"(on Debian: apt install libclc-{llvm_version()}) or set HOTFOLD_LIBCLC to its path."
    )
