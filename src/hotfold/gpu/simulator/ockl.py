"""ROCm's kernel library, `__ockl_*`, which HIP's real headers call."""

import re
from collections.abc import Callable

import numpy as np

from hotfold.gpu.simulator.atomics import read_modify_write
from hotfold.gpu.simulator.calls import Call
from hotfold.gpu.simulator.crosslane import reduction
from hotfold.gpu.simulator.datatypes import Array, DataType, Operation, scalar, signed, wrap
from hotfold.gpu.simulator.memory import Memory, Sharing
from hotfold.gpu.simulator.waves import Running
from hotfold.llvm.ir.enums import AtomicOp

_Query = Callable[[Running, int], Array | int]


def _local_id(running: Running, axis: int) -> Array:
    return running.batch.local_ids[axis][running.selection]


def _group_id(running: Running, axis: int) -> Array:
    return running.batch.group_ids[axis][running.selection]


def _local_size(running: Running, axis: int) -> int:
    return running.batch.grid.local_size[axis]


# With the answer for a dimension above the third.
_QUERIES: dict[str, tuple[_Query, int]] = {
    "get_local_id": (_local_id, 0),
    "get_group_id": (_group_id, 0),
    "get_global_id": (lambda *at: _group_id(*at) * _local_size(*at) + _local_id(*at), 0),
    "get_global_offset": (lambda running, axis: 0, 0),
    "get_local_size": (_local_size, 1),
    "get_num_groups": (lambda running, axis: running.batch.grid.groups[axis], 1),
    "get_global_size": (lambda running, axis: running.batch.grid.global_size[axis], 1),
}
_PLAIN: dict[str, Operation] = {
    "lane_u32": lambda running: np.arange(running.active.shape[1])[np.newaxis],
    "activelane_u32": lambda running: np.cumsum(running.active, axis=1) - running.active,
    "wfany_i32": lambda running, value: running.where(value != 0) != 0,
    "wfall_i32": lambda running, value: running.where(value == 0) == 0,
}


def kernel_library_function(call: Call) -> Operation | None:
    name, result = call.symbol.removeprefix("__ockl_"), call.result
    if name == call.symbol:
        return None
    if name in _QUERIES:
        return _by_dimension(*_QUERIES[name], result)
    if name in _PLAIN:
        return lambda *operands: wrap(_PLAIN[name](*operands), result)
    if reduces := re.fullmatch(r"wfred_(add|and|or|xor|min|max)_([iuf])\d+", name):
        return reduction(reduces[1], result, is_signed=reduces[2] == "i")
    if product := re.fullmatch(r"(mul24|mul_hi)_([iu])32", name):
        return _product(DataType(24 if product[1] == "mul24" else 32), is_signed=product[2] == "i")
    return None


def group_reduction(symbol: str, memory: Memory) -> list[Operation]:
    """`__syncthreads_count` and its kin, as steps that each follow a barrier. Empty for any other function."""
    if not (name := re.fullmatch(r"__ockl_wgred_(add|and|or)_i32", symbol)):
        return []
    word = DataType(32)
    total = scalar(memory.add_copied(symbol, 4, Sharing.WORK_GROUP).address, word)
    neutral = scalar(0xFFFFFFFF if name[1] == "and" else 0, word)
    combine = read_modify_write(memory, AtomicOp[name[1].upper()], word)
    return [
        lambda running, value: memory.store(running, neutral, total, word),
        lambda running, value: combine(running, total, value),
        lambda running, value: memory.load(running, total, word),
    ]


def _by_dimension(query: _Query, beyond: int, kind: DataType) -> Operation:
    def compute(running: Running, dimension: Array) -> Array:
        answer = np.full((1, 1), beyond, kind.dtype)
        for axis in range(3):
            if (is_asked := dimension == axis).any():
                answer = np.where(is_asked, np.asarray(query(running, axis), kind.dtype), answer)
        return answer

    return compute


def _product(factor: DataType, *, is_signed: bool) -> Operation:
    """The low word for 24-bit factors, and the high word for 32-bit ones."""

    def compute(running: Running, *operands: Array) -> Array:
        left, right = (signed(wrap(x, factor), factor) if is_signed else wrap(x, factor) for x in operands)
        return wrap(left.astype(np.int64) * right >> (32 if factor.bits == 32 else 0), DataType(32))

    return compute
