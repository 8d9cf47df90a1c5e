"""Send jumps that lead to another jump straight to its target. A branch to a lone tail call becomes one itself."""

from hotfold.binary.mir.cfg import Block, Exit, Function

_MAX_HOPS = 8


def thread_jumps(function: Function) -> None:
    hops = {block for block in function.blocks if block.exit is Exit.GOTO and not block.pieces}
    if not hops:
        return
    for block in function.blocks:
        for position, successor in enumerate(() if block.is_resume else block.successors):
            for _ in range(_MAX_HOPS):
                if not isinstance(successor, Block) or successor not in hops:
                    break
                function.stats["jumps_threaded"] += bool(successor.jump_bytes)
                successor.counts[0] = successor.count = max(successor.count - block.counts[position], 0)
                block.successors[position] = successor = successor.successors[0]
    function.drop_unreachable()
