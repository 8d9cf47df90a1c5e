"""Match the functions and blocks of one build with those of another, by name and by shape."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from hotfold.profile.shapes import HASH, FunctionShape

_MIN_SIMILARITY, _MIN_SIMILARITY_BY_POSITION = 0.4, 0.1
_MAX_CANDIDATES = 8
_MAX_DEPTH = 32


def aligned(old: Sequence[Hashable], new: Sequence[Hashable], depth: int = 0) -> list[tuple[int, int]]:
    """Positions that correspond, in order. Items that occur once on each side are the anchors, as in a patience diff.

    Between anchors, two stretches of equal length match item by item. If they differ in length, only their ends match.
    """
    shorter = min(len(old), len(new))
    head = next((index for index in range(shorter) if old[index] != new[index]), shorter)
    tail = next((index for index in range(shorter - head) if old[-1 - index] != new[-1 - index]), shorter - head)
    old_end, new_end = len(old) - tail, len(new) - tail
    pairs = [(index, index) for index in range(head)]
    anchors = _longest_increasing(_unique_pairs(old[head:old_end], new[head:new_end])) if depth < _MAX_DEPTH else []
    if anchors:
        one = other = head
        for one_stop, other_stop in [*((a + head, b + head) for a, b in anchors), (old_end, new_end)]:
            inner = aligned(old[one:one_stop], new[other:other_stop], depth + 1)
            pairs += [*((one + a, other + b) for a, b in inner), (one_stop, other_stop)]
            one, other = one_stop + 1, other_stop + 1
        pairs.pop()
    elif old_end == new_end:
        pairs += [(index, index) for index in range(head, old_end)]
    elif (fewer := min(old_end, new_end) - head) > 0:
        pairs += [(head, head), (old_end - 1, new_end - 1)][:fewer]
    return pairs + [(old_end + index, new_end + index) for index in range(tail)]


def _unique_pairs(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    old_counts, new_counts = Counter(old), Counter(new)
    position = {item: index for index, item in enumerate(new)}
    return [(index, position[item]) for index, item in enumerate(old) if old_counts[item] == new_counts[item] == 1]


def _longest_increasing(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest subsequence whose second members increase."""
    ends: list[int] = []
    lengths = []
    for _, second in pairs:
        lengths.append(length := bisect_left(ends, second))
        ends[length : length + 1] = [second]
    chosen: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - 1 - len(chosen):
            chosen.append(pair)
    return chosen[::-1]


def _hashes(function: FunctionShape) -> list[int]:
    return list(function.blocks[:, HASH].tolist())


def _similarity(one: FunctionShape, other: FunctionShape) -> float:
    shared = Counter(_hashes(one)) & Counter(_hashes(other))
    return 2 * shared.total() / (len(one.blocks) + len(other.blocks))


def matched_functions(old: Sequence[FunctionShape], new: Sequence[FunctionShape]) -> dict[int, int]:
    """Positions in `old` to positions in `new`. Both are in the order of their addresses."""
    old_keys, new_keys = ([function.blocks[:, HASH].tobytes() for function in side] for side in (old, new))
    by_name = _unique_pairs([each.name or index for index, each in enumerate(old)], [each.name for each in new])
    by_position = aligned(old_keys, new_keys)
    matches: dict[int, int] = {}
    taken: set[int] = set()

    def accept(pairs: Iterable[tuple[int, int]], min_similarity: float) -> None:
        for one, other in pairs:
            is_free = one not in matches and other not in taken
            if is_free and (old_keys[one] == new_keys[other] or _similarity(old[one], new[other]) >= min_similarity):
                matches[one] = other
                taken.add(other)

    accept([*by_name, *_unique_pairs(old_keys, new_keys), *by_position], _MIN_SIMILARITY)
    # A name or a position alone is enough only in what is plainly the same program: every program has a `main`.
    is_same_program = 2 * sum(len(old[one].blocks) for one in matches) >= sum(len(each.blocks) for each in old)
    accept(by_name if is_same_program else (), 0)
    accept(_changed_functions(old, new, dict(matches)), 0)
    accept(by_position if is_same_program else (), _MIN_SIMILARITY_BY_POSITION)
    return matches


def _changed_functions(
    old: Sequence[FunctionShape], new: Sequence[FunctionShape], matches: dict[int, int]
) -> Iterator[tuple[int, int]]:
    """Of the functions that are left, those that share the most blocks."""
    free = set(range(len(new))).difference(matches.values())
    holders: dict[int, list[int]] = {}
    for other in sorted(free):
        for block in set(_hashes(new[other])):
            holders.setdefault(block, []).append(other)
    for one in [index for index in range(len(old)) if index not in matches]:
        rare = (
            holders[block] for block in set(_hashes(old[one])) if 0 < len(holders.get(block, ())) <= _MAX_CANDIDATES
        )
        votes = Counter(sorted(other for group in rare for other in group if other in free))
        ranked = [(_similarity(old[one], new[other]), other) for other, _ in votes.most_common(_MAX_CANDIDATES)]
        if ranked and max(ranked)[0] >= _MIN_SIMILARITY:
            free.remove(max(ranked)[1])
            yield one, max(ranked)[1]


def matched_blocks(old: FunctionShape, new: FunctionShape) -> list[tuple[int, int]]:
    """The entries always match. Blocks that the compiler put elsewhere match if their shape is unique."""
    old_hashes, new_hashes = _hashes(old), _hashes(new)
    matches: dict[int, int] = {}
    taken: set[int] = set()
    for one, other in ((0, 0), *_unique_pairs(old_hashes, new_hashes), *aligned(old_hashes, new_hashes)):
        if one not in matches and other not in taken:
            matches[one] = other
            taken.add(other)
    return list(matches.items())
