"""The places that a user gives values for: parameters, variables, and the numbers and pointers inside them.

Debug information gives their names and what pointers point to, and tells members from padding. Without it the IR's
types have to do.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

from hotfold.gpu.simulator.datatypes import BFLOAT, DataType, UnsupportedError
from hotfold.gpu.simulator.layout import Layout
from hotfold.gpu.target import AddressSpace
from hotfold.llvm.ir import values
from hotfold.llvm.ir.capi import CApi, Int, Metadata, Type, UInt64, Unsigned, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import TypeKind
from hotfold.llvm.ir.metadata import attached_items, items_of, node_items, string_item
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.toolchain import llvm_version

MAX_LISTED = 4096  # A larger object takes its value from an array.
_MAX_POINTER_DEPTH = 2  # Types can be recursive.
_STATIC_MEMBER, _BIT_FIELD = 1 << 12, 1 << 19
_FLOATS = re.compile(r"half|_Float16|__fp16|float|double")
_BFLOATS = re.compile(r"__bf16|bfloat\d*")
_INTEGERS = re.compile(r"\b(u?char|u?short|u?int|u?long|bool|unsigned)\b")


class _Tag(IntEnum):
    ARRAY = 0x01
    CLASS = 0x02
    ENUMERATION = 0x04
    MEMBER = 0x0D
    POINTER = 0x0F
    REFERENCE = 0x10
    STRUCT = 0x13
    UNION = 0x17
    INHERITANCE = 0x1C
    BASE = 0x24


class _Types(CApi):
    GetDINodeTag: Callable[[Metadata], Unsigned]
    DITypeGetSizeInBits: Callable[[Metadata], UInt64]
    DITypeGetOffsetInBits: Callable[[Metadata], UInt64]
    DITypeGetFlags: Callable[[Metadata], Int]


_api = _Types()


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    declared_type: str
    size_bytes: int
    offset: int = 0
    kind: DataType | None = None  # Of a number, a vector or a pointer.
    space: int | None = None  # For a pointer.
    target: "Field | None" = None  # What a pointer points to.
    parts: "tuple[Field, ...] | None" = None  # The numbers and pointers of a struct, or the first ones of an array.
    is_array: bool = False

    def __str__(self) -> str:
        return f"{'local ' if self.space == AddressSpace.LOCAL else ''}{self.declared_type} {self.name}"

    def leaves(self) -> Iterator["Field"]:
        """With names and offsets that include this field's."""
        if self.parts is None:
            yield self
        for part in self.parts or ():
            yield replace(part, name=self.name + part.name, offset=self.offset + part.offset)


def repeat(element: Field, count: int) -> Field:
    copies = (replace(element, name=f"[{n}]", offset=n * element.size_bytes) for n in range(min(count, MAX_LISTED)))
    return replace(_compound(f"{element.declared_type}[{count}]", count * element.size_bytes, copies), is_array=True)


def _compound(declared_type: str, size_bytes: int, members: Iterator[Field]) -> Field:
    leaves = (leaf for member in members for leaf in member.leaves())
    return Field("", declared_type, size_bytes, parts=tuple(itertools.islice(leaves, MAX_LISTED)))


class Fields:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._layout = Layout(module)
        self._base = 5 if llvm_version() >= 21 else 3  # Which operand of a type is the one that it is made from.

    def declared_parameters(self, function: Value) -> list[tuple[str, Value]]:
        """The name, which may be empty, and the type in the debug information, which may be null."""
        count, subprogram = llvm.CountParams(function), llvm.GetSubprogram(function)
        items = node_items(self._module, subprogram) if subprogram else []
        signature = _item(_item_at(items, 4), self._base)
        types = items_of(signature)[1:] if signature else []
        if len(types) != count:
            return [("", values.NO_VALUE)] * count
        variables = items_of(retained)[:count] if (retained := _item_at(items, 7)) else []
        names = [string_item(_item(variable, 1)) for variable in variables] if len(variables) == count else [""] * count
        return list(zip(names, types, strict=True))

    def declared_variable(self, variable: Value) -> Value:
        return _item(_item_at(attached_items(self._module, variable, "dbg"), 0), 3)

    def describe(self, type_: Type, declared: Value) -> Field:
        plain, rich = self._from_ir(type_), self._from_source(declared)
        if rich is None:
            return plain
        if plain.parts is not None:
            return rich if rich.size_bytes == plain.size_bytes and rich.parts is not None else plain
        # clang passes a struct with one member as that member.
        target = next(rich.leaves(), rich).target
        return replace(plain, declared_type=rich.declared_type, target=target)

    def _from_ir(self, type_: Type) -> Field:
        layout, kind = self._layout, llvm.GetTypeKind(type_)
        text, size_bytes = values.type_text(type_).partition(" = ")[0], layout.size_bytes(type_)
        if kind == TypeKind.ARRAY:
            return repeat(self._from_ir(llvm.GetElementType(type_)), layout.count_fields(type_))
        if kind == TypeKind.STRUCT:
            places = enumerate(layout.field(type_, index) for index in range(layout.count_fields(type_)))
            members = (replace(self._from_ir(member), name=f".{n}", offset=offset) for n, (offset, member) in places)
            return _compound(text, size_bytes, members)
        space = llvm.GetPointerAddressSpace(type_) if kind == TypeKind.POINTER else None
        if (data_type := layout.data_type(type_)).fields is not None:
            raise UnsupportedError(f"a parameter or variable of type {text}")
        return Field("", text, size_bytes, kind=data_type, space=space)

    def _from_source(self, node: Value, depth: int = 0) -> Field | None:
        if not node:
            return None
        described = llvm.ValueAsMetadata(node)
        tag, size_bytes = _api.GetDINodeTag(described) & 0xFFFF, _api.DITypeGetSizeInBits(described) // 8
        name, base = string_item(_item(node, 2)), _item(node, self._base)
        if tag == _Tag.BASE:
            return Field("", name, size_bytes, kind=number_type(name, size_bytes))
        if tag == _Tag.ENUMERATION:
            return Field("", name, size_bytes, kind=DataType(8 * size_bytes))
        if tag in (_Tag.POINTER, _Tag.REFERENCE):
            target = self._from_source(base, depth + 1) if depth < _MAX_POINTER_DEPTH else None
            text = f"{self._name(base)}*"
            return Field("", text, size_bytes, kind=DataType(8 * size_bytes), space=AddressSpace.FLAT, target=target)
        if tag in (_Tag.STRUCT, _Tag.CLASS, _Tag.UNION):
            members = itertools.islice(self._members(node, depth), 1 if tag == _Tag.UNION else None)
            return _compound(name, size_bytes, members) if size_bytes else None
        inner = self._from_source(base, depth)
        if inner and tag == _Tag.ARRAY:
            return repeat(inner, size_bytes // inner.size_bytes) if inner.size_bytes else None
        return inner and replace(inner, declared_type=inner.declared_type or name)

    def _members(self, node: Value, depth: int) -> Iterator[Field]:
        members = _item(node, self._base + 1)
        for member in filter(None, items_of(members) if members else []):
            described = llvm.ValueAsMetadata(member)
            if _api.GetDINodeTag(described) & 0xFFFF not in (_Tag.MEMBER, _Tag.INHERITANCE):
                continue
            if not (flags := _api.DITypeGetFlags(described)) & _STATIC_MEMBER:
                field = None if flags & _BIT_FIELD else self._from_source(_item(member, self._base), depth)
                name, offset = string_item(_item(member, 2)), _api.DITypeGetOffsetInBits(described) // 8
                yield replace(field or Field("", "unknown", 0), name=name and f".{name}", offset=offset)

    def _name(self, node: Value) -> str:
        if not node:
            return "void"
        if _api.GetDINodeTag(llvm.ValueAsMetadata(node)) & 0xFFFF == _Tag.POINTER:
            return f"{self._name(_item(node, self._base))}*"
        return string_item(_item(node, 2)) or self._name(_item(node, self._base))


def number_type(name: str, size_bytes: int) -> DataType | None:
    if _BFLOATS.fullmatch(name):
        return BFLOAT
    is_float = bool(_FLOATS.fullmatch(name))
    return DataType(8 * size_bytes, is_float) if 0 < size_bytes <= 8 and (is_float or _INTEGERS.search(name)) else None


def _item(node: Value, index: int) -> Value:
    return _item_at(items_of(node), index) if node else values.NO_VALUE


def _item_at(items: list[Value], index: int) -> Value:
    return items[index] if index < len(items) else values.NO_VALUE
