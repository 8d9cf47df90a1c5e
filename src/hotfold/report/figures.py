"""Numbers as they read in a sentence."""

import math

_UNBOUNDED_SHARE = 0.99


def percent(share: float, digits: int = 0) -> str:
    least = 0.01 / 10**digits
    return f"<{least:.{digits}%}" if 0 < share < least else f"{share:.{digits}%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(size_bytes: int) -> str:
    if size_bytes < 1 << 10:
        return counted(size_bytes, "byte")
    return f"{size_bytes / (1 << 10):,.0f} KiB" if size_bytes < 1 << 20 else f"{size_bytes / (1 << 20):,.1f} MiB"


def most_speedup(share: float) -> str | None:
    """Amdahl's law, for a part that took no time at all. Rounded up, so that it stays a bound.

    None where so little is left that the error of sampling would decide it.
    """
    if share >= _UNBOUNDED_SHARE:
        return None
    bound = 1 / (1 - share)
    digits = 2 if bound < 2 else 1 if bound < 10 else 0
    return f"{math.ceil(round(bound * 10**digits, 6)) / 10**digits:.{digits}f}"
