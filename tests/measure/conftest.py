import os
from pathlib import Path

import pytest
from fit import tools

from hotfold.measure import rounds


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    """`bench` notices what is written below the current folder, even by another test."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def script(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def burners(tmp_path_factory):
    """Two builds that use 60 and 20 ms by their own CPU clocks, however fast or busy the machine is."""
    source = Path(__file__).with_name("burner.c")
    return [
        tools.compiled(tmp_path_factory.mktemp("burner") / "burner", f"-DMILLISECONDS={each}", source=source)
        for each in (60, 20)
    ]


@pytest.fixture
def open_pipe(monkeypatch):
    """Our standard input, and its writer."""
    monkeypatch.setattr(rounds, "_INPUT_SECONDS", 0.4)
    saved, (reader, writer) = os.dup(0), os.pipe()
    os.dup2(reader, 0)
    with open(writer, "wb", buffering=0) as stream:
        yield stream
    os.dup2(saved, 0)
    os.close(saved)
    os.close(reader)
