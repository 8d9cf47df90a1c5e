"""Accesses through buffer resources, with which Triton masks lanes without a branch.

A resource is a base address and a size. Beyond that size the hardware reads zeros and drops writes. Within it, an
access is checked against its buffer like any other.
"""

import numpy as np

from hotfold.gpu.simulator import atomics
from hotfold.gpu.simulator.calls import Call
from hotfold.gpu.simulator.datatypes import Array, DataType, Operation
from hotfold.gpu.simulator.memory import Memory
from hotfold.gpu.simulator.waves import Running
from hotfold.llvm.ir.enums import AtomicOp

_ATOMICS = {
    **{
        name.lower(): AtomicOp[name]
        for name in ("ADD", "SUB", "AND", "OR", "XOR", "UMIN", "UMAX", "FADD", "FMIN", "FMAX")
    },
    **{"swap": AtomicOp.XCHG, "smin": AtomicOp.MIN, "smax": AtomicOp.MAX},
}
_ADDS_LANE_NUMBER = 1 << 23


def resource_intrinsic(call: Call, memory: Memory) -> Operation | None:
    if call.name == "amdgcn.make.buffer.rsrc":
        if call.constant(1) or call.constant(3) & _ADDS_LANE_NUMBER:
            raise call.refusal("with a stride")
        return lambda running, base, stride, size, flags: (base, size.astype(np.uint64))
    family, _, action = call.name.partition("raw.ptr.buffer.")
    if family != "amdgcn.":
        return None
    kind = call.result if action == "load" else call.operands[0]
    if action == "load":
        return _checked(lambda running, address: memory.load(running, address, kind), kind)
    if action == "store":
        return _checked(lambda running, address, value: memory.store(running, value, address, kind), kind)
    if action == "atomic.cmpswap":
        exchange = atomics.compare_exchange(memory)
        return _checked(lambda running, address, new, expected: exchange(running, address, expected, new)[0], kind)
    if (operation := _ATOMICS.get(action.removeprefix("atomic."))) is not None:
        return _checked(atomics.read_modify_write(memory, operation, kind), kind)
    return None


def _checked(access: Operation, kind: DataType) -> Operation:
    def run(running: Running, *operands: Array) -> Array | None:
        *data, (base, size), lane_offset, wave_offset, _ = operands
        offset = lane_offset.astype(np.uint64) + wave_offset
        is_inside = offset + np.uint64(kind.total_bits // 8) <= size
        # GPUs differ in whether the wave's offset counts, and in what they do with part of an access.
        running.forbid(running.active & ~is_inside & (lane_offset < size), "crosses the end of a buffer resource")
        result = access(running.only(is_inside), base + offset, *data)
        return None if result is None else np.where(is_inside, result, np.zeros_like(result))

    return run
