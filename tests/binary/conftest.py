import pytest
from rewriting import Trained, build


@pytest.fixture(scope="session")
def tour(tmp_path_factory):
    """An ordinary C++ program with its symbols, trained."""
    return Trained(build(tmp_path_factory.mktemp("tour") / "tour", "tour.cpp", "g++ -O2"), (), (("6000",),))


@pytest.fixture(scope="session")
def processes(tmp_path_factory):
    return build(tmp_path_factory.mktemp("processes") / "processes", "processes.c")
