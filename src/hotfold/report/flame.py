"""Call paths as a flame graph: one page that needs no other file."""

from hotfold.calltree.paths import CallPaths
from hotfold.report.text import page_with, printable


def flame_page(paths: CallPaths, title: str) -> str:
    numbers: dict[tuple[str, str], int] = {}
    rows = []
    for depth, path in paths.walk():
        function = (path.name, f"{path.file}:{path.line}" if path.line else "")
        rows += [depth, numbers.setdefault(function, len(numbers)), path.entries, path.recursive_entries]
    functions = [(printable(name), printable(place)) for name, place in numbers]
    data = {"title": printable(title), "functions": functions, "rows": rows, "lost": paths.lost}
    return page_with("flame.html", data)
