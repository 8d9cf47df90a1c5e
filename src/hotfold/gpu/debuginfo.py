"""From IR back to the source: positions, variable names and text."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from hotfold.gpu.libraries import is_built_in, is_library_file, is_library_symbol
from hotfold.gpu.names import plain_name
from hotfold.gpu.options import MAX_SOURCE_BYTES
from hotfold.gpu.target import is_kernel
from hotfold.llvm.ir import values
from hotfold.llvm.ir.capi import CApi, Handle, Metadata, Pointer, Unsigned, Value, sized_text
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.debug_records import expression_text, variable_records
from hotfold.llvm.ir.enums import Opcode, RecordKind
from hotfold.llvm.ir.metadata import node_items, string_item
from hotfold.llvm.ir.module import Module
from hotfold.support.errors import HotfoldError
from hotfold.support.files import read_input

# Changes of width, parts of a vector, and the address space that clang gives every variable.
_HARMLESS_OPERATIONS = re.compile(
    r"DW_OP_(LLVM_convert|LLVM_fragment|stack_value|constu, \d+, DW_OP_swap, DW_OP_xderef)"
)
_ARGUMENTS = re.compile(r"(?<=\w)<.*")  # Of a template.
_WIDTH_CHANGES = (Opcode.TRUNC, Opcode.ZEXT, Opcode.SEXT)


class _DebugInfo(CApi):
    DILocationGetLine: Callable[[Metadata], Unsigned]
    DILocationGetColumn: Callable[[Metadata], Unsigned]
    DILocationGetScope: Callable[[Metadata], Metadata]
    DILocationGetInlinedAt: Callable[[Metadata], Metadata]
    DIScopeGetFile: Callable[[Metadata], Metadata]
    DIFileGetDirectory: Callable[[Metadata, Pointer], Handle]
    DIFileGetFilename: Callable[[Metadata, Pointer], Handle]
    DIVariableGetLine: Callable[[Metadata], Unsigned]
    DIVariableGetScope: Callable[[Metadata], Metadata]


_api = _DebugInfo()


@dataclass(frozen=True, slots=True)
class Position:
    file: str = ""
    line: int = 0  # 0 if unknown.
    column: int = 0
    function: str = ""  # The source function, which may have been inlined.
    caller: "Position | None" = None  # Where it was inlined.
    library: str = ""  # What is called here, if the code is really a library's: "atomicAdd()".

    def __bool__(self) -> bool:
        return self.line != 0

    def functions(self) -> list[str]:
        """Its function, then those that it was inlined into."""
        return [self.function, *(self.caller.functions() if self.caller is not None else ())]


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    declared: Position


class SourceMap:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._positions: dict[Metadata, Position] = {Metadata(0): Position()}
        self._scopes: dict[Metadata, tuple[str, str]] = {}
        self._is_plain: dict[Metadata, bool] = {}
        self._lines: dict[str, list[bytes]] = {}
        # A kernel is what the user asks about, wherever its file lies.
        own = {self.source_file(function) for function in module.definitions() if is_kernel(function)}
        self._is_library = cache(lambda file: file not in own and is_library_file(file))

    def position(self, value: Value) -> Position:
        """Code that was inlined from a library lies at the user's call."""
        return self._position(llvm.InstructionGetDebugLoc(value)) if llvm.IsAInstruction(value) else Position()

    def _position(self, location: Metadata) -> Position:
        if location not in self._positions:
            file, function = self._scope(_api.DILocationGetScope(location))
            outer = _api.DILocationGetInlinedAt(location)
            caller = self._position(outer) if outer else None
            line, column = _api.DILocationGetLine(location), _api.DILocationGetColumn(location)
            if caller is not None and self._is_library(file):
                # Triton does not name the functions that it inlines.
                called = os.path.basename(file) if caller.function == function else _ARGUMENTS.sub("", function) + "()"
                self._positions[location] = replace(caller, library=caller.library or called)
            else:
                if caller is not None and caller.function == function and not caller.library:
                    caller = caller.caller  # clang compiles a kernel as a wrapper around a function of the same name.
                self._positions[location] = Position(file, line, column, function, caller)
        return self._positions[location]

    def _scope(self, scope: Metadata) -> tuple[str, str]:
        """The file and function of a scope."""
        if scope not in self._scopes:
            # A lexical block is (file, parent). A subprogram is longer, and starts (file, parent, name).
            operands = node_items(self._module, scope)
            while len(operands) == 2:
                operands = node_items(self._module, llvm.ValueAsMetadata(operands[1]))
            self._scopes[scope] = _path_of(_api.DIScopeGetFile(scope)), string_item(operands[2])
        return self._scopes[scope]

    def source_name(self, function: Value) -> str:
        """The name that the source gives a function; empty without debug information."""
        subprogram = llvm.GetSubprogram(function)
        return self._scope(subprogram)[1] if subprogram else ""

    def source_file(self, function: Value) -> str:
        subprogram = llvm.GetSubprogram(function)
        return self._scope(subprogram)[0] if subprogram else ""

    def is_library_function(self, function: Value) -> bool:
        """libclc and ROCm's libraries have no debug information, so their functions stand out where kernels have."""
        if is_kernel(function):
            return False
        if file := self.source_file(function):
            return self._is_library(file)
        symbol = values.name_of(function)
        has_lines = any(map(llvm.GetSubprogram, self._module.definitions()))
        return is_library_symbol(symbol) or (has_lines and (not symbol or is_built_in(plain_name(symbol))))

    def parameter_names(self, function: Value) -> dict[int, str]:
        variables = self.variables(function)
        parameters = enumerate(values.parameters(function))
        return {number: variables[value][0].name for number, value in parameters if value in variables}

    def variables(self, function: Value) -> dict[Value, list[Variable]]:
        """The source variables that each value is held in."""
        found: dict[Value, list[Variable]] = {}
        if not llvm.GetSubprogram(function):
            return found
        for block in values.blocks(function):
            for instruction in values.instructions(block):
                for record in variable_records(instruction):
                    if record.kind is RecordKind.VALUE and self._names_a_value(record.expression):
                        found.setdefault(record.value, []).append(self._variable(record.variable))
        for value in list(found):
            # Strength reduction hands a loop counter's name to whichever counter of its own it made.
            if not value or values.name_of(value).startswith("lsr.iv"):
                del found[value]
        # The optimizer often computes with a variable's value from before it was narrowed or widened.
        for value, variables in list(found.items()):
            if llvm.GetInstructionOpcode(value) in _WIDTH_CHANGES:
                found.setdefault(llvm.GetOperand(value, 0), variables)
        return found

    def _names_a_value(self, expression: Metadata) -> bool:
        """Whether the variable is the value itself, not something that a debugger would compute from it."""
        if expression not in self._is_plain:
            text = expression_text(self._module, expression)
            self._is_plain[expression] = "DW_OP" not in _HARMLESS_OPERATIONS.sub("", text)
        return self._is_plain[expression]

    def _variable(self, variable: Metadata) -> Variable:
        file, function = self._scope(_api.DIVariableGetScope(variable))
        name = string_item(node_items(self._module, variable)[1])
        return Variable(name, Position(file, _api.DIVariableGetLine(variable), 0, function))

    def lines(self, file: str) -> list[bytes]:
        """A source file's lines; none if the file is gone."""
        if file not in self._lines:
            try:
                self._lines[file] = read_input(file, MAX_SOURCE_BYTES).splitlines()
            except HotfoldError:
                self._lines[file] = []
        return self._lines[file]

    def text_around(self, position: Position) -> tuple[str, str]:
        """A position's line, before its column and from there on. Columns count bytes."""
        lines = self.lines(position.file) if position else []
        line = lines[position.line - 1] if 0 < position.line <= len(lines) else b""
        start = max(position.column - 1, 0)
        return decode_source(line[:start]), decode_source(line[start:])


def decode_source(text: bytes) -> str:
    return text.decode("utf-8-sig", errors="replace")


def _path_of(file: Metadata) -> str:
    """Relative to the working directory if the file lies under it."""
    if not file:
        return ""
    path = os.path.join(sized_text(_api.DIFileGetDirectory, file), sized_text(_api.DIFileGetFilename, file))
    relative = os.path.relpath(path or ".")
    return path if relative.startswith("..") else relative
