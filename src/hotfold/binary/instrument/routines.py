"""Turn the counting runtime's text into units, so that it is emitted and unwound like any other code."""

from collections.abc import Callable, Mapping, Sequence

from hotfold.binary.arch.fixups import Snippet
from hotfold.binary.arch.target import Target
from hotfold.binary.emit import Unit, emit
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.formats.unwind.exceptions import PASS_THROUGH
from hotfold.binary.mir.cfg import Block, Exit, Function
from hotfold.binary.mir.pieces import Piece


def routine(
    target: Target,
    name: str,
    address: int,
    lines: Sequence[str],
    constants: Mapping[str, bytes] | None = None,
    original: int = 0,
    line_snippet: Callable[[str, Sequence[str], int], Snippet] | None = None,
) -> Unit:
    """The stack must be equally deep on every way to a label."""
    constants, runtime = constants or {}, target.counters
    labels = {line[:-1]: _new_block() for line in lines if line.endswith(":")}
    blocks, depth, depth_at = [_new_block()], 0, dict[str, int]()
    for line in lines:
        block = blocks[-1]
        block.end = Piece(0, b"", cfi.with_deeper_stack(cfi.ENTRY, depth), PASS_THROUGH)
        mnemonic, _, operand = line.partition(" ")
        if line.endswith(":"):
            blocks.append(labels[line[:-1]])
            block.go_to(blocks[-1])
            depth = depth_at.get(line[:-1], depth)
        elif operand in labels:
            depth_at[operand] = depth
            blocks.append(_new_block())
            block.go_to(labels[operand])
            if (condition := runtime.condition_named(mnemonic)) is not None:
                block.branch(condition, labels[operand], 0, blocks[-1], 0)
        else:
            data, fixup, _ = (line_snippet or runtime.line_snippet)(line, list(constants), original)
            block.pieces.append(block.end.standing_for(data, fixup))
            depth += runtime.stack_change(line)
    function = Function(target, address, name, blocks, blocks[0])
    return emit(function, list(constants.values()))


def _new_block() -> Block:
    return Block(0, [], [], 0, [], Piece(0, b"", cfi.ENTRY, PASS_THROUGH), Exit.LEAVE)
