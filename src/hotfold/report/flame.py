"""Call paths as a flame graph: one page that needs no other file."""

import json
from importlib.resources import files

from hotfold.contexts.paths import CallPaths
from hotfold.report.call_tree import printable

_DATA_PLACE = "/*DATA*/"


def flame_page(paths: CallPaths, title: str) -> str:
    functions: dict[tuple[str, str], int] = {}
    rows = []
    for depth, path in paths.walk():
        function = (printable(path.name), f"{printable(path.file)}:{path.line}" if path.line else "")
        rows += [depth, functions.setdefault(function, len(functions)), path.entries, path.recursive_entries]
    data = {"title": printable(title), "functions": list(functions), "rows": rows, "lost": paths.lost}
    # Names reach the page only as JSON, in which no tag can start, and the script shows them only as text.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return files("hotfold.report").joinpath("flame.html").read_text(encoding="utf-8").replace(_DATA_PLACE, text)
