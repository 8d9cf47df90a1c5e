from pathlib import Path

import pytest
from rewriting import Trained, build, entries

import hotfold
from hotfold.profile import places


@pytest.fixture(scope="session")
def tour(tmp_path_factory):
    """An ordinary C++ program with its symbols, trained."""
    return Trained(build(tmp_path_factory.mktemp("tour") / "tour", "tour.cpp", "g++ -O2"), (), (("6000",),))


@pytest.fixture(scope="session")
def processes(tmp_path_factory):
    return build(tmp_path_factory.mktemp("processes") / "processes", "processes.c")


@pytest.fixture
def counting(processes, tmp_path):
    hotfold.instrument(processes, tmp_path / "counting", tmp_path / "counts")
    return tmp_path / "counting"


@pytest.fixture
def ticks(processes, tmp_path):
    return lambda name="counts": entries(tmp_path / name, processes).get("tick", 0)


@pytest.fixture
def spares(tmp_path):
    """Lists the spare profiles of the copies whose own profile is `counts`, and removes them afterwards."""
    pattern = "hotfold-*-" + places.spare_path(b"", bytes(tmp_path / "counts"), 0).split("-")[2] + "-*.prof"
    yield lambda: list(Path("/tmp").glob(pattern))
    for path in Path("/tmp").glob(pattern):
        path.unlink()
