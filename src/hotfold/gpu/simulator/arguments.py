"""Checking a launch's values against the kernel's parameters and variables, and laying them out as it reads them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotfold.gpu.results import BufferKey
from hotfold.gpu.simulator.computations import pad_for_wide_loads
from hotfold.gpu.simulator.datatypes import Array, Data, DataType, round_to_bfloat
from hotfold.gpu.simulator.fields import Field, repeat
from hotfold.gpu.simulator.memory import MAX_SMALL_OBJECT_BYTES, Memory, Sharing
from hotfold.gpu.simulator.parameters import Parameter
from hotfold.gpu.target import AddressSpace
from hotfold.support.errors import HotfoldError


@dataclass(frozen=True, slots=True)
class LocalMemory:
    """The argument for a `local` pointer: that many bytes for each work-group."""

    size_bytes: int


Argument: TypeAlias = int | float | Sequence[int | float | NDArray[Any]] | NDArray[Any] | LocalMemory

_SEGMENT_PADDING = 64  # llc merges and widens the loads of arguments.
_MEMBERS_SHOWN = 12


class _MismatchError(Exception):
    """The message completes a sentence about an argument."""


class Binding:
    """The memory that a launch starts with."""

    def __init__(self, memory: Memory, parameters: list[Parameter], subject: str) -> None:
        self._memory = memory
        self._parameters = parameters
        self._subject = subject
        end = max((each.field.offset + each.field.size_bytes for each in parameters), default=0)
        self.segment = memory.add_shared("the arguments", np.zeros(end + _SEGMENT_PADDING, np.uint8), is_writable=False)
        self.buffers: dict[BufferKey, Array] = {}
        self._shared: dict[int, tuple[int, Array]] = {}  # By identity: an array that is passed twice is one buffer.

    def bind(self, arguments: Sequence[Argument]) -> list[Data]:
        """Fill the argument segment. Returns the values of the parameters, which the kernel may also use directly."""
        needed = list(self._parameters)
        while needed and needed[-1].is_optional:
            needed.pop()
        if not len(needed) <= len(arguments) <= len(self._parameters):
            raise HotfoldError(
                f"{self._subject} takes {len(needed)} arguments ({', '.join(str(each.field) for each in needed)}), "
                f"not {len(arguments)}; give one --arg for each, in order."
            )
        for number, (parameter, argument) in enumerate(zip(self._parameters, arguments, strict=False)):
            field = parameter.field
            try:
                self._write(self.segment.data, field, argument, number)
            except _MismatchError as error:
                raise HotfoldError(f"{self._subject}: argument {number + 1}, for {field}, {error}.") from None
        return [
            np.full((1, 1), self.segment.address + each.field.offset, each.kind.dtype)
            if each.is_by_reference
            else _decode(self.segment.data[each.field.offset :], each.kind)
            for each in self._parameters
        ]

    def set_variable(self, data: Array, field: Field, value: Argument) -> None:
        """What an array leaves over keeps its contents, as after a shorter copy from the host."""
        if isinstance(value, np.ndarray) and field.space is None and field.parts is None:
            field = replace(field, parts=(replace(field, name=""),))  # So that its type must fit, and it can be saved.
        try:
            self._write(data, field, value, field.name)
        except _MismatchError as error:
            raise HotfoldError(f"{self._subject}: the value for {field} {error}.") from None
        if isinstance(value, np.ndarray) and field.space is None:
            dtype = _native(value).dtype
            self.buffers[field.name] = data[: value.nbytes].view(dtype).reshape(value.shape)

    def _write(self, data: Array, field: Field, value: Argument, key: BufferKey) -> None:
        if field.parts is not None and not isinstance(value, np.ndarray):
            self._write_parts(data, field, value, key)
            return
        if isinstance(value, np.ndarray) and field.parts is not None:
            encoded = _whole_object(field, value)
        elif field.kind is None:
            raise _MismatchError("has a type that takes no number; give the whole object as an array (.npy)")
        elif field.space is None:
            encoded = _numbers(value, field.kind).tobytes()
        else:
            encoded = np.array(self._address(field, value, key), field.kind.dtype).tobytes()
        data[field.offset : field.offset + len(encoded)] = np.frombuffer(encoded, np.uint8)

    def _write_parts(self, data: Array, field: Field, value: Argument, key: BufferKey) -> None:
        leaves, items = list(field.leaves()), list(value) if isinstance(value, Sequence) else [value]
        if not leaves and items == [0]:  # Such as a function object.
            return
        if len(items) > len(leaves) or (len(items) < len(leaves) and not field.is_array):
            names = ",".join(leaf.name for leaf in leaves[:_MEMBERS_SHOWN]) + ",..." * (len(leaves) > _MEMBERS_SHOWN)
            raise _MismatchError(
                f"must be the list {names or 0}, or an array (.npy) that holds its {field.size_bytes} bytes"
            )
        for place, (leaf, item) in enumerate(zip(leaves, items, strict=False)):
            try:
                self._write(data, leaf, item, key if isinstance(key, tuple) else (key, place))
            except _MismatchError as error:
                raise _MismatchError(f"has {leaf}, which {error}") from None

    def _address(self, field: Field, value: Argument, key: BufferKey) -> int:
        if field.space == AddressSpace.LOCAL:
            if not isinstance(value, LocalMemory) or not 0 < value.size_bytes <= MAX_SMALL_OBJECT_BYTES:
                raise _MismatchError(f"must be local:BYTES, with BYTES from 1 to {MAX_SMALL_OBJECT_BYTES}")
            return self._memory.add_copied(field.name, value.size_bytes, Sharing.WORK_GROUP).address
        if isinstance(value, np.ndarray):
            return self._buffer(field, value, key)
        if isinstance(value, int) and value == 0:
            return 0
        target = field.target
        leaves = list(target.leaves()) if target else []
        if not target or not isinstance(value, Sequence) or all(leaf.space is None for leaf in leaves):
            raise _MismatchError("must be an array (a .npy file), or 0 for a null pointer")
        # No array can hold pointers, so a list gives what is pointed to.
        count, rest = divmod(len(value), len(leaves))
        whole = replace(target if rest or count == 1 else repeat(target, count), name=field.name)
        data = np.zeros(whole.size_bytes, np.uint8)
        self._write_parts(data, whole, value, key)
        return self._memory.add_shared(field.name, data, is_writable=True).address

    def _buffer(self, field: Field, array: Array, key: BufferKey) -> int:
        _check_element_type(field.target, array.dtype)
        if id(array) not in self._shared:
            buffer = _native(array)
            data = buffer.reshape(-1).view(np.uint8)
            if field.space == AddressSpace.CONSTANT and len(data) % 4:
                data = pad_for_wide_loads(data)
                buffer = data[: buffer.nbytes].view(buffer.dtype).reshape(buffer.shape)
            self._shared[id(array)] = self._memory.add_shared(field.name, data, is_writable=True).address, buffer
        address, self.buffers[key] = self._shared[id(array)]
        return address


def _decode(data: Array, kind: DataType) -> Data:
    if kind.fields is not None:
        return tuple(_decode(data[offset:], part) for offset, part in kind.fields)
    numbers = data[: kind.dtype.itemsize * (kind.length or 1)].copy().view(kind.dtype)
    return numbers.reshape((-1, 1, 1) if kind.length else (1, 1))


def _native(array: Array) -> Array:
    """A copy in row-major order and this machine's byte order."""
    if array.dtype.hasobject:
        raise _MismatchError("holds Python objects; give it a numeric type")
    return array.astype(array.dtype.newbyteorder("="), order="C", subok=False)


def _whole_object(field: Field, array: Array) -> bytes:
    _check_element_type(field, array.dtype)
    if array.nbytes > field.size_bytes or (array.nbytes < field.size_bytes and not field.is_array):
        raise _MismatchError(f"must be an array (.npy) that holds its {field.size_bytes} bytes, not {array.nbytes}")
    return _native(array).tobytes()


def _check_element_type(element: Field | None, dtype: np.dtype[Any]) -> None:
    """Catch the usual slip: numpy's default 64-bit types for 32-bit elements. Bytes and records pass as anything."""
    leaves = list(element.leaves()) if element else []
    kinds = {leaf.kind and leaf.kind.element for leaf in leaves}
    if len(kinds) != 1 or not (kind := kinds.pop()) or dtype.kind in "VS" or dtype == np.uint8:
        return
    if any(leaf.space is not None for leaf in leaves):
        raise _MismatchError("holds pointers, so it must be a list of arrays, such as a.npy,b.npy")
    is_unsigned = kind.is_bfloat or re.match("u", leaves[0].declared_type)
    wanted = kind.dtype if kind.is_float or is_unsigned else np.dtype(f"i{kind.dtype.itemsize}")
    if kind.bits > 8 and (dtype.itemsize != wanted.itemsize or dtype.kind not in ("f" if kind.is_float else "iu")):
        remedy = "give the upper half of each float32" if kind.is_bfloat else f"convert it with astype(numpy.{wanted})"
        raise _MismatchError(f"holds {dtype.name}, not {wanted.name}; {remedy}")


def _numbers(argument: Argument, kind: DataType) -> Array:
    count = kind.length or 1
    numbers = [] if isinstance(argument, LocalMemory) else np.array(argument, object).reshape(-1).tolist()
    if len(numbers) != count or not all(isinstance(number, int | float | np.number) for number in numbers):
        raise _MismatchError(
            "must be a number" if count == 1 else f"must be {count} numbers, such as {'1,' * (count - 1)}1"
        )
    if kind.is_float or kind.is_bfloat:
        dtype = np.dtype(np.float32) if kind.is_bfloat else kind.dtype
        if any(float(np.finfo(dtype).max) < abs(number) < float("inf") for number in numbers):
            raise _MismatchError(f"is too large for {kind.bits} bits")
        return round_to_bfloat(np.array(numbers, dtype)) if kind.is_bfloat else np.array(numbers, dtype)
    if kind.bits > 64:
        raise _MismatchError("is wider than the 64 bits that can be given")
    if not all(number % 1 == 0 and -(1 << kind.bits - 1) <= number < 1 << kind.bits for number in numbers):
        raise _MismatchError(f"must be a whole number that fits {kind.bits} bits")
    return np.array([int(number) % (1 << kind.bits) for number in numbers], kind.dtype)
