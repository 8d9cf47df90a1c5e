"""Finding the operation for an intrinsic, or for a function of ROCm's libraries that was not linked in."""

from hotfold.gpu.simulator.calls import Call
from hotfold.gpu.simulator.crosslane import crosslane_intrinsic
from hotfold.gpu.simulator.datatypes import Operation, as_float, through_floats
from hotfold.gpu.simulator.intrinsics import pure_intrinsic
from hotfold.gpu.simulator.maths import maths_function
from hotfold.gpu.simulator.matrices import matrix_intrinsic
from hotfold.gpu.simulator.memory import Memory, Sharing
from hotfold.gpu.simulator.ockl import kernel_library_function
from hotfold.gpu.simulator.resources import resource_intrinsic
from hotfold.gpu.simulator.waves import WAVE_INTRINSICS, stop

_APERTURES = {"amdgcn.is.shared": Sharing.WORK_GROUP, "amdgcn.is.private": Sharing.LANE}


def external_operation(call: Call, memory: Memory) -> Operation | None:
    """It takes the `Running` waves, and then the call's operands."""
    if not call.symbol.startswith("llvm."):
        return maths_function(call, memory) or kernel_library_function(call)
    if call.name == "trap":
        return stop("traps")
    if call.name in _APERTURES:
        return lambda running, address: memory.lies_in(address, _APERTURES[call.name])
    return (
        WAVE_INTRINSICS.get(call.name)
        or crosslane_intrinsic(call)
        or matrix_intrinsic(call)
        or resource_intrinsic(call, memory)
        or _pure(call)
    )


def _pure(call: Call) -> Operation | None:
    first = call.operands[0] if call.operands else call.result
    if call.result.fields and first.is_bfloat:
        return None
    if not (operation := pure_intrinsic(call.name, as_float(first), as_float(call.result))):
        return None
    compute = through_floats(operation, call.operands, call.result)
    return lambda running, *operands: compute(*operands)
