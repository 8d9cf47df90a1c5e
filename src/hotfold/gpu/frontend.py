"""Having clang and llc take a user's file to the point where control flow is annotated."""

import re
import subprocess
from collections.abc import Sequence

from hotfold.gpu import newer_ir
from hotfold.gpu.clang import first_error
from hotfold.gpu.dialects import Dialect, dialect_of
from hotfold.gpu.hip import compile_hip
from hotfold.gpu.opencl import compile_opencl
from hotfold.gpu.options import CompileOptions, is_cuda, is_hip_or_cuda, suffix_of
from hotfold.gpu.target import check_target, complete_data_layout, default_lanes
from hotfold.llvm.ir.attributes import add_string, string_attribute
from hotfold.llvm.ir.module import MAX_INPUT_BYTES, Module, parse_module
from hotfold.llvm.ir.toolchain import find_tool
from hotfold.llvm.ir.values import name_of
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input

# Places in llc's pipeline, named by the pass that comes next.
SOURCE_BRANCHES = "lowerswitch"  # The last at which each branch is still one that the source has.
STRUCTURED = "si-annotate-control-flow"

_ACROSS_LANES = re.compile(r"llvm\.amdgcn\..*(lane|dpp|permute|swizzle|ballot|mbcnt|mfma|wmma|wave\.id)")


def load(path: StrPath, options: CompileOptions, *, debug_info: bool) -> Module:
    """The IR of a source, `.ll` or `.bc` file, before any of llc's passes. Each function names its GPU."""
    if suffix_of(path) == ".cl":
        return Module(compile_opencl(path, options, debug_info=debug_info), str(path))
    if is_hip_or_cuda(path):
        return Module(compile_hip(path, options, debug_info=debug_info), str(path))
    if suffix_of(path) not in (".ll", ".bc", ".llir"):
        raise HotfoldError(
            f"Cannot tell what {path} holds; end its name in .hip, .cu or .cl for source, or .ll, .llir or .bc for IR."
        )
    if options.include_dirs or options.defines:
        raise HotfoldError(f"{path} is IR, which has no preprocessor; leave out -I and -D.")
    data, gpu = newer_ir.respell(read_input(path, MAX_INPUT_BYTES))
    module = parse_module(data, str(path))
    try:
        check_target(module)
        _settle_gpu(module, gpu, options)
    except HotfoldError:
        module.close()
        raise
    complete_data_layout(module)
    return module


def model_notes(path: StrPath, options: CompileOptions) -> list[str]:
    """What a reader of any result for this file should know."""
    if not is_cuda(path):
        return []
    gpu = options.gpu_for(path)
    warps = "one warp" if default_lanes(gpu) == 32 else "two warps"
    return [f"This models an AMD GPU ({gpu}, {warps} to a wave); an NVIDIA GPU may branch and rejoin differently."]


def run_llc(
    module: Module, options: CompileOptions, *, start: str = "", stop: str, flags: Sequence[str] = ()
) -> Module:
    """A new module: this one after llc's passes on IR, from the one named `start` to just before `stop`."""
    command = [find_tool("llc"), f"-mcpu={options.gpu_for(module.name)}", f"-stop-before={stop}", *flags, "-o", "-"]
    command += [f"-start-before={start}"] if start else []
    result = subprocess.run(command, input=module.bitcode(), capture_output=True, check=False)
    errors = result.stderr.decode(errors="replace")
    if "not a recognized processor" in errors:
        name = errors.split("'")[1]
        raise HotfoldError(f"LLVM knows no GPU called {name}, as {module.name} would need; name one such as gfx900.")
    if result.returncode != 0:
        cause = first_error(result.stderr)
        raise HotfoldError(f"llc cannot prepare {module.name} for an AMD GPU ({cause}); correct it.")
    # llc prints machine IR, whose first YAML document is the module, indented by two spaces.
    document = result.stdout.partition(b"\n")[2].partition(b"\n...\n")[0]
    return Module(re.sub(rb"(?m)^  ", b"", document), module.name)


def _settle_gpu(module: Module, in_triple: str | None, options: CompileOptions) -> None:
    for function in module.definitions():
        own = string_attribute(function, "target-cpu") or in_triple
        if options.mcpu and own and own != options.mcpu:
            raise HotfoldError(
                f"Function {name_of(function)} in {module.name} was compiled for {own}, not {options.mcpu}; "
                "compile it again, or leave out --mcpu."
            )
        if not own and not options.mcpu and _assumes_a_wave_size(module):
            raise HotfoldError(
                f"{module.name} depends on the size of a wave, but does not say which GPU Triton compiled it for; "
                "name that with --mcpu."
            )
        add_string(function, "target-cpu", own or options.gpu_for(module.name))


def _assumes_a_wave_size(module: Module) -> bool:
    names = map(name_of, module.functions())
    return dialect_of(module) is Dialect.TRITON and any(map(_ACROSS_LANES.match, names))
