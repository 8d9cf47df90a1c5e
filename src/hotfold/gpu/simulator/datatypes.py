"""IR values as numpy arrays.

The last two axes of every array are (wave, lane). Either has length 1 where the value is the same along it, and a
vector has its elements on one more axis in front, so numpy's broadcasting does the rest. Integers and pointers are
unsigned, with any bits above their width zero. A struct or an array is a tuple. Arrays are never changed in place.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Data = Any  # An Array, or a tuple of Data.
Operation = Callable[..., Data]


class UnsupportedError(Exception):
    """The message names what the simulator cannot run."""


@dataclass(frozen=True, slots=True)
class DataType:
    bits: int = 0  # Of one element.
    is_float: bool = False
    length: int = 0  # Of a vector; 0 for anything else.
    fields: "tuple[tuple[int, DataType], ...] | None" = None  # Of a struct or an array, each after its byte offset.
    is_bfloat: bool = False  # numpy has no such type, so the array holds its bits, and `is_float` is false.

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtype(self.bits, self.is_float)

    @property
    def element(self) -> "DataType":
        return replace(self, length=0)

    @property
    def total_bits(self) -> int:
        return self.bits * (self.length or 1)

    @property
    def is_native(self) -> bool:
        """Whether an element fills its numpy type, so that numpy's own overflow is right."""
        return self.bits in (8, 16, 32, 64)


BFLOAT = DataType(16, is_bfloat=True)


@cache
def _dtype(bits: int, is_float: bool) -> np.dtype[Any]:
    if bits == 1:
        return np.dtype(bool)
    if bits > 64:
        return np.dtype(object)  # Python's integers: slow, but such widths are rare.
    return np.dtype(f"{'f' if is_float else 'u'}{max(1, 1 << (bits - 1).bit_length() - 3) if bits > 8 else 1}")


def scalar(number: float, kind: DataType) -> Array:
    return np.full((1, 1), number, kind.dtype)


def zero(kind: DataType) -> Data:
    if kind.fields is not None:
        return tuple(zero(field) for _, field in kind.fields)
    return np.zeros((kind.length, 1, 1) if kind.length else (1, 1), kind.dtype)


def stack(elements: list[Array]) -> Array:
    """A vector of scalars that need not have one shape."""
    return np.stack(np.broadcast_arrays(*elements))


def unsigned(value: Array) -> Array:
    """The value in a type that numpy can do arithmetic in, which `bool` is not."""
    return value.astype(np.uint8) if value.dtype == bool else value


def signed(value: Array, kind: DataType) -> Array:
    if kind.is_native:
        return value.view(f"i{kind.bits // 8}")
    sign = 1 << (kind.bits - 1)
    wide = value if kind.bits > 64 else value.astype(np.int64)
    result: Array = (wide ^ sign) - sign
    return result


def wrap(number: Array, kind: DataType) -> Array:
    """Any integers, modulo 2 to the width of `kind`."""
    mask = (1 << kind.bits) - 1
    if kind.bits > 64 or number.dtype == object:
        number = unsigned(number).astype(object) & mask
    elif not kind.is_native:
        number = number.astype(np.uint64) & np.uint64(mask)
    return number.astype(kind.dtype, copy=False)


def widen_bfloat(bits: Array) -> Array:
    wide: Array = bits.astype(np.uint32) << 16
    return wide.view(np.float32)


def round_to_bfloat(value: Array) -> Array:
    bits = value.astype(np.float32).view(np.uint32)
    rounded = np.where(value != value, bits | (bits << 16 != 0) * np.uint32(1 << 22), bits + 0x7FFF + (bits >> 16 & 1))
    return (rounded >> 16).astype(np.uint16)


def as_float(kind: DataType) -> DataType:
    """The type that arithmetic on `kind` is done in."""
    return DataType(32, True, kind.length) if kind.is_bfloat else kind


def through_floats(operation: Operation, operands: Sequence[DataType], result: DataType) -> Operation:
    """Make an operation that was built for the `as_float` types take and give bfloats."""
    if not any(kind.is_bfloat for kind in (*operands, result)):
        return operation

    def compute(*values: Array) -> Data:
        value = operation(*(widen_bfloat(x) if kind.is_bfloat else x for x, kind in zip(values, operands, strict=True)))
        return round_to_bfloat(value) if result.is_bfloat else value

    return compute


def bits_of(value: Array, kind: DataType) -> Array:
    return value.view(f"u{kind.bits // 8}") if kind.is_float else value


def bitcast(value: Array, source: DataType, target: DataType) -> Array:
    """Elements lie in little-endian order, as in memory."""
    if source.bits == target.bits and source.length == target.length:
        return value if source.is_float == target.is_float else value.view(target.dtype)
    piece_bits = math.gcd(source.bits, target.bits)
    elements = bits_of(value, source)
    pieces = [
        piece
        for element in (elements if source.length else [elements])
        for piece in split(element, source.bits, piece_bits)
    ]
    count = target.bits // piece_bits
    joined = [join(pieces[start : start + count], piece_bits) for start in range(0, len(pieces), count)]
    result = stack(joined) if target.length else joined[0]
    return result.view(target.dtype) if target.is_float else result


def split(value: Array, bits: int, piece_bits: int) -> list[Array]:
    """The pieces of integers, lowest first."""
    if bits == piece_bits:
        return [value]
    return [wrap(value >> shift, DataType(piece_bits)) for shift in range(0, bits, piece_bits)]


def join(pieces: list[Array], piece_bits: int) -> Array:
    whole = DataType(piece_bits * len(pieces))
    result = wrap(pieces[0], whole)
    for position, piece in enumerate(pieces[1:], 1):
        result = result | (wrap(piece, whole) << position * piece_bits)
    return result
