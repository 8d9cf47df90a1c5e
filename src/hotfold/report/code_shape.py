"""What one file's counts say about how much a better layout can give it."""

from collections.abc import Mapping
from typing import Protocol

from hotfold.report.figures import percent, size
from hotfold.report.text import printable
from hotfold.support.demangle import demangle

# The first-level instruction cache of most x86-64 CPUs, and the smallest second-level one.
_FIRST_CACHE_BYTES, _SECOND_CACHE_BYTES = 32 << 10, 256 << 10
_LOW_COVERAGE, _DOMINANT_SHARE, _HOT_SHARE = 0.8, 0.4, 0.9
# Debian's python3.11, built with a profile, gains nothing and saves a fifth. Ruby, perl and GCC save about half.
_FEW_BRANCHES_SAVED = 0.3
_LONGEST_NAME = 60


class Moved(Protocol):
    @property
    def executed_covered(self) -> float: ...
    @property
    def taken_branches_before(self) -> int: ...
    @property
    def taken_branches_after(self) -> int: ...


def prospects(name: str, moved: Moved, busiest: Mapping[str, float], hot_bytes: int) -> list[str]:
    """Sentences. `busiest` and `hot_bytes` are those of `binary.concentration`."""
    name = printable(name)
    if moved.executed_covered < _LOW_COVERAGE:
        # The rest may have had no counters, so the other figures could mislead.
        return [
            f"Only {percent(moved.executed_covered)} of the instructions of {name} run in moved code; "
            "the rest are in functions that stay in place, and gain nothing."
        ]
    if not busiest:
        return []
    saved = 1 - moved.taken_branches_after / max(moved.taken_branches_before, 1)
    found = _spread(name, busiest, hot_bytes, saved < _FEW_BRANCHES_SAVED)
    if saved < _FEW_BRANCHES_SAVED:
        found.append(
            f"The new layout of {name} saves {f'only {percent(saved)}' if saved > 0 else 'none'} of its taken "
            "branches. The old one was good already, as after a build with a profile, which leaves little to gain."
        )
    return found


def is_concentrated(busiest: Mapping[str, float], hot_bytes: int) -> bool:
    return _fits_cache(hot_bytes) or max(busiest.values(), default=0) >= _DOMINANT_SHARE


def _fits_cache(hot_bytes: int) -> bool:
    return 0 < hot_bytes <= _FIRST_CACHE_BYTES


def function_name(label: str, longest: int) -> str:
    """A label is a symbol, with its address if another function has the same one."""
    symbol, separator, address = label.partition(" at 0x")
    name = demangle(symbol)
    return printable((name if len(name) <= longest else f"{name[:longest]}[...]") + separator + address)


def _spread(name: str, busiest: Mapping[str, float], hot_bytes: int, is_laid_out: bool) -> list[str]:
    label, share = max(busiest.items(), key=lambda item: item[1])
    function = function_name(label, _LONGEST_NAME)
    one_function = f"{name} runs {percent(share)} of its instructions in one function, {function}"
    if _fits_cache(hot_bytes):
        if share >= _HOT_SHARE:
            place = f"{one_function}, which has {size(hot_bytes)}"
        elif share >= _DOMINANT_SHARE:
            place = f"{one_function}, and 90% in {size(hot_bytes)} of code"
        else:
            place = f"{name} runs 90% of its instructions in {size(hot_bytes)} of code"
        return [f"{place}. That already fits the instruction cache, which leaves a better layout less to gain."]
    if share >= _DOMINANT_SHARE:
        return [f"{one_function}. The gain rests on that function's own branches, more than on how the rest is packed."]
    if is_laid_out:
        return []
    outlook = "Such code gains the most from" if hot_bytes > _SECOND_CACHE_BYTES else "Such code tends to gain from"
    return [
        f"{name} spreads 90% of its instructions over {size(hot_bytes)} of code, more than the instruction cache "
        f"holds. {outlook} a better layout."
    ]
