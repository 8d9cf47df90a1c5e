"""An LLVM module: reading, verifying and writing it, and making its types and constants."""

import ctypes
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from hotfold.llvm.ir.capi import (
    Bool,
    CApi,
    Handle,
    Int,
    Pointer,
    Size,
    Text,
    Type,
    Value,
    handle_array,
    sized_text,
    to_bytes,
    to_text,
)
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.isolation import isolated, summarize
from hotfold.llvm.ir.toolchain import llvm_version
from hotfold.llvm.ir.values import name_of, take_message
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input, write_output

MAX_INPUT_BYTES = 1 << 30
_BITCODE_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_RETURN_STATUS = 2  # LLVMReturnStatusAction: the verifier neither prints nor aborts.
_SEVERITY_ERROR = 0
_DiagnosticHandler = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)


class _Modules(CApi):
    ContextCreate: Callable[[], Handle]
    ContextDispose: Callable[[Handle], None]
    ContextSetDiagnosticHandler: Callable[[Handle, Pointer, Pointer], None]
    GetDiagInfoSeverity: Callable[[Handle], Int]
    GetDiagInfoDescription: Callable[[Handle], Handle]
    CreateBuilderInContext: Callable[[Handle], Handle]
    DisposeBuilder: Callable[[Handle], None]
    CreateMemoryBufferWithMemoryRangeCopy: Callable[[Text, Size, Text], Handle]
    GetBufferStart: Callable[[Handle], Handle]
    GetBufferSize: Callable[[Handle], Size]
    DisposeMemoryBuffer: Callable[[Handle], None]
    ParseIRInContext: Callable[[Handle, Handle, Pointer, Pointer], Bool]
    VerifyModule: Callable[[Handle, Int, Pointer], Bool]
    VerifyFunction: Callable[[Value, Int], Bool]
    PrintModuleToString: Callable[[Handle], Handle]
    WriteBitcodeToMemoryBuffer: Callable[[Handle], Handle]
    GetSourceFileName: Callable[[Handle, Pointer], Handle]
    GetFirstGlobal: Callable[[Handle], Value]
    GetNextGlobal: Callable[[Value], Value]
    GetTarget: Callable[[Handle], Text]


_api = _Modules()


class Module:
    """A verified module in a context of its own. Every handle taken from it dies with `close`.

    The constructor trusts `data` not to crash LLVM's reader. For a user's file, call `read_module`, or construct
    the module inside `isolated`.
    """

    def __init__(self, data: bytes, name: str) -> None:
        self.name = name
        self.context = _api.ContextCreate()
        self.builder = _api.CreateBuilderInContext(self.context)
        self.errors: list[str] = []  # Diagnostics that would have ended the process if we had no handler.
        self._handler = _DiagnosticHandler(self._diagnose)
        _api.ContextSetDiagnosticHandler(self.context, self._handler, None)
        try:
            self.handle = self._parse(data)
            if problem := self.find_problem():
                raise HotfoldError(f"{name} is not valid IR: {problem}; correct it or produce it again.")
        except HotfoldError:
            self.close()
            raise
        self.void = llvm.VoidTypeInContext(self.context)
        self.ptr = llvm.PointerTypeInContext(self.context, 0)
        self.i1, self.i8, self.i32, self.i64 = (llvm.IntTypeInContext(self.context, bits) for bits in (1, 8, 32, 64))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self.context:
            _api.DisposeBuilder(self.builder)
            _api.ContextDispose(self.context)
            self.context = Handle(0)

    def _diagnose(self, diagnostic: Handle, _: int) -> None:
        if _api.GetDiagInfoSeverity(diagnostic) == _SEVERITY_ERROR:
            self.errors.append(take_message(_api.GetDiagInfoDescription(diagnostic)))

    def _parse(self, data: bytes) -> Handle:
        is_bitcode = data.startswith(_BITCODE_MAGICS)
        if not is_bitcode:
            data = data.removeprefix(b"\xef\xbb\xbf")
        buffer = _api.CreateMemoryBufferWithMemoryRangeCopy(data, len(data), to_bytes(self.name))
        module, message = ctypes.c_size_t(), ctypes.c_size_t()
        if not _api.ParseIRInContext(self.context, buffer, ctypes.byref(module), ctypes.byref(message)):
            return Handle(module.value)
        problem = take_message(message.value).removeprefix(self.name).partition("\n")[0]
        version = llvm_version()
        if located := re.match(r":(\d+):(\d+): error: (.*)", problem):
            line, column, cause = located.groups()
            raise HotfoldError(f"{self.name}:{line}:{column}: {cause}; this is not IR that LLVM {version} can read.")
        raise HotfoldError(
            f"LLVM {version} cannot read {self.name} ({problem.removeprefix(': error: ')}); "
            f"it is damaged or comes from a newer LLVM, so produce it again with LLVM {version} or older."
        )

    def find_problem(self) -> str | None:
        """What the verifier objects to, and where, on one line."""
        message = ctypes.c_size_t()
        broken = _api.VerifyModule(self.handle, _RETURN_STATUS, ctypes.byref(message))
        problem = summarize(take_message(message.value))
        if not broken:
            return None
        for function in self.definitions():
            if _api.VerifyFunction(function, _RETURN_STATUS):
                return f"in function {name_of(function)}: {problem}"
        return problem

    def verify_after(self, step: str) -> None:
        if problem := self.find_problem():
            raise HotfoldError(f"{step} made invalid IR of {self.name} ({problem}); please report this bug in hotfold.")

    def text(self) -> str:
        return take_message(_api.PrintModuleToString(self.handle))

    def bitcode(self) -> bytes:
        buffer = _api.WriteBitcodeToMemoryBuffer(self.handle)
        data = ctypes.string_at(_api.GetBufferStart(buffer), _api.GetBufferSize(buffer))
        _api.DisposeMemoryBuffer(buffer)
        return data

    def write(self, path: StrPath) -> None:
        """Write text or bitcode, as the suffix of `path` says."""
        write_output(path, to_bytes(self.text()) if wants_text(path) else self.bitcode())

    @property
    def source_filename(self) -> str:
        return sized_text(_api.GetSourceFileName, self.handle)

    @property
    def triple(self) -> str:
        return to_text(_api.GetTarget(self.handle))

    def functions(self) -> list[Value]:
        return _chain(llvm.GetFirstFunction(self.handle), llvm.GetNextFunction)

    def variables(self) -> list[Value]:
        return _chain(_api.GetFirstGlobal(self.handle), _api.GetNextGlobal)

    def definitions(self) -> list[Value]:
        return [function for function in self.functions() if not llvm.IsDeclaration(function)]

    def function(self, name: str) -> Value:
        """The function of that name, or the null handle."""
        return llvm.GetNamedFunction(self.handle, to_bytes(name))

    def declare(self, name: str, result: Type, parameters: Sequence[Type]) -> Value:
        """The function of that name, declared if need be. An intrinsic gets its attributes from LLVM."""
        signature = llvm.FunctionType(result, handle_array(parameters), len(parameters), False)
        function = self.function(name) or llvm.AddFunction(self.handle, to_bytes(name), signature)
        if llvm.GlobalGetValueType(function) != signature or name_of(function) != name:
            raise HotfoldError(f"{self.name} uses the name {name}, which hotfold needs, for something else; rename it.")
        return function

    def struct_type(self, fields: Sequence[Type]) -> Type:
        return llvm.StructTypeInContext(self.context, handle_array(fields), len(fields), False)

    def struct(self, fields: Sequence[Value]) -> Value:
        return llvm.ConstStructInContext(self.context, handle_array(fields), len(fields), False)

    def int32(self, number: int) -> Value:
        return llvm.ConstInt(self.i32, number & 0xFFFFFFFF, False)

    def int64(self, number: int) -> Value:
        return llvm.ConstInt(self.i64, number, False)

    def metadata_kind(self, name: str) -> int:
        return llvm.GetMDKindIDInContext(self.context, name.encode(), len(name))


def _chain(value: Value, following: Callable[[Value], Value]) -> list[Value]:
    found = []
    while value:
        found.append(value)
        value = following(value)
    return found


def wants_text(output: StrPath) -> bool:
    suffix = Path(output).suffix
    if suffix not in (".ll", ".bc"):
        raise HotfoldError(f"Cannot tell what to write to {output}; end its name in .ll for text or .bc for bitcode.")
    return suffix == ".ll"


def read_module(path: StrPath) -> Module:
    """Read a user's `.ll` or `.bc` file."""
    return parse_module(read_input(path, MAX_INPUT_BYTES), str(path))


def parse_module(data: bytes, name: str) -> Module:
    """Parse a user's IR, after a trial in a child process has shown that LLVM survives it."""
    isolated(lambda: Module(data, name).close(), name)
    return Module(data, name)
