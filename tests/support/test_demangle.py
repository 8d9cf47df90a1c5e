import pytest

from hotfold.support.demangle import demangle


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN5shape4areaEi", "shape::area(int)"),
        ("_Z3getIiTnT_Li0EEiv", "int get<int, 0>()"),
        ("_RNvC5crate4work", "crate::work"),
        ("_Z1f" + "P" * 9000 + "i", "f(int" + "*" * 9000 + ")"),
    ],
    ids=lambda text: text[:20],
)
def test_mangled_names(symbol, name):
    assert demangle(symbol) == name


@pytest.mark.parametrize("symbol", ["", "i", "main", "_Zxx", "_Z1\udcffv", "_Z1f" + "P" * 200_000 + "i"], ids=len)
def test_other_names_stay(symbol):
    assert demangle(symbol) == symbol
