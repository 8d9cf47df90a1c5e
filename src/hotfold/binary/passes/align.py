"""Align hot functions and hot loops."""

from hotfold.binary import cfg
from hotfold.binary.cfg import Function
from hotfold.binary.passes.context import Context

_FUNCTION_BYTES = 16
_LOOP_BYTES = 16
_MAX_LOOP_PADDING = 15
_LEAST_ITERATIONS = 4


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
