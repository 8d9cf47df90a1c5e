"""The shape of a function, by which a later build's blocks are matched with this one's."""

import zlib
from functools import cache

import numpy as np

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.target import Target
from hotfold.binary.recover.blocks import Recovered
from hotfold.profile.shapes import FunctionShape


def shape_of(recovered: Recovered) -> FunctionShape:
    function, spans = recovered.function, recovered.spans
    codes = bytes(map(_shape_bytes(function.target).__getitem__, recovered.body.listing.codes))
    rows = [
        (block.origin, block.end.origin, zlib.crc32(codes[spans[block].start : spans[block].stop].replace(b"\0", b"")))
        for block in function.blocks
    ]
    return FunctionShape(recovered.body.program.names.get(function.address, ""), np.array(rows, np.uint32))


@cache
def _shape_bytes(target: Target) -> bytes:
    """By `Instruction.code`. Jumps and padding depend on where the code lies, so they are no part of a shape."""
    left_out = (Kind.NOP, Kind.BRANCH, Kind.JUMP)
    return bytes(0 if kind in left_out else 1 + code % 251 for code, kind in enumerate(target.isa.KIND))
