"""Constants, and the instructions that only compute. A constant expression is such an instruction, run once."""

import ctypes
from collections.abc import Callable

import numpy as np

from hotfold.gpu.names import plain_name, variable_name
from hotfold.gpu.simulator import arithmetic
from hotfold.gpu.simulator.datatypes import (
    Array,
    Data,
    DataType,
    Operation,
    UnsupportedError,
    as_float,
    round_to_bfloat,
    scalar,
    stack,
    through_floats,
    zero,
)
from hotfold.gpu.simulator.layout import Layout
from hotfold.gpu.simulator.memory import Memory, Sharing
from hotfold.gpu.sources import aggregate_indices
from hotfold.gpu.target import AddressSpace
from hotfold.llvm.ir import values
from hotfold.llvm.ir.capi import Bool, CApi, Double, Int, Pointer, Unsigned, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode, TypeKind, ValueKind

MAX_VARIABLE_BYTES = 1 << 30
_ZEROS = (ValueKind.UNDEF, ValueKind.POISON, ValueKind.CONSTANT_AGGREGATE_ZERO, ValueKind.CONSTANT_POINTER_NULL)
_COMPOUNDS = (TypeKind.STRUCT, TypeKind.ARRAY, TypeKind.VECTOR)
_PLAIN: dict[int, Operation] = {
    Opcode.SELECT: arithmetic.select,
    Opcode.FREEZE: lambda value: value,
    Opcode.EXTRACTELEMENT: arithmetic.extract_element,
    Opcode.INSERTELEMENT: arithmetic.insert_element,
}


class _Constants(CApi):
    GetConstOpcode: Callable[[Value], Int]
    ConstRealGetDouble: Callable[[Value, Pointer], Double]
    GetAggregateElement: Callable[[Value, Unsigned], Value]
    IsGlobalConstant: Callable[[Value], Bool]
    GetFCmpPredicate: Callable[[Value], Int]
    GetNumMaskElements: Callable[[Value], Unsigned]
    GetMaskValue: Callable[[Value, Unsigned], Int]


_api = _Constants()


def pad_for_wide_loads(data: Array) -> Array:
    """llc widens a narrow load from constant memory to a whole 32-bit word."""
    return np.concatenate([data, np.zeros(-len(data) % 4, np.uint8)])


def _arithmetic(user: Value, opcode: int, operand: DataType, result: DataType) -> Operation:
    if operand.fields is not None or result.fields is not None:
        raise UnsupportedError("the bits of a buffer resource")
    if opcode == Opcode.ICMP:
        return arithmetic.compare_integers(llvm.GetICmpPredicate(user), operand)
    if opcode == Opcode.FCMP:
        return arithmetic.compare_floats(_api.GetFCmpPredicate(user))
    return (
        arithmetic.cast(opcode, operand, result) if opcode in arithmetic.CASTS else arithmetic.operator(opcode, result)
    )


class Computations:
    def __init__(self, layout: Layout, memory: Memory) -> None:
        self.variables: dict[str, Array] = {}  # The bytes of each global variable in use, by symbol.
        self._layout = layout
        self._memory = memory
        self._addresses: dict[Value, int] = {}

    def operation(self, user: Value, opcode: int) -> tuple[Operation, list[Value]]:
        """The function that an instruction computes, and the operands to give it."""
        operands = values.operands(user)
        if opcode == Opcode.ADDRSPACECAST:
            return self._change_address_space(user, operands[0]), operands
        if opcode == Opcode.BITCAST:
            return arithmetic.cast(opcode, self._layout.of(operands[0]), self._layout.of(user)), operands
        if opcode in arithmetic.OPERATORS or opcode in arithmetic.CASTS or opcode in (Opcode.ICMP, Opcode.FCMP):
            kinds, result = [self._layout.of(each) for each in operands], self._layout.of(user)
            return through_floats(
                _arithmetic(user, opcode, as_float(kinds[0]), as_float(result)), kinds, result
            ), operands
        if opcode == Opcode.GETELEMENTPTR:
            return self._element_address(user, operands)
        if opcode == Opcode.SHUFFLEVECTOR:
            choices = [_api.GetMaskValue(user, index) for index in range(_api.GetNumMaskElements(user))]
            return arithmetic.shuffle(choices), operands
        if opcode == Opcode.EXTRACTVALUE:
            return arithmetic.extract_value(aggregate_indices(user)), operands
        if opcode == Opcode.INSERTVALUE:
            return arithmetic.insert_value(aggregate_indices(user)), operands
        if opcode in _PLAIN:
            return _PLAIN[opcode], operands
        raise UnsupportedError(f"the instruction {Opcode(opcode).name.lower()}")

    def _change_address_space(self, user: Value, pointer: Value) -> Operation:
        source, target = self._layout.of(pointer), self._layout.of(user)
        if source.fields is not None or target.fields is not None:
            raise UnsupportedError("the bits of a buffer resource")
        # The null pointer of local and private memory has all bits set.
        old_null, new_null = (scalar(0xFFFFFFFF if kind.bits == 32 else 0, kind) for kind in (source, target))
        return lambda address: np.where(address == old_null, new_null, address.astype(target.dtype))

    def _element_address(self, user: Value, operands: list[Value]) -> tuple[Operation, list[Value]]:
        layout = self._layout
        pointee = llvm.GetGEPSourceElementType(user)
        offset, scaled, variables = 0, [], []
        for depth, index in enumerate(operands[1:]):
            if depth and llvm.GetTypeKind(pointee) == TypeKind.STRUCT:
                field_offset, pointee = layout.field(pointee, int(self.constant(index).flat[0]))
                offset += field_offset
                continue
            pointee = llvm.GetElementType(pointee) if depth else pointee
            if llvm.IsAConstantInt(index) and not layout.of(index).length and layout.of(index).bits <= 64:
                offset += llvm.ConstIntGetSExtValue(index) * layout.size_bytes(pointee)
            else:
                scaled.append((layout.size_bytes(pointee), layout.of(index)))
                variables.append(index)
        return arithmetic.element_address(offset, scaled, layout.of(user)), [operands[0], *variables]

    def constant(self, value: Value) -> Data:
        what, kind = llvm.GetValueKind(value), self._layout.of(value)
        if what in _ZEROS:
            return zero(kind)
        if what == ValueKind.GLOBAL_VARIABLE:
            return scalar(self._address_of(value), kind)
        if what == ValueKind.CONSTANT_EXPR:
            operation, operands = self.operation(value, _api.GetConstOpcode(value))
            return operation(*map(self.constant, operands))
        if kind.fields is not None:
            return tuple(self.constant(_api.GetAggregateElement(value, index)) for index in range(len(kind.fields)))
        if kind.length:
            return stack([self.constant(_api.GetAggregateElement(value, index)) for index in range(kind.length)])
        if what == ValueKind.CONSTANT_FP:
            number = scalar(_api.ConstRealGetDouble(value, ctypes.byref(ctypes.c_int())), as_float(kind))
            return round_to_bfloat(number) if kind.is_bfloat else number
        if what == ValueKind.CONSTANT_INT:
            if kind.bits > 64:  # The C API reads only 64 bits.
                return scalar(int(values.text_of(value).split()[-1]) % (1 << kind.bits), kind)
            return scalar(llvm.ConstIntGetZExtValue(value), kind)
        raise UnsupportedError(f"the address of {plain_name(values.name_of(value)) or 'a label'}")

    def _address_of(self, variable: Value) -> int:
        if variable in self._addresses:
            return self._addresses[variable]
        name = plain_name(values.name_of(variable))
        size_bytes = self._layout.size_bytes(llvm.GlobalGetValueType(variable))
        if size_bytes > MAX_VARIABLE_BYTES:
            raise UnsupportedError(f"the variable {name}, which is larger than {MAX_VARIABLE_BYTES >> 20} MiB")
        if llvm.GetPointerAddressSpace(llvm.TypeOf(variable)) != AddressSpace.LOCAL:
            data = self.variables[values.name_of(variable)] = pad_for_wide_loads(np.zeros(size_bytes, np.uint8))
            is_writable = not _api.IsGlobalConstant(variable)
            self._addresses[variable] = self._memory.add_shared(name, data, is_writable=is_writable).address
            if contents := llvm.GetInitializer(variable):  # Last, since it may point to the variable.
                self._initialize(data, contents)
        else:
            local = self._memory.add_copied(
                f"the local variable {variable_name(values.name_of(variable))}", size_bytes, Sharing.WORK_GROUP
            )
            self._addresses[variable] = local.address
        return self._addresses[variable]

    def _initialize(self, data: Array, value: Value) -> None:
        type_ = llvm.TypeOf(value)
        if llvm.GetValueKind(value) in _ZEROS:
            return
        if llvm.GetTypeKind(type_) in _COMPOUNDS:
            for index in range(self._layout.count_fields(type_)):
                self._initialize(data[self._layout.field(type_, index)[0] :], _api.GetAggregateElement(value, index))
            return
        number, size_bytes = self.constant(value), self._layout.size_bytes(type_)
        encoded = number.item().to_bytes(size_bytes, "little") if number.dtype == object else number.tobytes()
        data[: len(encoded)] = np.frombuffer(encoded, np.uint8)
