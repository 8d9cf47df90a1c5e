"""A speed-up and its interval, from times taken in pairs."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# Student's t for a two-sided 95 % interval, by degrees of freedom from 1.
_T = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14, 2.13, 2.12, 2.11, 2.10, 2.09)
_MIN_ROUNDS_FOR_REGRESSION = 6


class Ratio(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    """The geometric mean of two or more ratios, with its 95 % interval."""
    logs = [math.log(above / below) for above, below in zip(numerators, denominators, strict=True)]
    return Ratio(*map(math.exp, mean_of(logs)))


def mean_of(values: Sequence[float]) -> Ratio:
    """Likewise the plain mean."""
    return _around(statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values)), len(values) - 1)


def paced_ratio(numerators: Sequence[float], denominators: Sequence[float], paces: Sequence[float]) -> Ratio:
    """The ratio that is to be expected where the pace is 1: the intercept of a regression of the logarithms.

    A pace is the same ratio for some fixed work. How far it explains the times is fitted, not assumed.
    """
    logs = [math.log(above / below) for above, below in zip(numerators, denominators, strict=True)]
    causes, count = list(map(math.log, paces)), len(logs)
    if count < _MIN_ROUNDS_FOR_REGRESSION or len(set(causes)) == 1:
        return ratio(numerators, denominators)
    slope, intercept = statistics.linear_regression(causes, logs)
    residuals = (log - intercept - slope * cause for cause, log in zip(causes, logs, strict=True))
    variance = sum(each**2 for each in residuals) / (count - 2)
    leverage = (1 + statistics.fmean(causes) ** 2 / statistics.pvariance(causes)) / count
    return Ratio(*map(math.exp, _around(intercept, math.sqrt(variance * leverage), count - 2)))


def _around(value: float, error: float, degrees_of_freedom: int) -> Ratio:
    margin = _T[min(degrees_of_freedom, len(_T)) - 1] * error
    return Ratio(value, value - margin, value + margin)
