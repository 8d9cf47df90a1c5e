"""The package as users install it, and as contributors read it."""

import ast
import graphlib
import os
import re
import sys
from pathlib import Path

from rewriting import build, tool

import hotfold

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "hotfold"


def test_a_wheel_works_outside_the_checkout(tmp_path):
    tool(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    tool(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "-t",
        tmp_path / "site",
        *tmp_path.glob("*.whl"),
    )
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in tool(sys.executable, "-c", "import hotfold; print(hotfold.__file__)", **options)
    build(tmp_path / "app", "processes.c")
    assert "Wrote and verified" in tool(
        tmp_path / "site/bin/hotfold", "optimize", "app", "-o", "fast", "--", "{}", **options
    )
    data = [path.relative_to(PACKAGE) for pattern in ("*.html", "*.c", "py.typed") for path in PACKAGE.rglob(pattern)]
    assert data and all((tmp_path / "site" / "hotfold" / path).exists() for path in data)


def test_imports_between_packages_run_one_way():
    uses = {}
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        imports = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom))
        uses.setdefault(own, set()).update(
            {node.module.split(".")[1] for node in imports if node.module.startswith("hotfold.")} - {own}
        )
    order = list(graphlib.TopologicalSorter(uses).static_order())
    assert order.index("layout") < order.index("binary") < order.index("jobs") < order.index("cli")


def test_the_docs_list_the_whole_api_and_link_to_what_exists():
    api = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in hotfold.__all__ if f"`{name}" not in api or not getattr(hotfold, name)] == []
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
        assert [link for link in links if not (page.parent / link).exists()] == [], page
