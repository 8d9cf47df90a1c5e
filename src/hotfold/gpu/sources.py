"""Where divergence starts, and where it stops: the facts that depend on the AMDGPU target."""

import ctypes
import re
from collections.abc import Callable
from enum import Enum, auto
from functools import cache

from hotfold.gpu.target import AddressSpace, WaveShape, is_kernel
from hotfold.llvm.ir import attributes
from hotfold.llvm.ir.capi import CApi, Handle, Pointer, Unsigned, Value, sized_text
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode, TypeKind
from hotfold.llvm.ir.values import call_arguments, direct_callee, name_of, operands, text_of


class _Sources(CApi):
    GetInlineAsmConstraintString: Callable[[Value, Pointer], Handle]
    GetInlineAsmAsmString: Callable[[Value, Pointer], Handle]
    GetNumIndices: Callable[[Value], Unsigned]
    GetIndices: Callable[[Value], Handle]


_api = _Sources()


class Variance(Enum):
    PER_LANE = auto()  # Whatever the operands are.
    UNIFORM = auto()  # Whatever the operands are.
    AS_OPERANDS = auto()


WORK_ITEM_IDS = {f"llvm.amdgcn.workitem.id.{axis}": dimension for dimension, axis in enumerate("xyz")}

ATOMIC_STAND_IN = "hotfold.atomic."  # See `whole_atomics`.
_LIBRARY_IDS = {"__ockl_get_local_id": False, "__ockl_get_global_id": True}

# LLVM's verdicts, which llc acts on before and after the annotation. A test compares them on every intrinsic.
_UNIFORM_INTRINSICS = re.compile(
    r"llvm\.amdgcn\.(readfirstlane|readlane|ballot|icmp|fcmp|if\.break|s\.(getpc|getreg|memtime|memrealtime)"
    r"|(cluster\.)?workgroup)(\.|$)"
)
_PER_LANE_INTRINSICS = re.compile(
    r"llvm\.amdgcn\.(if|else|loop|workitem|mbcnt|interp\.(mov|p[12](?!\.rtz))|writelane|inverse\.ballot|ps\.live"
    r"|live\.mask|dead|(init|call)\.whole\.wave|(mov|update)\.dpp8?|permlane(?!64)\w*|mfma|smfmac|wmma|swmmac"
    r"|lds\.(direct|param)\.load|ds\.(swizzle|ordered)|(global|ds)\.(load|read)\.tr\d*"
    r"|(?!cooperative|ds\.|.*atomic\.(buffer\.load|sub\.clamp)).*\batomic)(\.|$)"
)
# Where we know better. LLVM takes these to follow their operands, and every other function to differ by lane.
_REALLY_PER_LANE = re.compile(
    r"llvm\.amdgcn\.(ds\.(permute|atomic\.barrier|bvh|(add|sub)\.gs)|cooperative|.*atomic\.sub\.clamp)(\.|$)"
)
_UNIFORM_FUNCTIONS = re.compile(r"__ockl_(wf(any|all|same|red)|wgred)_")
_PURE_FUNCTIONS = re.compile(
    r"__ocml_|__ockl_(get_(group_id|(enqueued_)?local_size|num_groups|global_(size|offset)|work_dim)$"
    r"|(mul24|mul_hi|clz|ctz|popcount|sadd|add_sat|sub_sat)_|[fsu]dot\d)"
)
_MASK_PAIRS = re.compile(r"llvm\.amdgcn\.(if|else)\.i\d")
_OWN_MEMORY = (AddressSpace.PRIVATE, AddressSpace.FLAT)  # One address can mean another place in each lane.
_SCALAR_CONSTRAINT = re.compile(r"=&?(s|r|\{(s[\d\[]|vcc|exec|m0|scc|flat_scratch|ttmp).*\})")

# For any other opcode, `variance` is AS_OPERANDS.
MAY_BE_SOURCE = frozenset({Opcode.CALL, Opcode.INVOKE, Opcode.LOAD, Opcode.ATOMICRMW, Opcode.CMPXCHG})


def callee_name(instruction: Value) -> str:
    """The name of the function that an instruction calls; empty for anything else."""
    callee = llvm.IsACallInst(instruction) and direct_callee(instruction)
    return name_of(callee) if callee else ""


def aggregate_indices(instruction: Value) -> list[int]:
    """The path of an `extractvalue` or `insertvalue`."""
    return list((ctypes.c_uint * _api.GetNumIndices(instruction)).from_address(_api.GetIndices(instruction)))


def lane_index(call: Value) -> tuple[int, bool] | None:
    """If the call gives a work-item's id: the dimension, and whether it counts through the whole grid."""
    name = callee_name(call)
    if name in _LIBRARY_IDS and llvm.GetNumArgOperands(call) and llvm.IsAConstantInt(llvm.GetOperand(call, 0)):
        return min(llvm.ConstIntGetZExtValue(llvm.GetOperand(call, 0)), 2), _LIBRARY_IDS[name]
    return (WORK_ITEM_IDS[name], False) if name in WORK_ITEM_IDS else None


def known_variance(call: Value) -> Variance | None:
    """What we know of a call beyond LLVM's verdict. It explains branches, but must not decide which are masked."""
    if llvm.IsAInlineAsm(llvm.GetCalledValue(call)):  # In CUDA, "r" is any register.
        constraints = sized_text(_api.GetInlineAsmConstraintString, llvm.GetCalledValue(call))
        return Variance.PER_LANE if re.search(r"=&?r", constraints) else None
    name = callee_name(call)
    if _REALLY_PER_LANE.match(name):
        return Variance.PER_LANE
    if _UNIFORM_FUNCTIONS.match(name):
        return Variance.UNIFORM
    takes_pointer = any(llvm.GetTypeKind(llvm.TypeOf(each)) == TypeKind.POINTER for each in call_arguments(call))
    return Variance.AS_OPERANDS if _PURE_FUNCTIONS.match(name) and not takes_pointer else None


def is_per_lane_parameter(function: Value, number: int) -> bool:
    """A kernel's arguments, and those marked `inreg`, arrive in scalar registers."""
    return not is_kernel(function) and not attributes.has_attribute(function, "inreg", attributes.parameter(number))


def variance(instruction: Value, opcode: int, shape: WaveShape) -> Variance:
    if opcode == Opcode.CALL:
        return _call_variance(instruction, shape)
    if opcode == Opcode.LOAD:
        space = llvm.GetPointerAddressSpace(llvm.TypeOf(llvm.GetOperand(instruction, 0)))
        return Variance.PER_LANE if space in _OWN_MEMORY else Variance.AS_OPERANDS
    if opcode in MAY_BE_SOURCE:
        return Variance.PER_LANE
    if opcode == Opcode.EXTRACTVALUE:
        return Variance.UNIFORM if _is_scalar_field(instruction) else Variance.AS_OPERANDS
    if shape.x_is_aligned and _drops_lane_number(instruction, opcode, shape.lanes):
        return Variance.UNIFORM
    return Variance.AS_OPERANDS


def _call_variance(call: Value, shape: WaveShape) -> Variance:
    if llvm.IsAInlineAsm(llvm.GetCalledValue(call)):
        return Variance.UNIFORM if all(_scalar_outputs(call)) else Variance.PER_LANE
    name = callee_name(call)
    if name in WORK_ITEM_IDS:
        return Variance.UNIFORM if shape.has_uniform_id(WORK_ITEM_IDS[name]) else Variance.PER_LANE
    if name.startswith("llvm.read_register."):
        is_vector_register = re.search(r'!"[va](?!cc)', text_of(llvm.GetOperand(call, 0)))
        return Variance.PER_LANE if is_vector_register or name.endswith(".i1") else Variance.UNIFORM
    return callee_variance(name)


@cache
def callee_variance(name: str) -> Variance:
    if _UNIFORM_INTRINSICS.match(name):
        return Variance.UNIFORM
    if _PER_LANE_INTRINSICS.match(name) or not name.startswith("llvm."):
        return Variance.PER_LANE
    return Variance.AS_OPERANDS


def is_optimization_barrier(call: Value) -> bool:
    """Whether it is inline assembly without instructions, whose result, if it has one, is its operand."""
    assembly = llvm.GetCalledValue(call)
    if not llvm.IsAInlineAsm(assembly) or re.sub(r";.*", "", sized_text(_api.GetInlineAsmAsmString, assembly)).strip():
        return False
    constraints = sized_text(_api.GetInlineAsmConstraintString, assembly)
    return "=" not in constraints or bool(re.fullmatch(r"=\w,0(,~\{\w+\})*", constraints))


def _scalar_outputs(call: Value) -> list[bool]:
    constraints = sized_text(_api.GetInlineAsmConstraintString, llvm.GetCalledValue(call)).split(",")
    return [bool(_SCALAR_CONSTRAINT.fullmatch(each)) for each in constraints if each.startswith("=")]


def _is_scalar_field(extract: Value) -> bool:
    """Whether it takes a mask, or a scalar output of inline assembly, from a result that has per-lane fields too."""
    whole = llvm.GetOperand(extract, 0)
    if not llvm.IsACallInst(whole):
        return False
    path = aggregate_indices(extract)
    if llvm.IsAInlineAsm(llvm.GetCalledValue(whole)):
        return len(path) == 1 and _scalar_outputs(whole)[path[0] : path[0] + 1] == [True]
    return path == [1] and bool(_MASK_PAIRS.match(callee_name(whole)))


def _drops_lane_number(instruction: Value, opcode: int, lanes: int) -> bool:
    """Whether it shifts or masks away the bits of the local x id that differ within a wave."""
    if opcode not in (Opcode.LSHR, Opcode.ASHR, Opcode.AND):
        return False
    left, right = operands(instruction)
    if opcode == Opcode.AND and llvm.IsAConstantInt(left):
        left, right = right, left
    if WORK_ITEM_IDS.get(callee_name(left)) != 0 or not llvm.IsAConstantInt(right):
        return False
    number = llvm.ConstIntGetZExtValue(right)
    return number % lanes == 0 if opcode == Opcode.AND else number >= lanes.bit_length() - 1
