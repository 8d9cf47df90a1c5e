"""Which of hotfold's modules import which."""

import ast
from functools import cache
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"


@cache
def imports_by_module():
    """In any form of `import`, also inside functions and for type checking."""
    paths = {
        ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in SOURCE.rglob("*.py")
    }

    def imported_by(node):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            return [name if (name := f"{node.module}.{alias.name}") in paths else node.module for alias in node.names]
        return []

    return {
        module: {name for node in ast.walk(ast.parse(path.read_text())) for name in imported_by(node) if name in paths}
        for module, path in paths.items()
    }
