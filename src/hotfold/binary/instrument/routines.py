"""Turn the counting runtime's text into units, so that it is emitted and unwound like any other code."""

from collections import Counter
from collections.abc import Mapping, Sequence

from hotfold.binary.arch.x86 import runtime
from hotfold.binary.emit import Unit, emit
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.formats.unwind.exceptions import PASS_THROUGH, Actions
from hotfold.binary.mir import cfg
from hotfold.binary.mir.cfg import Block, Function, Piece


def routine(
    name: str, address: int, lines: Sequence[str], constants: Mapping[str, bytes] | None = None, original: int = 0
) -> Unit:
    """The stack must be equally deep at a jump and at the line before its label."""
    constants = constants or {}
    labels = {line[:-1]: _new_block() for line in lines if line.endswith(":")}
    blocks, depth = [_new_block()], 0
    for line in lines:
        block = blocks[-1]
        block.state = cfi.with_deeper_stack(cfi.ENTRY, depth)
        mnemonic, _, operand = line.partition(" ")
        if line.endswith(":"):
            blocks.append(labels[line[:-1]])
            block.go_to(blocks[-1])
        elif operand in labels:
            blocks.append(_new_block())
            block.go_to(labels[operand])
            if mnemonic != "jmp":
                block.exit, block.condition = cfg.BRANCH, runtime.condition_named(mnemonic)
                block.successors, block.counts = [labels[operand], blocks[-1]], [0, 0]
        else:
            data, fixup, _ = runtime.line_snippet(line, list(constants), original)
            block.pieces.append(Piece(0, data, block.state, PASS_THROUGH, fixup=fixup, is_added=True))
            depth += runtime.stack_change(line)
    function = Function(address, name, blocks, [], blocks[0], {}, {}, None, Actions(), [], stats=Counter())
    return emit(function, list(constants.values()))


def _new_block() -> Block:
    return Block(0, cfg.END, cfi.ENTRY, PASS_THROUGH)
