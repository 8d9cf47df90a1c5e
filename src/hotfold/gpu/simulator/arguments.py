"""Checking a launch's arguments against the kernel's parameters, and laying them out as the kernel reads them."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotfold.gpu.debuginfo import SourceMap
from hotfold.gpu.simulator.computations import pad_for_wide_loads
from hotfold.gpu.simulator.datatypes import Array, DataType, UnsupportedError
from hotfold.gpu.simulator.layout import Layout
from hotfold.gpu.simulator.memory import MAX_SMALL_OBJECT_BYTES, Memory, Sharing
from hotfold.gpu.simulator.waves import Grid
from hotfold.gpu.target import AddressSpace
from hotfold.llvm.ir import attributes, values
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import TypeKind
from hotfold.llvm.ir.metadata import attached_items, string_item
from hotfold.llvm.ir.module import Module
from hotfold.support.errors import HotfoldError


@dataclass(frozen=True, slots=True)
class LocalMemory:
    """The argument for a `local` pointer: that many bytes for each work-group."""

    size_bytes: int


Argument: TypeAlias = int | float | Sequence[int | float] | NDArray[Any] | LocalMemory

_ELEMENTS = {"char": "i1", "short": "i2", "int": "i4", "long": "i8", "half": "f2", "float": "f4", "double": "f8"}
_OPAQUE = re.compile(r"image\w*_t|sampler_t|queue_t|pipe\b")
_SEGMENT_PADDING = 64  # llc merges and widens the loads of arguments.


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    declared_type: str  # In OpenCL C, without typedefs, if known; otherwise in IR.
    kind: DataType
    space: int | None  # For a pointer.
    offset: int  # In the argument segment.
    size_bytes: int
    is_struct: bool

    def __str__(self) -> str:
        return f"{'local ' if self.space == AddressSpace.LOCAL else ''}{self.declared_type} {self.name}"


def read_parameters(module: Module, kernel: Value) -> list[Parameter]:
    layout = Layout(module)
    declared = [string_item(each) for each in attached_items(module, kernel, "kernel_arg_base_type") if each]
    names = SourceMap(module).parameter_names(kernel)
    # Without an operating system, the arguments come after nine words that describe the grid.
    offset = 0 if re.search("amdhsa|amdpal|mesa3d", module.triple) else 36
    parameters = []
    for number, value in enumerate(values.parameters(kernel)):
        place = attributes.parameter(number)
        by_reference = attributes.attribute_type(kernel, "byref", place)
        type_ = by_reference or llvm.TypeOf(value)
        name = names.get(number) or values.name_of(value) or f"#{number + 1}"
        text = declared[number] if number < len(declared) else values.type_text(type_)
        text = re.sub(r" __attribute__\(\(ext_vector_type\((\d+)\)\)\)", r"\1", text)
        if _OPAQUE.match(text):
            raise UnsupportedError(f"images or samplers ({text} {name})")
        stated = attributes.attribute_number(kernel, "align", place) if by_reference else None
        offset += -offset % (stated or layout.alignment(type_))
        is_pointer = llvm.GetTypeKind(type_) == TypeKind.POINTER
        space = llvm.GetPointerAddressSpace(type_) if is_pointer else None
        size_bytes = layout.size_bytes(type_)
        if layout.of(value).fields is not None:
            raise UnsupportedError(f"a struct parameter that is not passed by reference ({name})")
        parameters.append(Parameter(name, text, layout.of(value), space, offset, size_bytes, bool(by_reference)))
        offset += size_bytes
    return parameters


class Binding:
    """The memory that a launch starts with."""

    def __init__(self, memory: Memory, parameters: list[Parameter], grid: Grid, *, is_opencl: bool) -> None:
        self._memory = memory
        self._parameters = parameters
        end = max((each.offset + each.size_bytes for each in parameters), default=0)
        self._segment = memory.add_shared(
            "the arguments", np.zeros(end + _SEGMENT_PADDING, np.uint8), is_writable=False
        )
        # HSA's dispatch packet. libclc has a layout of its own for the hidden arguments: dimensions, then offsets.
        packet = struct.pack("<6H3I40x", 0, grid.dimensions, *grid.local_size, 0, *grid.global_size)
        hsa_hidden = struct.pack("<3I3H46xH190x", *grid.groups, *grid.local_size, grid.dimensions)
        hidden = struct.pack("<I12x", grid.dimensions) if is_opencl else hsa_hidden
        self.addresses = {
            "amdgcn.kernarg.segment.ptr": self._segment.address,
            "amdgcn.dispatch.ptr": self._constant("the dispatch packet", packet),
            "amdgcn.implicitarg.ptr": self._constant("the hidden arguments", hidden),
        }
        self.buffers: dict[int, Array] = {}
        self._shared: dict[int, tuple[int, Array]] = {}  # By identity: an array that is passed twice is one buffer.

    def _constant(self, name: str, data: bytes) -> int:
        return self._memory.add_shared(name, np.frombuffer(data, np.uint8), is_writable=False).address

    def bind(self, arguments: Sequence[Argument], subject: str) -> list[Array]:
        """Fill the argument segment. Returns the values of the parameters, which the kernel may also use directly."""
        if len(arguments) != len(self._parameters):
            raise HotfoldError(
                f"{subject} takes {len(self._parameters)} arguments ({', '.join(map(str, self._parameters))}), "
                f"not {len(arguments)}; give one --arg for each, in order."
            )
        bound = []
        for number, (parameter, argument) in enumerate(zip(self._parameters, arguments, strict=True)):
            try:
                bound.append(self._bind(number, parameter, argument))
            except _MismatchError as error:
                raise HotfoldError(f"{subject}: argument {number + 1}, for {parameter}, {error}.") from None
        return bound

    def _bind(self, number: int, parameter: Parameter, argument: Argument) -> Array:
        kind = parameter.kind
        if parameter.is_struct:
            if not isinstance(argument, np.ndarray) or argument.nbytes != parameter.size_bytes:
                raise _MismatchError(f"must be an array (.npy) that holds the struct's {parameter.size_bytes} bytes")
            encoded, value = (
                _native(argument).tobytes(),
                np.array([self._segment.address + parameter.offset], kind.dtype),
            )
        else:
            if parameter.space is None:
                value = _numbers(argument, kind)
            else:
                is_local = parameter.space == AddressSpace.LOCAL
                address = self._local(parameter, argument) if is_local else self._buffer(number, parameter, argument)
                value = np.array([address], kind.dtype)
            encoded = value.tobytes()
        self._segment.data[parameter.offset : parameter.offset + len(encoded)] = np.frombuffer(encoded, np.uint8)
        return value.reshape((-1, 1, 1) if kind.length else (1, 1))

    def _local(self, parameter: Parameter, argument: Argument) -> int:
        if not isinstance(argument, LocalMemory) or not 0 < argument.size_bytes <= MAX_SMALL_OBJECT_BYTES:
            raise _MismatchError(f"must be local:BYTES, with BYTES from 1 to {MAX_SMALL_OBJECT_BYTES}")
        return self._memory.add_copied(parameter.name, argument.size_bytes, Sharing.WORK_GROUP).address

    def _buffer(self, number: int, parameter: Parameter, argument: Argument) -> int:
        if not isinstance(argument, np.ndarray):
            raise _MismatchError("must be an array (a .npy file)")
        _check_element_type(parameter.declared_type, argument.dtype)
        if id(argument) not in self._shared:
            buffer = _native(argument)
            data = buffer.reshape(-1).view(np.uint8)
            if parameter.space == AddressSpace.CONSTANT and len(data) % 4:
                data = pad_for_wide_loads(data)
                buffer = data[: buffer.nbytes].view(buffer.dtype).reshape(buffer.shape)
            self._shared[id(argument)] = self._memory.add_shared(parameter.name, data, is_writable=True).address, buffer
        address, self.buffers[number] = self._shared[id(argument)]
        return address


class _MismatchError(Exception):
    """The message completes a sentence about an argument."""


def _native(array: Array) -> Array:
    """A copy in row-major order and this machine's byte order."""
    if array.dtype.hasobject:
        raise _MismatchError("holds Python objects; give it a numeric type")
    return array.astype(array.dtype.newbyteorder("="), order="C", subok=False)


def _check_element_type(declared: str, dtype: np.dtype[Any]) -> None:
    """Catch the usual slip: numpy's default 64-bit types for a 32-bit pointer. Bytes and records pass as anything."""
    pointee = re.fullmatch(r"(u?)([a-z]+)\d*\*", declared)
    if not pointee or pointee[2] not in _ELEMENTS or pointee[2] == "char" or dtype.kind == "V" or dtype == np.uint8:
        return
    wanted = np.dtype(_ELEMENTS[pointee[2]].replace("i", "u") if pointee[1] else _ELEMENTS[pointee[2]])
    if dtype.itemsize != wanted.itemsize or dtype.kind not in ("f" if wanted.kind == "f" else "iu"):
        raise _MismatchError(f"holds {dtype.name}, not {wanted.name}; convert it with astype(numpy.{wanted.name})")


def _numbers(argument: Argument, kind: DataType) -> Array:
    count = kind.length or 1
    numbers = [] if isinstance(argument, LocalMemory) else np.array(argument, object).reshape(-1).tolist()
    if len(numbers) != count or not all(isinstance(number, int | float | np.number) for number in numbers):
        raise _MismatchError(
            "must be a number" if count == 1 else f"must be {count} numbers, such as {'1,' * (count - 1)}1"
        )
    if kind.is_float:
        if any(float(np.finfo(kind.dtype).max) < abs(number) < float("inf") for number in numbers):
            raise _MismatchError(f"is too large for {kind.bits} bits")
        return np.array(numbers, kind.dtype)
    if not all(number % 1 == 0 and -(1 << kind.bits - 1) <= number < 1 << kind.bits for number in numbers):
        raise _MismatchError(f"must be a whole number that fits {kind.bits} bits")
    return np.array([int(number) % (1 << kind.bits) for number in numbers], kind.dtype)
