"""Which language a module came from, and how that language spells a lane's index."""

from enum import Enum, auto

from hotfold.gpu.options import is_hip_or_cuda
from hotfold.llvm.ir.metadata import attached_items
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.values import name_of

TRITON_SOURCE = "LLVMDialectModule"  # The file name that MLIR gives its output.


class Dialect(Enum):
    OPENCL = auto()
    HIP = auto()  # And CUDA.
    TRITON = auto()
    OTHER = auto()


def dialect_of(module: Module) -> Dialect:
    if module.source_filename == TRITON_SOURCE:
        return Dialect.TRITON
    if any(attached_items(module, function, "kernel_arg_type") for function in module.definitions()):
        return Dialect.OPENCL
    if is_hip_or_cuda(module.source_filename) or any(name_of(each).startswith("__hip_") for each in module.variables()):
        return Dialect.HIP
    return Dialect.OTHER


def index_spellings(dialect: Dialect, dimension: int, *, is_global: bool) -> list[str]:
    """The usual one first."""
    axis = "xyz"[dimension]
    if dialect is Dialect.TRITON:
        return ["the lane's part of a block", "tl.arange"]
    builtin = f"__builtin_amdgcn_workitem_id_{axis}()"
    if dialect is Dialect.HIP:
        return [f"threadIdx.{axis}", f"hipThreadIdx_{axis}", builtin, "thread_rank()", "thread_index()"]
    return [f"get_global_id({dimension})"] if is_global else [f"get_local_id({dimension})", builtin]
