import os
import subprocess
from pathlib import Path

import pytest

from hotfold.call_paths import read_call_paths
from hotfold.compiler import compile_with_contexts
from hotfold.report.call_tree import folded_lines

PROGRAMS = Path(__file__).with_name("programs")


class Workshop:
    """Builds programs with context counting in a folder, runs them, and reads their profile."""

    def __init__(self, folder):
        self.folder = folder
        self.profile = folder / "run.contexts"

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def build(self, source, *options, output="app"):
        source = PROGRAMS / source
        arguments = [source, *options, "-o", self.folder / output]
        assert compile_with_contexts(arguments, cxx=source.suffix == ".cpp") == 0
        return self.folder / output

    def environment(self, **variables):
        return {**os.environ, "HOTFOLD_PROFILE": str(self.profile), **variables}

    def run(self, *command, status=0, **variables):
        environment = self.environment(**variables)
        result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=100)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def folded(self):
        rows = (line.rsplit(" ", 1) for line in folded_lines(read_call_paths(self.profile)))
        return {path: int(entries) for path, entries in rows}

    def entries(self, name):
        return sum(path.entries for _, path in read_call_paths(self.profile).walk() if path.name == name)


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Like `shop.build`, but shared among tests."""
    programs = {}

    def build(source, *options):
        if (source, options) not in programs:
            programs[source, options] = Workshop(tmp_path_factory.mktemp("built")).build(source, *options)
        return programs[source, options]

    return build
