"""Copying and dropping the debug records that stand before an instruction.

The C API lists records from LLVM 22 on, but can neither copy nor erase one, so these three steps call C++ methods
that libLLVM exports. With an older library the records stay where they are, which is valid but less precise.
"""

import ctypes
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from hotfold.llvm.ir.capi import CApi, Handle, Int, Value
from hotfold.llvm.ir.toolchain import library, llvm_version

_LABEL_RECORD = 0
_WORD = ctypes.c_size_t


class _Records(CApi):
    GetFirstDbgRecord: Callable[[Value], Handle]
    GetNextDbgRecord: Callable[[Handle], Handle]
    DbgRecordGetKind: Callable[[Handle], Int]


_api = _Records()


class _Methods:
    def __init__(self) -> None:
        self.drop = self._bind("_ZN4llvm11Instruction14dropDbgRecordsEv", 1)
        self.replace_operand = self._bind("_ZN4llvm17DbgVariableRecord25replaceVariableLocationOpEPNS_5ValueES2_b", 4)
        self.clone = self._bind(
            "_ZN4llvm11Instruction18cloneDebugInfoFromEPKS0_St8optionalINS_14ilist_iteratorINS_12ilist_detail"
            "12node_optionsINS_9DbgRecordELb0ELb0EvLb0EvEELb0ELb0EEEEb",
            5,  # The `std::optional` takes two words.
        )

    @staticmethod
    def _bind(symbol: str, words: int) -> Any:
        return ctypes.CFUNCTYPE(None, *[_WORD] * words)((symbol, library()))


@cache
def _methods() -> _Methods | None:
    try:
        return _Methods() if llvm_version() >= 22 else None
    except AttributeError:  # A library built on another C++ runtime spells the names differently.
        return None


def copy_records(source: Value, target: Value, replacements: Mapping[Value, Value]) -> None:
    """Give `target`, which has no records, those of `source`, describing the replaced values."""
    if not (methods := _methods()):
        return
    methods.clone(target, source, 0, 0, False)
    record = _api.GetFirstDbgRecord(target)
    while record:
        if _api.DbgRecordGetKind(record) != _LABEL_RECORD:
            for old, new in replacements.items():
                methods.replace_operand(record, old, new, True)
        record = _api.GetNextDbgRecord(record)


def drop_records(instruction: Value) -> None:
    if methods := _methods():
        methods.drop(instruction)
