import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["ir.md", "contexts.md", "paths.md"])
def test_examples_print_what_the_manual_shows(tmp_path, monkeypatch, capsys, page):
    manual = (Path(__file__).parents[2] / "docs" / page).read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HOTFOLD_PROFILE", raising=False)
    for code, name in re.findall(r"(?s)```c\n(// (\S+)\n.*?)```", manual):
        Path(name).write_text(code)
    sessions = re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ |```).*\n)*)", manual)
    assert len(sessions) >= 3
    for command, shown in sessions:
        words = shlex.split(command)
        program = [sys.executable, "-m"] if words[0] == "hotfold" else []
        assert subprocess.run([*program, *words], capture_output=True, text=True, check=True).stdout == shown
    exec(re.search(r"(?s)```python\n(.*?)```", manual)[1], {})
    assert capsys.readouterr().out.startswith(("Split either 4", "0 main 1", "main 1"))
