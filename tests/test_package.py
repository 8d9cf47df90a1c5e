"""The package as users install it, and as contributors read it."""

import graphlib
import os
import re
import sys
from itertools import accumulate, islice
from pathlib import Path

import pytest
from module_graph import imports_by_module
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
    data = [
        path.relative_to(PACKAGE)
        for pattern in ("*.html", "*.c", "*.h", "*.s", "py.typed")
        for path in PACKAGE.rglob(pattern)
    ]
    assert data and all((tmp_path / "site" / "hotfold" / path).exists() for path in data)


def test_imports_run_one_way_between_folders_and_between_files():
    """Among the folders and files of each folder."""
    uses = {}
    for module, imported in imports_by_module().items():
        for other in imported:
            # The first folders or files in which the two differ, unless one lies inside the other.
            pairs = zip(*(accumulate(each.split("."), "{}.{}".format) for each in (module, other)), strict=False)
            for user, used in islice((pair for pair in pairs if pair[0] != pair[1]), 1):
                uses.setdefault(user, set()).add(used)
    order = [name.removeprefix("hotfold.") for name in graphlib.TopologicalSorter(uses).static_order()]
    phases = ("formats", "arch", "mir", "analysis", "passes", "rewrite", "summary")
    for layers in (
        ["support", "binary", "jobs", "cli"],
        ["calltree", "llvm", "compiler"],
        ["measure", "application", "jobs"],
        [f"binary.{name}" for name in phases],
    ):
        assert sorted(layers, key=order.index) == layers


@pytest.mark.parametrize(
    ("user", "unknown"),
    [
        ("support", "binary|profile|measure|llvm|calltree"),
        ("calltree", "llvm"),
        ("profile", "binary"),
        ("application", "binary|jobs|report"),
        ("binary.formats", "binary.arch"),
    ],
)
def test_what_a_folder_does_not_know(user, unknown):
    imports = {name: found for name, found in imports_by_module().items() if name.startswith(f"hotfold.{user}.")}
    assert imports
    assert [each for found in imports.values() for each in found if re.match(rf"hotfold\.({unknown})\b", each)] == []


def test_the_parser_loads_without_the_optimizer():
    loaded = tool(sys.executable, "-c", "import sys, hotfold.cli.commands; print(*sys.modules)").split()
    assert "typer" in loaded and not {"numpy", "iced_x86"}.intersection(loaded)


def test_only_the_target_knows_x86():
    folder = PACKAGE / "binary" / "arch" / "x86"
    users = {name for name, found in imports_by_module().items() if any(".arch.x86" in each for each in found)}
    assert {name for name in users if ".arch.x86." not in name} == {"hotfold.binary.arch.targets"}
    with_decoder = [path for path in PACKAGE.rglob("*.py") if "iced_x86" in path.read_text()]
    assert with_decoder and [path for path in with_decoder if path.parent != folder] == []


def test_the_docs_list_the_whole_api_and_link_to_what_exists():
    api = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in hotfold.__all__ if f"`{name}" not in api or not getattr(hotfold, name)] == []
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
        assert [link for link in links if not (page.parent / link).exists()] == [], page
