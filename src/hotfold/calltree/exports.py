"""Call paths in the formats of other tools. Names must be printable."""

import gzip
import json
from collections.abc import Iterable, Iterator

import numpy as np

from hotfold.calltree.tree import NO_PARENT, Counts, Tree, Weight, sums
from hotfold.support.leb128 import uleb


def _weights(tree: Tree) -> list[Weight]:
    return ["instructions", "calls"] if tree.has_instructions else ["calls"]


def _stacks(tree: Tree) -> Iterator[tuple[list[int], list[int]]]:
    """The functions of each path that has a weight of its own, from the root; and its `_weights`."""
    stacks: dict[int, list[int]] = {NO_PARENT: []}
    columns = (tree.parent, tree.function, *map(tree.own_of, _weights(tree)))
    for row, (parent, function, *weights) in enumerate(zip(*(each.tolist() for each in columns), strict=True)):
        stacks[row] = [*stacks[parent], function]
        if any(weights):
            yield stacks[row], weights


def callgrind(tree: Tree) -> bytes:
    """The format has callers and callees, but no paths. Recursive calls are in the event `Calls`, and on no edge."""
    width, inner = len(tree.functions), np.flatnonzero(tree.parent != NO_PARENT)
    pairs, pair = np.unique(tree.function[tree.parent[inner]] * width + tree.function[inner], return_inverse=True)

    def by_pair(counts: Counts) -> list[int]:
        return list(sums(pair, counts[inner], len(pairs)).tolist())

    own = list(zip(*(sums(tree.function, tree.own_of(each), width).tolist() for each in _weights(tree)), strict=True))
    totals = zip(*(by_pair(tree.total_of(each)) for each in _weights(tree)), strict=True)
    calls = by_pair(tree.own.entries - tree.own.recursive_entries)
    named: set[int] = set()

    def name(number: int, prefix: str) -> str:
        function, is_new = tree.functions[number], number not in named
        named.add(number)
        file, text = (f" {function.file or '???'}", f" {function.name}") if is_new else ("", "")
        return f"{prefix}fl=({number + 1}){file}\n{prefix}fn=({number + 1}){text}\n"

    def cost(number: int, weights: Iterable[int]) -> str:
        return f"{tree.functions[number].line} {' '.join(map(str, weights))}\n"

    lines = ["# callgrind format\nversion: 1\ncreator: hotfold\npositions: line\n"]
    lines.append(f"events: {'Ir ' * tree.has_instructions}Calls\n")
    lines.append(f"summary: {' '.join(str(tree.own_of(each).sum()) for each in _weights(tree))}\n")
    lines += [name(number, "") + cost(number, own[number]) for number in range(width) if any(own[number])]
    for key, count, total in zip(pairs.tolist(), calls, totals, strict=True):
        caller, callee = divmod(key, width)
        if any(total):  # A mark is never entered, but readers take the cost of no calls for the caller's own.
            call = f"calls={max(count, 1)} {tree.functions[callee].line}\n"
            lines += [name(caller, ""), name(callee, "c"), call, cost(caller, total)]
    return "".join(lines).encode()


def speedscope(tree: Tree, title: str) -> bytes:
    stacks = list(_stacks(tree))
    profiles = []
    for column, weight in enumerate(_weights(tree)):
        samples = [(stack, weights[column]) for stack, weights in stacks if weights[column]]
        extent = {"unit": "none", "startValue": 0, "endValue": sum(each for _, each in samples)}
        columns = {"samples": [each for each, _ in samples], "weights": [each for _, each in samples]}
        profiles.append({"type": "sampled", "name": weight, **extent, **columns})
    frames = [
        {"name": each.name} | ({"file": each.file} if each.file else {}) | ({"line": each.line} if each.line else {})
        for each in tree.functions
    ]
    schema = {"$schema": "https://www.speedscope.app/file-format-schema.json", "exporter": "hotfold", "name": title}
    return json.dumps({**schema, "shared": {"frames": frames}, "profiles": profiles}, separators=(",", ":")).encode()


def pprof(tree: Tree) -> bytes:
    """The numbers are those of the fields in pprof's `profile.proto`."""
    strings = {"": 0}

    def string(text: str) -> int:
        return strings.setdefault(text, len(strings))

    parts = [_field(1, _field(1, string(weight)) + _field(2, string("count"))) for weight in _weights(tree)]
    ids = [uleb(number + 1) for number in range(len(tree.functions))]
    for stack, weights in _stacks(tree):
        locations = b"".join(map(ids.__getitem__, reversed(stack)))
        parts.append(_field(2, _field(1, locations) + _field(2, b"".join(map(uleb, weights)))))
    parts.append(_field(3, _field(1, 1) + _field(7, 1)))  # One mapping, which needs no symbols.
    for number, function in enumerate(tree.functions, 1):
        parts.append(
            _field(4, _field(1, number) + _field(2, 1) + _field(4, _field(1, number) + _field(2, function.line)))
        )
        place = _field(4, string(function.file)) + _field(5, function.line)
        parts.append(_field(5, _field(1, number) + _field(2, string(function.name)) + place))
    parts.append(_field(14, string(tree.usual_weight)))
    parts += [_field(6, text.encode()) for text in strings]
    return gzip.compress(b"".join(parts), 6, mtime=0)


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return uleb(number << 3) + uleb(value)
    return uleb(number << 3 | 2) + uleb(len(value)) + value
