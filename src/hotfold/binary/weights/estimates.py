"""What the counts say about a function's code. None of this is a timing."""

from collections import Counter

from hotfold.binary.arch.fixups import Refers
from hotfold.binary.arch.kinds import DIRECT_JUMPS, ENDS_BLOCK, Kind
from hotfold.binary.emit.relax import jumps_of
from hotfold.binary.formats.unwind.cfi import ENTRY
from hotfold.binary.mir.cfg import Block, Exit, External, Function
from hotfold.binary.program import Program
from hotfold.binary.weights.attached import Weights

_LOOP_SHARE = 0.9
_LEAST_SHARE = 0.001
_MAX_RUNS = 1000


def executed_instructions(function: Function) -> int:
    return sum(block.count * block.instructions for block in function.blocks if block.count)


def detoured_instructions(function: Function, weights: Weights) -> int:
    """Those that run in its old code, from a jump that we could not follow up to a patch."""
    return round(sum(weights.resumed.get(patch, 0) * length for patch, length in function.entries.detours.items()))


def taken_branches(function: Function) -> int:
    """Jumps that were taken, with the blocks in their present order. Calls and returns are not counted."""
    total = 0
    for block, following in zip(function.blocks, [*function.blocks[1:], None], strict=True):
        if block.count and block.exit is Exit.DISPATCH:
            total += block.count
        elif block.count:
            targets = {
                jump.target
                for jump in jumps_of(block, following if following and following.fragment == block.fragment else None)
            }
            total += sum(count for successor, count in block.edges() if successor in targets)
    return total


def departures(function: Function, weights: Weights) -> Counter[int]:
    """How often control went to each old address outside the function, by a call or by a jump."""
    found: Counter[int] = Counter()
    for block in function.nodes:
        if block.count:
            for piece in block.pieces if isinstance(block, Block) else ():
                if piece.kind == Kind.CALL and piece.fixup and piece.fixup.kind == Refers.CODE:
                    found[piece.fixup.target] += block.count
                elif piece.kind and (seen := weights.targets.get(piece.origin)):
                    total = sum(count for count, _ in seen)
                    found.update({target: count * block.count // total for count, target in seen})
            for successor, count in block.edges():
                if isinstance(successor, External):
                    found[successor.origin] += count
    return +found + _unreturned_jumps(function, weights) if function.entries.has_labels else +found


def _unreturned_jumps(function: Function, weights: Weights) -> Counter[int]:
    """Jumps into the function's old code that no patch brought back. They are taken to go to what follows."""
    jumps = [
        block for block in function.blocks if block.exit is Exit.LEAVE and block.pieces[-1].kind == Kind.INDIRECT_JUMP
    ]
    jumps = [block for block in jumps if not block.end.state.has_frame_of(ENTRY)] or jumps  # The rest are tail calls.
    labels = sorted(function.entries.patches)[1:]  # The first stands for the entry.
    returned = sum(weights.resumed.get(label, 0) for label in labels)
    lost = sum(block.count for block in jumps) - returned
    return +Counter({block.site + len(block.pieces[-1].data): lost for block in jumps[:1]})


def instructions_per_visit(program: Program, address: int) -> int:
    """A guess for code without counts: a branch goes forwards half of the time, and any jump back nine in ten."""
    part = program.part_at(address)
    instructions = {each.ip: each for each in program.instructions_of(part)} if part else {}
    total, pending = 0.0, {address: 1.0}
    for _ in range(_MAX_RUNS):
        if not pending:
            break
        address = min(pending)
        share = pending.pop(address)
        while share > _LEAST_SHARE and (instruction := instructions.get(address)):
            total, kind, address = total + share, program.isa.KIND[instruction.code], instruction.next_ip
            if kind == Kind.CALL and (thunk := program.reader.thunk_at(instruction.ip)):
                address = thunk.target
            if kind in DIRECT_JUMPS:
                target = instruction.near_branch_target
                taken = share * (_LOOP_SHARE if target < address else 1 if kind == Kind.JUMP else 0.5)
                pending[target] = pending.get(target, 0) + taken
                pending[address] = pending.get(address, 0) + share - taken
            if kind in ENDS_BLOCK:
                break
    return round(total)
