"""Align hot functions and hot loops."""

import math

from hotfold.binary.mir import cfg
from hotfold.binary.mir.cfg import Function
from hotfold.binary.passes.context import Context

_FUNCTION_BYTES = 16
_LOOP_BYTES = 16
_MAX_LOOP_PADDING = 15
_LEAST_ITERATIONS = 4
_MAX_POINTER_ALIGN = 64


def align_code(function: Function, context: Context) -> None:
    if context.counts.entries.get(function.address, 0) >= context.counts.hot:
        function.align = _FUNCTION_BYTES
    repeats: dict[cfg.Block, int] = {}
    for block in function.blocks:
        repeats[block] = 0
        for successor, count in zip(block.successors, block.counts, strict=True):
            if successor in repeats:
                repeats[successor] += count
    for block, count in repeats.items():
        if count >= max(context.counts.hot, _LEAST_ITERATIONS * (block.count - count)) and block.fragment == cfg.HOT:
            block.align, block.max_padding = _LOOP_BYTES, _MAX_LOOP_PADDING


def keep_pointer_alignment(function: Function, context: Context) -> None:
    """Programs use the low bits of pointers: to C++, an odd pointer to a member function means a virtual one."""
    if function.address in context.redirectable:
        function.align = max(function.align, math.gcd(function.address, _MAX_POINTER_ALIGN))
