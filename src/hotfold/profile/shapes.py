"""What the functions of a build look like, apart from their addresses. It lets a profile outlive a rebuild."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.support import packing

ADDRESS, LAST_ADDRESS, HASH = range(3)
"""The columns of `FunctionShape.blocks`."""


class FunctionShape(NamedTuple):
    name: str
    blocks: NDArray[np.uint32]
    """For each block, the entry first: its address, that of its last instruction, and a hash of its operations."""

    @property
    def address(self) -> int:
        return int(self.blocks[0, ADDRESS])


@dataclass(frozen=True)
class Shapes:
    names: list[str]
    block_counts: NDArray[np.uint32]
    blocks: NDArray[np.uint32]

    @classmethod
    def of(cls, functions: Sequence[FunctionShape]) -> "Shapes":
        blocks = np.concatenate([np.zeros((0, 3), np.uint32), *(function.blocks for function in functions)])
        counts = np.array([len(function.blocks) for function in functions], np.uint32)
        return cls([function.name for function in functions], counts, blocks)

    def __iter__(self) -> Iterator[FunctionShape]:
        start = 0
        for name, count in zip(self.names, self.block_counts.tolist(), strict=True):
            yield FunctionShape(name, self.blocks[start : start + count])
            start += count

    def pack(self) -> bytes:
        names = "".join(name + "\0" for name in self.names).encode(errors="surrogateescape")
        return packing.pack([names, self.block_counts.tobytes(), packing.pack_columns(self.blocks)], level=1)

    @classmethod
    def unpack(cls, data: bytes) -> "Shapes":
        names, counts, blocks = packing.unpack(data, 3)
        name_list = names.decode(errors="surrogateescape").split("\0")[:-1]
        shapes = cls(name_list, np.frombuffer(counts, "<u4"), packing.unpack_columns(blocks, 3))
        sizes = shapes.block_counts
        if len(name_list) != len(sizes) or sizes.sum() != len(shapes.blocks) or not sizes.all():
            raise ValueError("its functions and blocks disagree")
        return shapes
