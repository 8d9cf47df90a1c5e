"""Call paths as text: an indented tree, folded stacks, or JSON."""

from collections.abc import Iterator
from functools import cache

from hotfold.calltree.paths import CallPaths
from hotfold.report.text import printable


def tree_lines(paths: CallPaths) -> Iterator[str]:
    width = max(len(f"{paths.calls:,}"), len("entries"))
    yield f"{'entries':>{width}}  {'total':>{width}}  path\n"
    shown = cache(printable)  # Few names, on many paths.
    for depth, path in paths.walk():
        place = f"  {shown(path.file)}:{path.line}" if path.line else ""
        recursion = f"  ({path.recursive_entries:,} recursive)" if path.recursive_entries else ""
        counts = f"{path.entries:{width},}  {path.total:{width},}"
        yield f"{counts}  {'  ' * depth}{shown(path.name)}{place}{recursion}\n"


def folded_lines(paths: CallPaths) -> Iterator[str]:
    stack: list[str] = []
    shown = cache(printable)
    for depth, path in paths.walk():
        stack[depth:] = [shown(path.name).replace(";", ":")]
        if path.entries:
            yield f"{';'.join(stack)} {path.entries}\n"


def json_report(paths: CallPaths) -> dict[str, object]:
    """A flat list, since a tree may be deeper than a JSON reader allows. `parent` is an index into it."""
    rows: list[dict[str, object]] = []
    stack: list[int] = []
    for depth, path in paths.walk():
        stack[depth:] = [len(rows)]
        function = {"name": path.name, "file": path.file, "line": path.line}
        counts = {"entries": path.entries, "recursive_entries": path.recursive_entries, "total": path.total}
        rows.append({**function, **counts, "parent": stack[-2] if depth else None})
    return {"calls": paths.calls, "lost": paths.lost, "paths": rows}
