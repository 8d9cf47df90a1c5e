"""Reading and copying the debug records that stand before an instruction. The C API can read them from LLVM 22 on.

It cannot clone or erase a record. So a copy is built anew, and the records of an erased instruction pass to the next.
"""

import ctypes
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from hotfold.llvm.ir.capi import CApi, Handle, Int, Metadata, Pointer, Size, Unsigned, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import RecordKind
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.toolchain import llvm_version
from hotfold.llvm.ir.values import text_of

_DW_OP_LLVM_FRAGMENT = 0x1000


class _Records(CApi):
    GetFirstDbgRecord: Callable[[Value], Handle]
    GetNextDbgRecord: Callable[[Handle], Handle]
    DbgRecordGetKind: Callable[[Handle], Int]
    DbgRecordGetDebugLoc: Callable[[Handle], Metadata]
    DbgVariableRecordGetValue: Callable[[Handle, Unsigned], Value]
    DbgVariableRecordGetVariable: Callable[[Handle], Metadata]
    DbgVariableRecordGetExpression: Callable[[Handle], Metadata]
    CreateDIBuilder: Callable[[Handle], Handle]
    DisposeDIBuilder: Callable[[Handle], None]
    DIBuilderCreateExpression: Callable[[Handle, Pointer, Size], Metadata]
    DIBuilderInsertDbgValueRecordBefore: Callable[[Handle, Value, Metadata, Metadata, Metadata, Value], Handle]
    DIBuilderInsertDeclareRecordBefore: Callable[[Handle, Value, Metadata, Metadata, Metadata, Value], Handle]


_api = _Records()


class VariableRecord(NamedTuple):
    kind: RecordKind
    value: Value  # The first operand of `expression`, or the null handle.
    variable: Metadata
    expression: Metadata
    location: Metadata


def variable_records(instruction: Value) -> Iterator[VariableRecord]:
    """All records but labels, in order."""
    record = _api.GetFirstDbgRecord(instruction) if llvm_version() >= 22 else None
    while record:
        if (kind := RecordKind(_api.DbgRecordGetKind(record))) is not RecordKind.LABEL:
            yield VariableRecord(
                kind,
                _api.DbgVariableRecordGetValue(record, 0),
                _api.DbgVariableRecordGetVariable(record),
                _api.DbgVariableRecordGetExpression(record),
                _api.DbgRecordGetDebugLoc(record),
            )
        record = _api.GetNextDbgRecord(record)


def expression_text(module: Module, expression: Metadata) -> str:
    """The C API shows an expression's operations in no other way."""
    return text_of(llvm.MetadataAsValue(module.context, expression))


def copy_records(module: Module, source: Value, target: Value, replacements: Mapping[Value, Value]) -> None:
    """Describe before `target` the variables that are described before `source`, with their values replaced.

    The C API builds no list of operands. A variable that needs one is marked unknown, or it would show its old value.
    """
    builder = _api.CreateDIBuilder(module.handle)
    for kind, value, variable, expression, location in variable_records(source):
        text = expression_text(module, expression)
        if not value or "DW_OP_LLVM_arg" in text:
            value, expression = llvm.GetPoison(module.ptr), _fragment_of(builder, text)
        is_address = kind is RecordKind.DECLARE
        insert = _api.DIBuilderInsertDeclareRecordBefore if is_address else _api.DIBuilderInsertDbgValueRecordBefore
        insert(builder, replacements.get(value, value), variable, expression, location, target)
    _api.DisposeDIBuilder(builder)


def _fragment_of(builder: Handle, text: str) -> Metadata:
    """An expression that only names the same part of the variable."""
    fragment = re.search(r"DW_OP_LLVM_fragment, (\d+), (\d+)", text)
    words = [_DW_OP_LLVM_FRAGMENT, *map(int, fragment.groups())] if fragment else []
    return _api.DIBuilderCreateExpression(builder, (ctypes.c_uint64 * len(words))(*words), len(words))
