"""`mfma` and `wmma`: D = A * B + C, for matrices that lie spread over the lanes of a wave.

A lane holds part of one row of A, and the matching part of one column of B and of one column of C. Sums are rounded
once, so a GPU's last bits may differ.
"""

import re

import numpy as np

from hotfold.gpu.simulator.calls import Call
from hotfold.gpu.simulator.datatypes import Array, DataType, Operation, bitcast, signed, widen_bfloat, wrap
from hotfold.gpu.simulator.waves import Running
from hotfold.gpu.target import generation

_NAME = re.compile(
    r"llvm\.amdgcn\.(?P<family>mfma|wmma)\.(f16|f32|f64|i32)\.(?P<size>4|16|32)x(?P=size)x(?P<depth>\d+)"
    r"\.?(?P<element>f16|bf16|f32|xf32|f64|i8|iu8)(\.1k)?(\.v\d+\w+)*"
)
_FLOAT_BITS = {"f16": 16, "f32": 32, "xf32": 32, "f64": 64}


def matrix_intrinsic(call: Call) -> Operation | None:
    if not (name := _NAME.fullmatch(call.symbol)):
        return None
    size, element = int(name["size"]), name["element"]
    if name["family"] == "wmma":
        return _wmma(call, element) if name["depth"] == "16" else None
    if generation(call.gpu) != 9:
        raise call.refusal(f"on {call.gpu}, which lacks it (is --mcpu right?)")
    if size == 4 and element != "f64" and not call.constant(5):
        return _sixteen_blocks(call, element)
    if call.result.length * call.lanes != size * size or any(call.constants[3:]):
        raise call.refusal("on several blocks, or with lanes broadcast")
    # A lane has runs of four rows of D, or of one for doubles. Each further `size` lanes have the next run.
    run, item, part = 1 if element == "f64" else 4, *np.ogrid[: call.result.length, : call.lanes // size]
    rows = (item // run * (call.lanes // size) + part) * run + item % run

    def compute(running: Running, a: Array, b: Array, c: Array, *controls: Array) -> Array:
        left, right = (_numbers(running, x, call.operands[0], element, is_signed=True) for x in (a, b))
        return _add(_product(left, right, size, rows), c, call.result)

    return compute


def _sixteen_blocks(call: Call, element: str) -> Operation:
    """Each four lanes have a product of their own. Within a run of blocks, all may take one block's A."""
    run = 1 << min(call.constant(3), 4)
    sources = np.arange(16) // run * run + call.constant(4) % run

    def compute(running: Running, a: Array, b: Array, c: Array, *controls: Array) -> Array:
        left, right = (_numbers(running, x, call.operands[0], element, is_signed=True) for x in (a, b))
        left, right = (x.reshape(len(x), -1, 16, 4) for x in (left, right))
        product = np.einsum("kwbi,kwbj->iwbj", left[:, :, sources], right)
        return _add(product.reshape(4, -1, 64), c, call.result)

    return compute


def _wmma(call: Call, element: str) -> Operation:
    has_copies = generation(call.gpu) == 11  # Both halves of a wave then hold all of A and B.
    is_integer = element == "iu8"
    at = (1, 3, 4) if is_integer else (0, 1, 2)
    signs = (call.constant(0), call.constant(2)) if is_integer else (1, 1)
    bits = call.operands[at[0]].total_bits, call.result.total_bits
    expected = (16 if has_copies else 8) * (8 if is_integer else 16), 8 * (32 if has_copies else call.result.bits)
    if generation(call.gpu) < 11 or call.lanes != 32 or bits != expected:
        raise call.refusal(f"in a form that is not for {call.gpu} with 32 lanes (is --mcpu right?)")
    if is_integer and call.constant(5):
        raise call.refusal("with clamping")
    item, part = np.ogrid[:8, :2]
    rows = item * 2 + part if has_copies else part * 8 + item
    # Sixteen halves have room for two results.
    items = slice(call.constant(3), None, 2) if call.result.length == 16 else slice(None)

    def compute(running: Running, *operands: Array) -> Array:
        left, right = (
            _numbers(running, operands[n], call.operands[n], element, bool(s))
            for n, s in zip(at[:2], signs, strict=True)
        )
        if has_copies:
            for matrix in (left, right):
                differs = (matrix != np.roll(matrix, 16, -1)) & (matrix == matrix)
                running.forbid(
                    differs.any(axis=0), "gives wmma other operands than the lane 16 away, which is undefined"
                )
            left, right = left[..., :16], right[..., :16]
        result = np.broadcast_to(operands[at[2]], (call.result.length, *running.active.shape)).copy()
        result[items] = _add(_product(left, right, 16, rows), result[items], call.result)
        return result

    return compute


def _numbers(running: Running, value: Array, kind: DataType, element: str, is_signed: bool) -> Array:
    """As doubles, by (item, wave, lane)."""
    is_partial = running.active.any(axis=1, keepdims=True) & ~running.active
    running.forbid(is_partial, "is off during a matrix instruction, which needs the whole wave")
    bits = _FLOAT_BITS.get(element, 16 if element == "bf16" else 8)
    items = bitcast(value, kind, DataType(bits, length=kind.total_bits // bits))
    if element == "xf32":
        items = items & np.uint32(0xFFFFE000)
    if element in _FLOAT_BITS:
        items = items.view(f"f{bits // 8}")
    elif element == "bf16":
        items = widen_bfloat(items)
    elif is_signed:
        items = items.view(np.int8)
    return np.broadcast_to(items.astype(np.float64), (len(items), *running.active.shape))


def _product(left: Array, right: Array, size: int, rows: Array) -> Array:
    """`rows` gives the row of D for each item and each run of `size` lanes."""
    waves = left.shape[1]
    a, b = (x.reshape(len(x), waves, -1, size).transpose(1, 0, 2, 3).reshape(waves, -1, size) for x in (left, right))
    product: Array = (a.transpose(0, 2, 1) @ b)[:, rows]
    return product.transpose(1, 0, 2, 3).reshape(len(rows), waves, -1)


def _add(product: Array, addend: Array, kind: DataType) -> Array:
    if kind.is_float:
        return np.asarray(product + addend, kind.dtype)
    return wrap(product.astype(np.int64) + signed(addend, kind), kind)
