"""Where a function's old code went."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum, auto
from itertools import pairwise
from typing import NamedTuple

from hotfold.binary.arch.kinds import CALLS, Kind
from hotfold.binary.arch.target import Target
from hotfold.binary.emit import Chunk
from hotfold.binary.formats.address_map import COPIED, KEPT

Span = tuple[int, int]


class Role(IntEnum):
    """What a stretch is to the old code at its origin."""

    COPY = auto()  # It follows that code byte by byte.
    STAND_IN = auto()  # It does the work of the one instruction there.
    CALL = auto()  # Likewise, and is a call.
    GLUE = auto()  # Padding, or a jump that comes after that instruction has run.


COPY, STAND_IN, CALL, GLUE = Role


class Stretch(NamedTuple):
    origin: int
    start: int
    end: int
    kind: Role
    inlined_at: tuple[int, ...]
    generation: int = 0
    """How many copies of the same old code come before it."""
    absorbed: tuple[int, ...] = ()
    """The instructions that were dropped at its start."""

    @property
    def site(self) -> int:
        """The function's own call that it was inlined at, if any."""
        return self.inlined_at[0] if self.inlined_at else 0


def stretches_of(target: Target, fragments: Iterable[tuple[Chunk, int]]) -> list[list[Stretch]]:
    """For each chunk of a function and its address, in the order of the new code."""
    copies: Counter[tuple[int, tuple[int, ...]]] = Counter()
    result = []
    for chunk, address in fragments:
        found: list[Stretch] = []
        previous, generation = None, 0
        for origin, start, end, kind, site, *_ in instructions_of(target, chunk, address):
            absorbed = chunk.notes.absorbed.get(start - address, ())
            keys = [(each, site) for each in absorbed]
            if kind != GLUE and (origin, site) != previous:
                keys.append(previous := (origin, site))
            generation = max((copies[key] for key in keys), default=generation)
            for key in keys:
                copies[key] = generation + 1
            last = found[-1] if found and kind == COPY and not absorbed else None
            if (
                last
                and not last.absorbed
                and (last.kind, last.inlined_at, last.generation) == (COPY, site, generation)
                and last.start - last.origin == start - origin
            ):
                found[-1] = Stretch(last.origin, last.start, end, COPY, site, generation, last.absorbed)
            else:
                found.append(Stretch(origin, start, end, kind, site, generation, absorbed))
        result.append(found)
    return result


def instructions_of(target: Target, chunk: Chunk, address: int) -> Iterator[Stretch]:
    rows = {chunk.origins[row]: chunk.origins[row + 1 : row + 3] for row in range(0, len(chunk.origins), 3)}
    inlined = chunk.notes.inlined_at
    sites = {end: tuple[int, ...]() for _, end, _ in inlined} | {start: calls for start, _, calls in inlined}
    row_start, site = 0, tuple[int, ...]()
    for start, end in pairwise(sorted({*rows, *sites, len(chunk.data)})):
        row_start, site = start if start in rows else row_start, sites.get(start, site)
        origin, row_kind = rows[row_start]
        for each in target.isa.decode(chunk.data[start:end], address + start):
            kind = target.isa.KIND[each.code]
            if row_kind in (COPIED, KEPT):
                # A jump that grew covers more than its old bytes, and nothing may point into it.
                may_have_grown = kind in (Kind.JUMP, Kind.BRANCH) and each.len > target.snippets.SHORT_JUMP_BYTES
                role = STAND_IN if may_have_grown else COPY
                yield Stretch(origin + each.ip - address - row_start, each.ip, each.next_ip, role, site)
            else:
                # A breakpoint on a function stops at its guard, and must find the arguments there.
                is_padding = kind == Kind.NOP and not chunk.data.startswith(target.isa.HOOK_GUARD, each.ip - address)
                role = GLUE if is_padding or kind == Kind.JUMP else CALL if kind in CALLS else STAND_IN
                yield Stretch(origin, each.ip, each.next_ip, role, site)


class Translation:
    """From spans of old addresses to spans of new ones."""

    def __init__(self, stretches: Iterable[Stretch]) -> None:
        self._stretches = sorted(stretches)
        self._origins = [stretch.origin for stretch in self._stretches]
        self._longest = max((each.end - each.start for each in self._stretches if each.kind == COPY), default=0)

    def __call__(self, spans: Iterable[Sequence[int]]) -> list[Span]:
        found = []
        for low, high, *_ in spans:
            nearby = self._stretches[bisect_left(self._origins, low - self._longest) : bisect_left(self._origins, high)]
            for origin, start, end, kind, *_ in nearby:
                if kind == COPY:
                    found.append((max(start, start + low - origin), min(end, start + high - origin)))
                elif origin >= low:
                    found.append((start, end))
        return joined(found)

    def first(self, address: int, end: int = 0) -> int | None:
        """Where the first copy of an instruction starts. If it was dropped, the next one before `end` stands in."""
        position = bisect_left(self._origins, address)
        following = next((each for each in self._origins[position : position + 1] if each < end), address)
        return next((start for old in (address, following) for start, _ in self([(old, old + 1)])), None)


def joined(spans: Iterable[Span]) -> list[Span]:
    """Sorted, with those that touch made one."""
    result: list[Span] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        else:
            result.append((start, end))
    return result


def without(spans: list[Span], gaps: list[Span]) -> list[Span]:
    """Both are `joined`."""
    result = []
    for start, end in spans:
        for low, high in gaps[max(bisect_left(gaps, (start,)) - 1, 0) : bisect_left(gaps, (end,))]:
            result.append((start, low))
            start = max(start, high)
        result.append((start, end))
    return joined(result)
