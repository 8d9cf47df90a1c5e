"""Call paths as text: an indented tree, folded stacks, or JSON; and how they have changed."""

import os
from collections.abc import Iterator
from functools import cache

from hotfold.calltree.growth import Change, Growth
from hotfold.calltree.paths import CallPath, CallPaths
from hotfold.calltree.tree import OVER_LIMIT
from hotfold.report.text import printable

_DEEPEST_INDENT = 24
_MOST_CHANGES, _MOST_CALLERS = 10, 5


def tree_lines(paths: CallPaths) -> Iterator[str]:
    shown = cache(printable)  # Few names, on many paths.
    has_many_files = len({path.file for _, path in paths.walk() if path.file and not path.line}) > 1
    whole = paths.instructions if paths.weight == "instructions" else None
    width = max(len(f"{paths.calls:,}"), len("entries"))
    wide = max(len(f"{whole or 0:,}"), len("instructions"))

    def figures(path: CallPath) -> str:
        if whole is None:
            return f"{path.entries:{width},}  {path.total:{width},}"
        shares = f"{path.total_instructions / (whole or 1):6.1%}  {path.instructions / (whole or 1):6.1%}"
        return f"{path.total_instructions:{wide},}  {shares}  {path.entries:{width},}"

    if whole is None:
        yield f"{'entries':>{width}}  {'total':>{width}}  path\n"
    else:
        yield f"{'instructions':>{wide}}   share     own  {'entries':>{width}}  path\n"
    for depth, path in paths.walk():
        place = f"  {shown(os.path.normpath(path.file))}:{path.line}" if path.line else ""
        if has_many_files and path.file and not path.line:
            place = f"  {shown(os.path.basename(path.file))}"
        recursion = f"  ({path.recursive_entries:,} recursive)" if path.recursive_entries else ""
        indent = "  " * depth if depth <= _DEEPEST_INDENT else f"{depth:>{2 * _DEEPEST_INDENT - 1}} "
        yield f"{figures(path)}  {indent}{shown(path.name)}{place}{recursion}\n"
    if paths.left_out:
        yield f"Paths left out: {paths.left_out:,}. --min-share and --depth choose others; --all shows everything.\n"


def folded_lines(paths: CallPaths) -> Iterator[str]:
    """A path takes the weight of those below it that were left out, so the lines still add up."""
    stack: list[str] = []
    shown = cache(printable)
    for depth, path in paths.walk():
        stack[depth:] = [shown(path.name).replace(";", ":")]
        if own := path.total_of(paths.weight) - sum(child.total_of(paths.weight) for child in path.children):
            yield f"{';'.join(stack)} {own}\n"


def json_report(paths: CallPaths) -> dict[str, object]:
    """A flat list, since a tree may be deeper than a JSON reader allows. `parent` is an index into it."""
    rows: list[dict[str, object]] = []
    stack: list[int] = []
    for depth, path in paths.walk():
        stack[depth:] = [len(rows)]
        function = {"name": path.name, "file": path.file, "line": path.line}
        counts = {"entries": path.entries, "recursive_entries": path.recursive_entries, "total": path.total}
        if paths.instructions is not None:
            counts |= {"instructions": path.instructions, "total_instructions": path.total_instructions}
        rows.append({**function, **counts, "parent": stack[-2] if depth else None})
    totals = {"calls": paths.calls, "instructions": paths.instructions, "lost": paths.lost}
    gaps = {"lost_threads": paths.lost_threads, "over_limit": paths.over_limit, "left_out": paths.left_out}
    return {**totals, **gaps, "paths": rows}


def gap_notes(paths: CallPaths, profile: object) -> Iterator[str]:
    if paths.lost:
        yield f"{profile} could not grow, so it lacks {paths.lost:,} calls."
    if paths.lost_threads:
        yield f"{profile} could not grow, so it lacks the counts of {paths.lost_threads:,} threads."
    if paths.over_limit:
        yield f"{paths.over_limit:.2%} of the {paths.weight} have no path, and lie under {OVER_LIMIT}."


def growth_lines(growth: Growth) -> Iterator[str]:
    yield f"{growth.weight.capitalize()}: {growth.old:,} before, {growth.new:,} now ({growth.ratio - 1:+.2%}).\n"
    width = max(len(f"{max(growth.old, growth.new):+,}"), len("shrank"))

    def line(change: Change) -> str:
        names = change.path if len(change.path) <= _MOST_CALLERS + 1 else ["...", *change.path[-_MOST_CALLERS - 1 :]]
        figures = f"{change.new - change.old:+{width},}  {change.old:{width},}  {change.new:{width},}"
        return f"{figures}  {printable(';'.join(names))}\n"

    for heading, changes in (("grew", growth.grown), ("shrank", growth.shrunk)):
        if changes:
            yield f"\n{heading:>{width}}  {'before':>{width}}  {'now':>{width}}  path\n"
            yield from map(line, changes[:_MOST_CHANGES])
