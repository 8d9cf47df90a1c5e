"""Align hot functions and hot loops."""

import math
from collections.abc import Container, Mapping

from hotfold.binary.mir.cfg import Function, Node
from hotfold.binary.mir.fragments import HOT

_FUNCTION_BYTES = 16
_LOOP_BYTES = 16
_LEAST_ITERATIONS = 4
_MAX_POINTER_ALIGN = 64


def align_code(function: Function, entries: Mapping[int, int], hot: int) -> None:
    if entries.get(function.address, 0) >= hot:
        function.align = _FUNCTION_BYTES
    repeats: dict[Node, int] = {}
    for block in function.blocks:
        repeats[block] = 0
        for successor, count in block.edges():
            if successor in repeats:
                repeats[successor] += count
    for block in function.blocks:
        count = repeats[block]
        if count >= max(hot, _LEAST_ITERATIONS * (block.count - count)) and block.fragment == HOT:
            block.align = _LOOP_BYTES


def keep_pointer_alignment(function: Function, redirectable: Container[int]) -> None:
    """Programs use the low bits of pointers: to C++, an odd pointer to a member function means a virtual one."""
    if function.address in redirectable:
        function.align = max(function.align, math.gcd(function.address, _MAX_POINTER_ALIGN))
