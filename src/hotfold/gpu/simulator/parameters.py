"""A kernel's parameters, and where they lie in its argument segment."""

import re
from dataclasses import dataclass, replace

from hotfold.gpu.debuginfo import SourceMap
from hotfold.gpu.dialects import Dialect, dialect_of
from hotfold.gpu.simulator.datatypes import DataType, UnsupportedError
from hotfold.gpu.simulator.fields import Field, Fields, number_type
from hotfold.gpu.simulator.layout import Layout
from hotfold.llvm.ir import attributes, values
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.metadata import attached_items, string_item
from hotfold.llvm.ir.module import Module

_OPENCL_SIZES = {"short": 2, "int": 4, "long": 8, "half": 2, "float": 4, "double": 8}
_OPAQUE = re.compile(r"image\w*_t|sampler_t|queue_t|pipe\b")
_TRITON_SCRATCH_POINTERS = 2


@dataclass(frozen=True, slots=True)
class Parameter:
    field: Field
    kind: DataType  # Of its value in the IR.
    is_by_reference: bool  # That value is then its address in the segment.
    is_optional: bool


def read_parameters(module: Module, kernel: Value) -> list[Parameter]:
    layout, fields = Layout(module), Fields(module)
    opencl_types = [string_item(each) for each in attached_items(module, kernel, "kernel_arg_base_type") if each]
    names, declared = SourceMap(module).parameter_names(kernel), fields.declared_parameters(kernel)
    first_optional = len(declared) - _TRITON_SCRATCH_POINTERS * (dialect_of(module) is Dialect.TRITON)
    # Without an operating system, the arguments come after nine words that describe the grid.
    offset = 0 if re.search("amdhsa|amdpal|mesa3d", module.triple) else 36
    parameters = []
    for number, value in enumerate(values.parameters(kernel)):
        place = attributes.parameter(number)
        by_reference = attributes.attribute_type(kernel, "byref", place)
        type_ = by_reference or llvm.TypeOf(value)
        stated = attributes.attribute_number(kernel, "align", place) if by_reference else None
        offset += -offset % (stated or layout.alignment(type_))
        name = declared[number][0] or names.get(number) or values.name_of(value) or f"#{number + 1}"
        field = replace(fields.describe(type_, declared[number][1]), name=name, offset=offset)
        if number < len(opencl_types):
            field = _in_opencl_terms(field, opencl_types[number])
        is_optional = number >= first_optional and field.space is not None and not llvm.GetFirstUse(value)
        parameters.append(Parameter(field, layout.of(value), bool(by_reference), is_optional))
        offset += field.size_bytes
    return parameters


def _in_opencl_terms(field: Field, text: str) -> Field:
    """OpenCL's kernels record their parameters' types even without debug information."""
    text = re.sub(r" __attribute__\(\(ext_vector_type\((\d+)\)\)\)", r"\1", text)
    if _OPAQUE.match(text):
        raise UnsupportedError(f"images or samplers ({text} {field.name})")
    pointee = re.fullmatch(r"(u?([a-z]+))\d*\*", text)
    if pointee and (size_bytes := _OPENCL_SIZES.get(pointee[2])):
        target = Field("", pointee[1], size_bytes, kind=number_type(pointee[1], size_bytes))
        field = replace(field, target=target)
    return replace(field, declared_type=text)
