"""LLVM's instructions that only compute: each builder takes types and returns a function of arrays.

Where LLVM gives poison, any value will do. Lanes that are off compute on whatever they hold, so nothing here may raise.
"""

from collections.abc import Callable, Sequence

import numpy as np

from hotfold.gpu.simulator.datatypes import Array, Data, DataType, Operation, bitcast, signed, stack, unsigned, wrap
from hotfold.llvm.ir.enums import IntPredicate, Opcode


def _nonzero(divisor: Array) -> Array:
    return np.where(divisor == 0, np.ones_like(divisor), divisor)


def _remainder_toward_zero(left: Array, right: Array) -> Array:
    if left.dtype != object:
        return np.asarray(np.fmod(left, right))
    magnitude = abs(left) % abs(right)
    return np.where(left < 0, -magnitude, magnitude)


def _divide_toward_zero(left: Array, right: Array) -> Array:
    return np.asarray((left - _remainder_toward_zero(left, right)) // right)


_DIRECT: dict[int, Operation] = {
    Opcode.FADD: np.add,
    Opcode.FSUB: np.subtract,
    Opcode.FMUL: np.multiply,
    Opcode.FDIV: np.divide,
    Opcode.FREM: np.fmod,
    Opcode.FNEG: np.negative,
    Opcode.AND: np.bitwise_and,
    Opcode.OR: np.bitwise_or,
    Opcode.XOR: np.bitwise_xor,
}
_UNSIGNED: dict[int, Operation] = {
    Opcode.ADD: np.add,
    Opcode.SUB: np.subtract,
    Opcode.MUL: np.multiply,
    Opcode.SHL: np.left_shift,
    Opcode.LSHR: np.right_shift,
    Opcode.UDIV: np.floor_divide,
    Opcode.UREM: np.remainder,
}
_SIGNED: dict[int, Operation] = {
    Opcode.ASHR: np.right_shift,
    Opcode.SDIV: _divide_toward_zero,
    Opcode.SREM: _remainder_toward_zero,
}
OPERATORS = frozenset({*_DIRECT, *_UNSIGNED, *_SIGNED})


def operator(opcode: int, kind: DataType) -> Operation:
    if opcode in _DIRECT:
        return _DIRECT[opcode]
    if opcode in _UNSIGNED and kind.is_native:
        return _UNSIGNED[opcode]
    compute = on_signed(_SIGNED[opcode], kind) if opcode in _SIGNED else on_unsigned(_UNSIGNED[opcode], kind)
    if kind.bits <= 64 or opcode in (Opcode.ADD, Opcode.SUB, Opcode.MUL):
        return compute
    # Unlike numpy's integers, Python's raise on a zero divisor, and would carry out a huge shift.
    if opcode in (Opcode.SHL, Opcode.LSHR, Opcode.ASHR):
        return lambda left, right: compute(left, right % kind.bits)
    return lambda left, right: compute(left, _nonzero(right))


def on_signed(function: Operation, kind: DataType) -> Operation:
    return lambda *operands: wrap(function(*[signed(operand, kind) for operand in operands]), kind)


def on_unsigned(function: Operation, kind: DataType) -> Operation:
    return lambda *operands: wrap(function(*map(unsigned, operands)), kind)


_ORDERS: dict[str, Operation] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
    "LT": np.less,
    "LE": np.less_equal,
}


def compare_integers(predicate: int, kind: DataType) -> Operation:
    name = IntPredicate(predicate).name
    compare = _ORDERS[name[-2:]]
    return (lambda left, right: compare(signed(left, kind), signed(right, kind))) if name[0] == "S" else compare


# LLVM numbers its predicates by what makes them true: 1 equal, 2 greater, 4 less, 8 unordered.
_ORDERED: list[Operation] = [
    lambda left, right: (left < right) & False,
    np.equal,
    np.greater,
    np.greater_equal,
    np.less,
    np.less_equal,
    lambda left, right: (left < right) | (left > right),
    lambda left, right: (left == left) & (right == right),
]


def compare_floats(predicate: int) -> Operation:
    if predicate < 8:
        return _ORDERED[predicate]
    opposite = _ORDERED[15 - predicate]
    return lambda left, right: ~opposite(left, right)


_RESIZES = (Opcode.TRUNC, Opcode.ZEXT, Opcode.PTRTOINT, Opcode.PTRTOADDR, Opcode.INTTOPTR, Opcode.ADDRSPACECAST)
_CASTS: dict[int, Callable[[Array, DataType, DataType], Array]] = {
    **dict.fromkeys(_RESIZES, lambda value, source, target: wrap(value, target)),
    **dict.fromkeys(
        (Opcode.FPTRUNC, Opcode.FPEXT, Opcode.UITOFP), lambda value, source, target: value.astype(target.dtype)
    ),
    Opcode.SEXT: lambda value, source, target: wrap(signed(value, source), target),
    Opcode.SITOFP: lambda value, source, target: signed(value, source).astype(target.dtype),
    Opcode.FPTOUI: lambda value, source, target: to_integer(value, target, is_signed=False),
    Opcode.FPTOSI: lambda value, source, target: to_integer(value, target, is_signed=True),
    Opcode.BITCAST: bitcast,
}
CASTS = frozenset(_CASTS)


def cast(opcode: int, source: DataType, target: DataType) -> Operation:
    convert = _CASTS[opcode]
    return lambda value: convert(value, source, target)


def to_integer(value: Array, target: DataType, *, is_signed: bool) -> Array:
    """Saturates, and turns NaN into 0, as the hardware does. LLVM's expansion of division relies on that."""
    limit = 1 << (min(target.bits, 64) - is_signed)
    container = np.int64 if is_signed else np.uint64
    wide = value.astype(np.float64)
    result = np.maximum(wide, -limit if is_signed else 0, dtype=np.float64).astype(container)
    result[wide >= float(limit)] = limit - 1
    result[wide != wide] = 0
    return wrap(result, target)


def select(condition: Array, chosen: Data, other: Data) -> Data:
    if isinstance(chosen, tuple):
        return tuple(select(condition, *pair) for pair in zip(chosen, other, strict=True))
    if chosen.dtype == bool:
        return (condition & chosen) | (~condition & other)  # Much quicker than `where` when lanes disagree.
    return np.where(condition, chosen, other)


def element_address(offset: int, scaled: Sequence[tuple[int, DataType]], pointer: DataType) -> Operation:
    """`getelementptr`: a constant byte offset, and the stride and type of each other index."""
    constant = np.full((1, 1), offset % (1 << pointer.bits), pointer.dtype)
    strides = [(np.full((1, 1), stride, pointer.dtype), kind) for stride, kind in scaled]

    def compute(address: Array, *indices: Array) -> Array:
        if offset:
            address = address + constant
        for index, (stride, kind) in zip(indices, strides, strict=True):
            address = address + (index if kind.bits == pointer.bits else wrap(signed(index, kind), pointer)) * stride
        return address

    return compute


def extract_element(vector: Array, index: Array) -> Array:
    positions = np.minimum(index.astype(np.uint64), len(vector) - 1).astype(np.intp)
    if positions.size == 1:
        return np.asarray(vector[positions.item()])
    return np.take_along_axis(vector, positions[np.newaxis], axis=0).squeeze(0)


def insert_element(vector: Array, element: Array, index: Array) -> Array:
    if index.size == 1:
        return stack([element if position == index.item() else old for position, old in enumerate(vector)])
    return np.where(np.arange(len(vector), dtype=np.uint64).reshape(-1, 1, 1) == index, element, vector)


def shuffle(choices: Sequence[int]) -> Operation:
    def compute(first: Array, second: Array) -> Array:
        elements = [*first, *second]
        return stack([elements[max(choice, 0)] for choice in choices])

    return compute


def extract_value(path: Sequence[int]) -> Operation:
    def compute(whole: Data) -> Data:
        for position in path:
            whole = whole[position]
        return whole

    return compute


def insert_value(path: Sequence[int]) -> Operation:
    if not path:
        return lambda whole, part: part
    position, inner = path[0], insert_value(path[1:])
    return lambda whole, part: (*whole[:position], inner(whole[position], part), *whole[position + 1 :])
