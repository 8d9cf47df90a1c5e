"""The speed-up and the comparison of outputs, from rounds that each run A, B and A again."""

import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from hotfold.measure.ratio import Ratio, paced_ratio
from hotfold.measure.timing import Run

Match = Literal["same", "differ", "vary"]
_LEAST_BATCHES, _ROUNDS_PER_BATCH = 20, 5


@dataclass(frozen=True)
class Speedup:
    speedup: float
    """The first program's time over the second's. `low` and `high` bound it with 95 % confidence."""
    low: float
    high: float
    noise: float
    """The same ratio for the first program against itself."""
    measurable: bool
    reason: str | None
    """Why no difference is measurable, and what to do about it."""
    seconds: list[float]
    """The median times of the first and of the second program."""


def speedup_of(rounds: Sequence[Sequence[Run]]) -> Speedup:
    first, second, again = zip(*rounds, strict=True)
    gain, noise = _ratio(first, second), _ratio(first, again).value
    reason = None
    if gain.low <= 1 <= gain.high:
        reason = (
            f"The interval holds 1: the truth may be anything from {gain.low - 1:+.1%} to {gain.high - 1:+.1%}. "
            f"--rounds {4 * len(rounds)} would about halve that range."
        )
    elif abs(gain.value - 1) <= 2 * abs(noise - 1):
        reason = (
            f"The first program differs by {abs(noise - 1):.1%} from a copy of itself, which is at least half of the "
            f"{abs(gain.value - 1):.1%} between the two. Try --rounds {4 * len(rounds)}, a longer run, "
            "or a quieter machine."
        )
    seconds = [statistics.median(run.seconds for run in runs) for runs in (first, second)]
    return Speedup(*gain, noise, reason is None, reason, seconds)


def _ratio(above: Sequence[Run], below: Sequence[Run]) -> Ratio:
    paces = [one.pace / other.pace for one, other in zip(above, below, strict=True)]
    return paced_ratio(*map(_by_batch, ([run.seconds for run in above], [run.seconds for run in below], paces)))


def _by_batch(values: Sequence[float]) -> list[float]:
    return [statistics.geometric_mean(values[number] for number in batch) for batch in batches_of(len(values))]


def batches_of(rounds: int) -> list[range]:
    """The rounds of a batch run the same copies and share their bias, so together they count as one measurement."""
    count = min(rounds, max(_LEAST_BATCHES, rounds // _ROUNDS_PER_BATCH))
    return [range(number * rounds // count, (number + 1) * rounds // count) for number in range(count)]


def match_of(expected: Collection[bytes | None], found: Collection[bytes | None]) -> Match:
    """From the digests of the first program's runs and of the second's. None is a file that was not written."""
    if len(set(expected)) > 1 and None not in found:
        return "vary"
    return "same" if set(found) == set(expected) else "differ"


def compare_outputs(rounds: Sequence[Sequence[Run]], side: int = 1) -> Match:
    expected = [run.output_digest for runs in rounds for run in (runs[0], runs[-1])]
    return match_of(expected, [runs[side].output_digest for runs in rounds])
