"""What a function's attributes say about the waves that will run it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from hotfold.llvm.ir.attributes import string_attribute
from hotfold.llvm.ir.capi import CApi, Handle, Int, Text, Value, to_bytes
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.metadata import attached_numbers
from hotfold.llvm.ir.module import Module
from hotfold.support.errors import HotfoldError

_KERNEL_CONVENTIONS = (76, 91)  # spir_kernel, amdgpu_kernel


class _Targets(CApi):
    GetDataLayoutStr: Callable[[Handle], Text]
    InitializeAMDGPUTargetInfo: Callable[[], None]
    InitializeAMDGPUTarget: Callable[[], None]
    InitializeAMDGPUTargetMC: Callable[[], None]
    GetTargetFromName: Callable[[Text], Handle]
    CreateTargetMachine: Callable[[Handle, Text, Text, Text, Int, Int, Int], Handle]
    CreateTargetDataLayout: Callable[[Handle], Handle]
    SetModuleDataLayout: Callable[[Handle, Handle], None]
    DisposeTargetData: Callable[[Handle], None]


_api = _Targets()


class AddressSpace(IntEnum):
    FLAT = 0
    GLOBAL = 1
    LOCAL = 3
    CONSTANT = 4
    PRIVATE = 5
    RESOURCE = 8


@dataclass(frozen=True, slots=True)
class WaveShape:
    lanes: int
    required_group: tuple[int, ...] | None  # The x, y and z of `reqd_work_group_size`.
    largest_group: int | None  # From "amdgpu-flat-work-group-size".

    @property
    def single_lane(self) -> bool:
        """A work-group has one work-item, so nothing can diverge."""
        return self.required_group == (1, 1, 1) or self.largest_group == 1

    @property
    def x_is_aligned(self) -> bool:
        """Whether the local x ids of a wave all lie in one aligned run of `lanes` numbers."""
        if not self.required_group:
            return False
        x, y, z = self.required_group
        return y * z <= 1 or x.bit_count() == 1

    def has_uniform_id(self, dimension: int) -> bool:
        """Whether all lanes of a wave share their local id in that dimension."""
        if dimension == 0 or not self.required_group:
            return False
        return self.required_group[dimension] == 1 or (self.x_is_aligned and self.required_group[0] >= self.lanes)


def check_target(module: Module) -> None:
    if not module.triple.partition("-")[0] == "amdgcn":
        raise HotfoldError(
            f"{module.name} is IR for {module.triple or 'no particular target'}, not for an AMD GPU; "
            "compile it with -target amdgcn-amd-amdhsa."
        )


def complete_data_layout(module: Module) -> None:
    """Hand-written IR often names no layout. LLVM's tools then take the target's, which has 32-bit local pointers."""
    if _api.GetDataLayoutStr(module.handle):
        return
    layout = _api.CreateTargetDataLayout(target_machine(module.triple))
    _api.SetModuleDataLayout(module.handle, layout)
    _api.DisposeTargetData(layout)


@cache
def target_machine(triple: str) -> Handle:
    _api.InitializeAMDGPUTargetInfo()
    _api.InitializeAMDGPUTarget()
    _api.InitializeAMDGPUTargetMC()
    return _api.CreateTargetMachine(_api.GetTargetFromName(b"amdgcn"), to_bytes(triple), b"", b"", 0, 0, 0)


def is_kernel(function: Value) -> bool:
    return llvm.GetFunctionCallConv(function) in _KERNEL_CONVENTIONS


def wave_shape(module: Module, function: Value) -> WaveShape:
    sizes = attached_numbers(module, function, "reqd_work_group_size")
    group = tuple(sizes) if len(sizes) == 3 else None
    limits = re.fullmatch(r"\d+, *(\d{1,9})", string_attribute(function, "amdgpu-flat-work-group-size") or "")
    return WaveShape(_lanes(function), group, int(limits[1]) if limits else None)


def _lanes(function: Value) -> int:
    if chosen := re.findall(r"\+wavefrontsize(32|64)", string_attribute(function, "target-features") or ""):
        return int(chosen[-1])
    return default_lanes(gpu_of(function))


def gpu_of(function: Value) -> str:
    return string_attribute(function, "target-cpu") or ""


def generation(gpu: str) -> int:
    """11 for gfx1100. The old GPUs that go by other names count as 8."""
    numbered = re.fullmatch(r"gfx(\d\d?)(\w\w|-.*)(:.*)?", gpu)
    return int(numbered[1]) if numbered else 8


def default_lanes(gpu: str) -> int:
    return 32 if generation(gpu) >= 10 else 64
