"""LLVM's types as the simulator's, with the sizes that the module's data layout gives them."""

from collections.abc import Callable
from dataclasses import replace

from hotfold.gpu.simulator.datatypes import BFLOAT, DataType, UnsupportedError
from hotfold.gpu.target import AddressSpace
from hotfold.llvm.ir import values
from hotfold.llvm.ir.capi import CApi, Handle, Type, Unsigned, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import TypeKind
from hotfold.llvm.ir.module import Module

MAX_AGGREGATE_FIELDS = 4096  # In a value. Objects in memory may be larger.
_FLOAT_BITS: dict[int, int] = {TypeKind.HALF: 16, TypeKind.FLOAT: 32, TypeKind.DOUBLE: 64}


class _Layouts(CApi):
    ABIAlignmentOfType: Callable[[Handle, Type], Unsigned]


_api = _Layouts()


class Layout:
    def __init__(self, module: Module) -> None:
        self._layout = llvm.GetModuleDataLayout(module.handle)
        self._known: dict[Type, DataType] = {}

    def size_bytes(self, type_: Type) -> int:
        return llvm.ABISizeOfType(self._layout, type_)

    def alignment(self, type_: Type) -> int:
        return _api.ABIAlignmentOfType(self._layout, type_)

    def count_fields(self, type_: Type) -> int:
        kind = llvm.GetTypeKind(type_)
        if kind == TypeKind.STRUCT:
            return llvm.CountStructElementTypes(type_)
        return llvm.GetArrayLength2(type_) if kind == TypeKind.ARRAY else llvm.GetVectorSize(type_)

    def field(self, type_: Type, index: int) -> tuple[int, Type]:
        """The byte offset and type of a part of a struct, an array or a vector."""
        if llvm.GetTypeKind(type_) == TypeKind.STRUCT:
            return llvm.OffsetOfElement(self._layout, type_, index), llvm.StructGetTypeAtIndex(type_, index)
        element = llvm.GetElementType(type_)
        return index * self.size_bytes(element), element

    def of(self, value: Value) -> DataType:
        return self.data_type(llvm.TypeOf(value))

    def data_type(self, type_: Type) -> DataType:
        if type_ not in self._known:
            self._known[type_] = self._convert(type_)
        return self._known[type_]

    def _convert(self, type_: Type) -> DataType:
        kind = llvm.GetTypeKind(type_)
        if kind == TypeKind.VOID:
            return DataType(fields=())
        if kind == TypeKind.INTEGER:
            return DataType(llvm.GetIntTypeWidth(type_))
        if kind in _FLOAT_BITS:
            return DataType(_FLOAT_BITS[kind], is_float=True)
        if kind == TypeKind.BFLOAT:
            return BFLOAT
        if kind == TypeKind.POINTER and llvm.GetPointerAddressSpace(type_) == AddressSpace.RESOURCE:
            return DataType(fields=((0, DataType(64)), (8, DataType(64))))  # See `resources`.
        if kind == TypeKind.POINTER and self.size_bytes(type_) <= 8:
            return DataType(self.size_bytes(type_) * 8)
        if kind == TypeKind.VECTOR:
            return replace(self.data_type(llvm.GetElementType(type_)), length=llvm.GetVectorSize(type_))
        if kind in (TypeKind.STRUCT, TypeKind.ARRAY) and self.count_fields(type_) <= MAX_AGGREGATE_FIELDS:
            fields = [self.field(type_, index) for index in range(self.count_fields(type_))]
            return DataType(fields=tuple((offset, self.data_type(field)) for offset, field in fields))
        raise UnsupportedError(f"values of type {values.type_text(type_)}")
