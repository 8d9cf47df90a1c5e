"""Compiling the device side of HIP and CUDA, with our own headers in place of the vendors'."""

import re

from hotfold.gpu.clang import first_error, run_clang
from hotfold.gpu.libraries import HEADERS
from hotfold.gpu.options import CompileOptions, is_cuda
from hotfold.gpu.target import default_lanes
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, scratch_folder

CHOSEN = "__hotfold_chosen"  # The variable that points to the kernel which `instantiate` names.
_STAND_INS = {
    "runtime.h": "hip/hip_runtime.h hip/hip_runtime_api.h hip/hip_vector_types.h hip/hip_math_constants.h "
    "hip/device_functions.h hip/math_functions.h cuda.h cuda_runtime.h cuda_runtime_api.h cuda_profiler_api.h "
    "device_launch_parameters.h device_functions.h device_atomic_functions.h driver_types.h math_constants.h "
    "math_functions.h vector_functions.h vector_types.h "
    "cublas_v2.h curand.h cusparse.h nvToolsExt.h nvtx3/nvToolsExt.h hipblas/hipblas.h rocblas/rocblas.h",
    "halves.h": "hip/hip_fp16.h hip/hip_bf16.h hip/hip_bfloat16.h cuda_fp16.h cuda_bf16.h",
    "groups.h": "hip/hip_cooperative_groups.h cooperative_groups.h cooperative_groups/reduce.h "
    "cooperative_groups/scan.h",
}
_FLAGS = (
    *("-x", "hip", "--cuda-device-only", "--no-gpu-bundle-output", "-nogpuinc", "-fhip-new-launch-api"),
    *("-fstandalone-debug", "-Xclang", "-fbfloat16-excess-precision=none"),
    *("-Xclang", "-no-enable-noundef-analysis"),  # Lanes may pass a shuffle a value that they never set.
    *("-ferror-limit=0", "-fno-spell-checking"),
    *("-Wno-c++11-narrowing", "-Wno-register"),  # nvcc accepts both.
)
_UNDECLARED = re.compile(r"error: (use of undeclared identifier|unknown type name) '(\w+)'\n(.*)")
_RUNTIME_NAME = re.compile(r"(hip|cuda)[A-Z]")
_LIBRARY_NAME = re.compile(
    r"(cublas|curand|cusparse|nvtx|hipblas)[A-Z]|(CUBLAS|CURAND|CUSPARSE|HIPBLAS|CUDA_R|rocblas)_"
)
_NEEDS_CXX20 = re.compile(rb"\b(concept|requires|consteval|constinit|C\+\+20|std::(span|numbers|bit_cast))\b")
_MAX_ATTEMPTS = 4  # One error can hide another.


def compile_hip(path: StrPath, options: CompileOptions, *, debug_info: bool, instantiate: str = "") -> bytes:
    """`instantiate` names an instance of a kernel template, which the file itself need not use."""
    gpu = options.gpu_for(path)
    with scratch_folder() as folder:
        for header, names in _STAND_INS.items():
            for name in names.split():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_text(f'#include "{HEADERS / header}"\n')
        host_names, main = folder / "host_names.h", folder / "chosen.hip"
        main.write_text(f'#line 1 "--kernel"\nextern "C" {{ __device__ auto *{CHOSEN} = &{instantiate}; }}\n')
        flags = [*_FLAGS, f"--offload-arch={gpu}", f"-D__HOTFOLD_LANES={default_lanes(gpu)}"]
        flags += ["-D__HOTFOLD_CUDA"] * is_cuda(path)
        flags += [f"-I{folder}", "-include", str(HEADERS / "runtime.h"), "-include", str(host_names)]
        declared: dict[str, str] = {}
        standard = "gnu++17"
        for _ in range(_MAX_ATTEMPTS):
            host_names.write_text("\n".join(declared.values()))
            result = run_clang(
                path, options, [*flags, f"-std={standard}"], debug_info=debug_info, main=main if instantiate else None
            )
            if result.returncode == 0:
                return result.stdout
            missing = _host_declarations(result.stderr)
            if standard == "gnu++17" and _NEEDS_CXX20.search(result.stderr):
                standard = "gnu++20"
            elif missing.keys() <= declared.keys():
                break
            declared = missing | declared
    raise HotfoldError(f"Cannot compile {path}: {first_error(result.stderr)}{_advice(result.stderr)}.")


def _host_declarations(errors: bytes) -> dict[str, str]:
    """For the vendors' names that clang missed. They are the host's, so a kernel that uses one still fails."""
    found = {}
    for complaint, name, line in _UNDECLARED.findall(errors.decode(errors="replace")):
        runtime = _RUNTIME_NAME.match(name)
        if not runtime and not _LIBRARY_NAME.match(name):
            continue
        type_ = f"{runtime[1]}Error_t" if runtime else "__hotfold::Opaque"
        if "type" in complaint or name.endswith("_t"):
            found[name] = f"using {name} = __hotfold::Opaque;"
        elif re.search(rf"\b{name}\s*\(", line):
            found[name] = f"__HOTFOLD_HOST_FUNCTION({type_}, {name})"
        else:
            found[name] = f"extern {type_} {name};"
    return found


def _advice(errors: bytes) -> str:
    if b"file not found" in errors:
        return "; name its folder with -I (hotfold stands in for only some of the vendors' headers)"
    return ""
