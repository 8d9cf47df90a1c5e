"""What the runtime tells a kernel about its launch. Each block holds only what we know."""

import struct
from collections.abc import Iterator

from hotfold.gpu.dialects import Dialect, dialect_of
from hotfold.gpu.options import suffix_of
from hotfold.gpu.simulator.datatypes import UnsupportedError
from hotfold.gpu.simulator.layout import Layout
from hotfold.gpu.simulator.waves import Grid
from hotfold.llvm.ir import values
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode
from hotfold.llvm.ir.metadata import named_nodes, string_item
from hotfold.llvm.ir.module import Module

_LIBCLC_BYTES = 16  # The number of dimensions, then three offsets. HSA has other data there.
_GROUP_SIZES = range(12, 18)  # In HSA's layout.
# Each library adds the version of OpenCL C that it was written in to the module that it is linked into.
_LIBCLC_VERSION, _ROCM_VERSION = [3, 0], [2, 0]


def dispatch_packet(grid: Grid) -> bytes:
    return struct.pack("<6H3I", 0, grid.dimensions, *grid.local_size, 0, *grid.global_size)


def hidden_arguments(module: Module, grid: Grid) -> bytes:
    """In the layout that the module's code expects. llc must not have merged its loads yet."""
    hsa = struct.pack("<3I3H46xH6x", *grid.groups, *grid.local_size, grid.dimensions)
    flags = {string_item(flag[1]): flag[2] for flag in named_nodes(module, "llvm.module.flags")}
    version = flags.get("amdhsa_code_object_version") or flags.get("amdgpu_code_object_version")
    if version and llvm.IsAConstantInt(version) and llvm.ConstIntGetZExtValue(version) < 500:
        hsa = bytes(24)  # Only the global offsets.
    pointer = module.function("llvm.amdgcn.implicitarg.ptr")
    if not pointer or dialect_of(module) is not Dialect.OPENCL:
        return hsa
    reads = [read for call in values.users(pointer) for read in _reads(Layout(module), call, 0)]
    # libclc reads whole words.
    doubtful = [span for span, is_words in reads if is_words and span.stop <= _LIBCLC_BYTES]
    versions = named_nodes(module, "opencl.ocl.version")
    linked_last = [llvm.ConstIntGetZExtValue(n) for n in versions[-1] if llvm.IsAConstantInt(n)] if versions else []
    has_libclc = suffix_of(module.name) == ".cl" or linked_last == _LIBCLC_VERSION
    if not doubtful or (not has_libclc and (linked_last == _ROCM_VERSION or len(doubtful) < len(reads))):
        return hsa
    end = max(span.stop for span in doubtful)
    if not has_libclc or any(span.start < end for span, is_words in reads if not is_words):
        raise UnsupportedError("hidden arguments whose layout may be libclc's or HSA's")
    return struct.pack("<I12x", grid.dimensions)[:end] + hsa[end:]


def _reads(layout: Layout, pointer: Value, offset: int | None) -> Iterator[tuple[range, bool]]:
    """The bytes that each load through the pointer may cover, and whether it reads 32-bit words."""
    for user in values.users(pointer):
        opcode = llvm.GetInstructionOpcode(user)
        if opcode == Opcode.GETELEMENTPTR:
            index = llvm.GetOperand(user, 1)
            if offset is not None and llvm.GetNumOperands(user) == 2 and llvm.IsAConstantInt(index):
                stride = layout.size_bytes(llvm.GetGEPSourceElementType(user))
                yield from _reads(layout, user, offset + stride * llvm.ConstIntGetSExtValue(index))
            else:
                yield from _reads(layout, user, None)
        elif opcode == Opcode.LOAD:
            kind = layout.of(user)
            anywhere = range(_LIBCLC_BYTES) if kind.bits == 32 else _GROUP_SIZES
            yield anywhere if offset is None else range(offset, offset + kind.total_bits // 8), kind.bits == 32
        else:
            yield range(_LIBCLC_BYTES), True
