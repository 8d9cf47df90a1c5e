"""Call paths as a flame graph: one page that needs no other file."""

from collections import Counter

from hotfold.calltree.paths import CallPaths
from hotfold.calltree.tree import Tree, sums
from hotfold.report.text import page_with, printable


def flame_page(paths: CallPaths, tree: Tree, title: str) -> str:
    """`tree` has the paths that were left out too, so the view by callee starts from exact sums."""
    own = Counter[tuple[str, str, int]]()
    by_function = sums(tree.function, tree.own_of(paths.weight), len(tree.functions)).tolist()
    for function, weight in zip(tree.functions, by_function, strict=True):
        own[function[:3]] += weight
    numbers = {function: number for number, function in enumerate(+own)}
    rows = []
    for depth, path in paths.walk():
        number = numbers.setdefault((path.name, path.file, path.line), len(numbers))
        mine = path.own_of(paths.weight)
        rows += [depth, number, path.entries, path.recursive_entries, mine, path.total_of(paths.weight)]
    functions = [
        (printable(name), printable(f"{file}:{line}" if line else file), own[name, file, line])
        for name, file, line in numbers
    ]
    sizes = {"weight": paths.weight, "lost": paths.lost, "leftOut": paths.left_out}
    return page_with("flame.html", {"title": printable(title), "functions": functions, "rows": rows, **sizes})
