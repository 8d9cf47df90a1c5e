"""Give a path its own copy of a join, where what it knows settles a branch there."""

from collections.abc import Iterator

from hotfold.binary.passes.regions.evaluation import Evaluator, Knowledge
from hotfold.binary.passes.regions.graph import Copy, Unfit

_MAX_COPIES = 5
_MAX_STEPS = 12
_RUNS_PER_STEP = 1 / 8
"""Each instruction that is copied must run this many times the hot count."""


def thread_joins(order: list[Copy], evaluator: Evaluator, numbers: Iterator[int], hot: int) -> int:
    """Returns how many were copied. The region must then be evaluated again."""
    copied = 0
    for source in order:
        for position, known in enumerate(evaluator.leaving[source]):
            join = source.successors[position]
            if (
                source.is_entry
                or source.outcome not in (None, position)
                or not isinstance(join, Copy)
                or not join.is_join
            ):
                continue
            count = source.count * (source.shares[position] if source.outcome is None else 1)
            room = min(_MAX_STEPS, count / hot / _RUNS_PER_STEP)
            if room >= 1 and (chain := _settling_chain(join, known, evaluator, numbers, room)):
                _redirect(source, position, chain, count)
                copied += 1
    return copied


def _settling_chain(
    original: Copy, known: Knowledge, evaluator: Evaluator, numbers: Iterator[int], room: float
) -> list[tuple[Copy, Copy]]:
    """Each original with its copy, up to the branch."""
    chain: list[tuple[Copy, Copy]] = []
    while len(chain) < _MAX_COPIES and not original.is_loop_header and len(original.steps) <= 2 * _MAX_STEPS:
        copy = Copy(original.activation, original.block, next(numbers), 0, [*original.successors], [*original.shares])
        try:
            leaving = evaluator.run(copy, known)
        except Unfit:
            break
        chain.append((original, copy))
        room -= sum(not step.is_optional for step in copy.steps)
        if room < 0 or (original.is_branch and copy.is_branch):
            break
        if original.is_branch:
            return chain
        following, known = copy.successors[copy.outcome or 0], leaving[copy.outcome or 0]
        if not isinstance(following, Copy):
            break
        original = following
    return []


def _redirect(source: Copy, position: int, chain: list[tuple[Copy, Copy]], count: float) -> None:
    for original, copy in chain:
        source.successors[position] = copy
        source, position = copy, copy.outcome or 0
        if original.is_branch:
            counts = [
                max(share * original.count - count * (each == position), 0)
                for each, share in enumerate(original.shares)
            ]
            original.shares = [each / sum(counts) for each in counts] if sum(counts) else original.shares
        copy.count, copy.outcome, original.count = count, None, max(original.count - count, 0)
