"""How deep the stack is in each block, and where a pointer into it may exist."""

from collections.abc import Iterator
from typing import NamedTuple

from hotfold.binary.mir.cfg import Block, Function, Instruction, Node


class Frame(NamedTuple):
    """As a block starts, on all paths from the function's entries."""

    depth: int | None = 0
    """How far the stack pointer lies below its value at the entry, if that is known."""
    has_escaped: bool = False
    """Whether an address in the stack may have been taken. Until then, only an instruction's `slot` reaches it."""

    def after(self, instruction: Instruction) -> "Frame":
        operation, depth = instruction.operation, self.depth
        if operation.stack_change == 0 and not operation.exposes_stack:
            return self
        depth = None if depth is None or operation.stack_change is None else depth - operation.stack_change
        return Frame(depth, self.has_escaped or operation.exposes_stack)

    def joined(self, other: "Frame") -> "Frame":
        return Frame(self.depth if self.depth == other.depth else None, self.has_escaped or other.has_escaped)


UNKNOWN = Frame(None, True)


def frames_of(function: Function, within: set[Block] | None = None) -> dict[Node, Frame]:
    """Only the blocks `within` are taken apart, if given; nothing is known after the others."""
    entries = function.entries
    unknown_roots = [*function.exceptions.pads.values(), *(entries.patches.values() if entries.has_labels else ())]
    frames: dict[Node, Frame] = {function.entry: Frame(), **dict.fromkeys(unknown_roots, UNKNOWN)}
    pending = list(frames)
    while pending:
        node = pending.pop()
        frame = frames[node]
        if isinstance(node, Block):
            is_followed = within is None or node in within
            frame = [frame, *frames_in(function, node, frame)][-1] if is_followed else UNKNOWN
        for successor in node.successors:
            joined = frames[successor].joined(frame) if successor in frames else frame
            if frames.get(successor) != joined:
                frames[successor] = joined
                pending.append(successor)
    return frames


def frames_in(function: Function, block: Block, frame: Frame) -> Iterator[Frame]:
    """After each instruction."""
    for instruction in function.instructions(block):
        frame = frame.after(instruction)
        yield frame
