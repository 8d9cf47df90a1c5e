"""A speed-up and its interval, from times taken in pairs."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# Student's t for a two-sided 95 % interval, by degrees of freedom from 1.
_T = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14, 2.13, 2.12, 2.11, 2.10, 2.09)


class Ratio(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    """The geometric mean of two or more ratios, with its 95 % interval."""
    logs = [math.log(above / below) for above, below in zip(numerators, denominators, strict=True)]
    mean = statistics.fmean(logs)
    margin = _T[min(len(logs) - 2, len(_T) - 1)] * statistics.stdev(logs) / math.sqrt(len(logs))
    return Ratio(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))
