"""Deciding where masks are saved and restored, and refusing control flow for which no such places exist.

Blocks are visited in depth-first preorder with a stack of open regions, as LLVM does. LLVM then trusts that the graph
was structured. We check what makes the result right: lanes that a region sets aside stay off until the wave reaches
the region's closing block, so no path may return, or open the region again, without passing that block.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from hotfold.gpu.masks import MaskOp
from hotfold.llvm.ir.cfg import ControlFlowGraph


@dataclass(frozen=True, slots=True)
class Step:
    operation: MaskOp  # LOOP includes its IF_BREAK.
    block: int
    opener: int = -1  # For ELSE and END_CF, the block whose branch saved the mask.


@dataclass(frozen=True, slots=True)
class Facts:
    """What the walk needs to know of a function besides its graph."""

    divergent: set[int]  # Blocks that end in a divergent conditional branch.
    returns: set[int]
    is_conditional: Callable[[int], bool]
    is_else: Callable[[int], bool]  # The block only sends on the lanes that skipped the `then` side.
    is_dead_end: Callable[[int], bool]  # The block is `unreachable` at once, so no lane may go there.


@dataclass(slots=True)
class Plan:
    steps: list[Step] = field(default_factory=list)
    body_reaches_end: set[int] = field(default_factory=set)  # Openers whose body, too, leads to the closing block.


class UnstructuredError(Exception):
    """`problem` and `remedy` are parts of a sentence; `{0}`, `{1}` and so on in them stand for `blocks`."""

    def __init__(self, problem: str, *blocks: int, remedy: str = "") -> None:
        self.problem = problem
        self.blocks = blocks
        self.remedy = remedy


def plan_masks(cfg: ControlFlowGraph, facts: Facts) -> Plan:
    plan = Plan()
    opened: list[tuple[Step, int]] = []  # Each with its closing block.
    stack: list[tuple[Step, int]] = []

    def open_region(step: Step, closing_block: int) -> None:
        plan.steps.append(step)
        opened.append((step, closing_block))
        stack.append((step, closing_block))

    visited: set[int] = set()
    for block in _preorder(cfg, visited):
        closes_region = bool(stack) and stack[-1][1] == block
        branches_forward = facts.is_conditional(block) and cfg.successors[block][1] not in visited
        if closes_region and branches_forward and facts.is_else(block):
            if block in facts.divergent:
                open_region(Step(MaskOp.ELSE, block, stack.pop()[0].block), cfg.successors[block][1])
            continue
        if closes_region:
            plan.steps.append(Step(MaskOp.END_CF, block, stack.pop()[0].block))
        if block not in facts.divergent:
            continue
        first, second = cfg.successors[block]
        if cfg.dominators.dominates(first, block):
            raise UnstructuredError(
                "the divergent latch in block {0} has the loop's header {1} as its first successor",
                block,
                first,
                remedy="invert its condition and swap its successors, so that the exit comes first",
            )
        if branches_forward:
            open_region(Step(MaskOp.IF, block), second)
        elif cfg.dominators.dominates(second, block):
            open_region(Step(MaskOp.LOOP, block), first)
        else:
            raise UnstructuredError(
                "the divergent branch in block {0} rejoins at {1}, which other paths share and reach first",
                block,
                second,
            )
    if stack:
        step, closing_block = stack[-1]
        raise UnstructuredError(
            "the lanes that block {0} sets aside cannot be switched on again at {1}, which is reached while another "
            "divergent branch is still open, or before this one",
            step.block,
            closing_block,
        )
    _check_regions(cfg, facts, opened, plan)
    return plan


def _preorder(cfg: ControlFlowGraph, visited: set[int]) -> Iterator[int]:
    stack = [0]
    while stack:
        block = stack.pop()
        if block not in visited:
            visited.add(block)
            yield block
            stack += reversed(cfg.successors[block])


def _check_regions(cfg: ControlFlowGraph, facts: Facts, opened: list[tuple[Step, int]], plan: Plan) -> None:
    # Inner regions come first, so that an `if` that is known to be sound can be stepped over.
    shortcuts: dict[int, list[int]] = {}
    for step, closing_block in reversed(opened):
        if facts.is_dead_end(closing_block):
            continue
        is_loop = step.operation is MaskOp.LOOP
        start = cfg.successors[step.block][1 if is_loop else 0]
        seen = {start}
        stack = [start]
        while stack:
            block = stack.pop()
            if block == closing_block:
                plan.body_reaches_end.add(step.block)
                continue
            if is_loop and block == step.block:
                continue
            has_left = not cfg.dominators.dominates(start, block) if is_loop else block == step.block
            if has_left or block in facts.returns:
                raise UnstructuredError(
                    "the sides of the divergent branch in block {0} do not meet at {1}: one side reaches {2} without "
                    "passing it, so the lanes waiting there would be lost",
                    step.block,
                    closing_block,
                    block,
                )
            for target in shortcuts.get(block, cfg.successors[block]):
                if target not in seen:
                    seen.add(target)
                    stack.append(target)
        if not is_loop:
            shortcuts[step.block] = [closing_block]
