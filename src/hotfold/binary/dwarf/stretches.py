"""Where a function's old code went."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from hotfold.binary.address_map import COPIED
from hotfold.binary.emit import Chunk
from hotfold.binary.x86 import instructions as x86


class Stretch(NamedTuple):
    """New code that follows the old from `origin` on, or else that all stands for the instruction there."""

    origin: int
    start: int
    end: int
    is_copy: bool
    inlined_at: int
    is_exact: bool
    """Whether variables are where they are at the origin. An added jump comes after its origin has run."""


def stretches_of(chunk: Chunk, address: int) -> list[Stretch]:
    """In the order of the new code."""
    rows = {
        chunk.origins[row]: (chunk.origins[row + 1], chunk.origins[row + 2]) for row in range(0, len(chunk.origins), 3)
    }
    sites = {end: 0 for _, end, _ in chunk.inlined} | {start: site for start, _, site in chunk.inlined}
    cuts = sorted({*rows, *sites, len(chunk.data)})
    found: list[Stretch] = []
    row_start = site = 0
    for start, end in pairwise(cuts):
        row_start, site = start if start in rows else row_start, sites.get(start, site)
        origin, kind = rows[row_start]
        if kind == COPIED:
            found.append(Stretch(origin + start - row_start, address + start, address + end, True, site, True))
            continue
        for each in x86.decode(chunk.data[start:end], address + start):
            found.append(
                Stretch(origin, each.ip, each.next_ip, False, site, x86.KIND[each.code] not in (x86.JUMP, x86.NOP))
            )
    return found


class Translation:
    """From spans of old addresses to spans of new ones."""

    def __init__(self, stretches: Iterable[Stretch]) -> None:
        self._stretches = sorted(stretches)
        self._origins = [stretch.origin for stretch in self._stretches]
        self._longest = max((stretch.end - stretch.start for stretch in self._stretches), default=0)

    def __call__(self, spans: Iterable[Sequence[int]]) -> list[tuple[int, int]]:
        found = []
        for low, high, *_ in spans:
            nearby = self._stretches[bisect_left(self._origins, low - self._longest) : bisect_left(self._origins, high)]
            for origin, start, end, is_copy, _, _ in nearby:
                if is_copy:
                    found.append((max(start, start + low - origin), min(end, start + high - origin)))
                elif origin >= low:
                    found.append((start, end))
        return joined(found)


def joined(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sorted, with those that touch made one."""
    result: list[tuple[int, int]] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        else:
            result.append((start, end))
    return result
