"""How to compile a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hotfold.support.files import StrPath

DEFAULT_MCPU = "gfx900"
CUDA_MCPU = "gfx1100"  # Its waves are as wide as CUDA's warps.
MAX_SOURCE_BYTES = 64 << 20


@dataclass(frozen=True, slots=True, kw_only=True)
class CompileOptions:
    """How to compile a kernel. All but `mcpu` apply to source files only."""

    mcpu: str | None = None
    """The GPU, such as "gfx1030". By default the one that the IR names; gfx1100 for CUDA; or else gfx900."""
    include_dirs: Sequence[StrPath] = ()
    defines: Sequence[str] = ()
    """Each is NAME or NAME=VALUE."""
    cl_std: str = "CL1.2"

    def gpu_for(self, path: StrPath) -> str:
        return self.mcpu or (CUDA_MCPU if is_cuda(path) else DEFAULT_MCPU)


def suffix_of(path: StrPath) -> str:
    return Path(path).suffix.lower()


def is_cuda(path: StrPath) -> bool:
    return suffix_of(path) == ".cu"


def is_hip_or_cuda(path: StrPath) -> bool:
    return suffix_of(path) in (".hip", ".cu")
