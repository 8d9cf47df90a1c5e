"""Where a file's instructions run."""

import pytest
from fit import tools

from hotfold.binary.compiling import Compiled
from hotfold.binary.program import Program
from hotfold.binary.summary.concentration import concentration


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """The program, and the address and size of each function. `twice` and `halve` share a name."""
    path = tools.compiled(tmp_path_factory.mktemp("concentration") / "machine")
    rows = (line.split() for line in tools.run("nm", "-S", path).stdout.splitlines())
    places = {row[3]: (int(row[0], 16), int(row[1], 16)) for row in rows if len(row) == 4}
    tools.run("objcopy", "--redefine-sym", "halve=twice", path)
    return Program.open(path), places


def test_hot_code_is_what_ran_nine_tenths(machine):
    program, places = machine
    executed = {"depth": 8, "run": 70, "complain": 0, "execute": 22}
    found = concentration(program, [Compiled(places[name][0], executed=count) for name, count in executed.items()])
    assert list(found.busiest.items()) == [("run", 0.7), ("execute", 0.22), ("depth", 0.08)]
    assert found.hot_bytes == places["run"][1] + places["execute"][1]
    assert concentration(program, []) == ({}, 0)


def test_functions_of_one_name_stay_apart(machine):
    program, places = machine
    functions = [Compiled(places["twice"][0], executed=3), Compiled(places["halve"][0], executed=1)]
    assert concentration(program, functions).busiest == {"twice": 0.75, f"twice at {places['halve'][0]:#x}": 0.25}
