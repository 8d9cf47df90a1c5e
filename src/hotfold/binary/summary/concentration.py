"""How much code a file's work is spread over, which decides how much a better layout can give."""

from collections.abc import Sequence
from typing import NamedTuple

from hotfold.binary.compiling import Compiled
from hotfold.binary.program import Program

_NAMED_FUNCTIONS, _HOT_SHARE = 5, 0.9


class Concentration(NamedTuple):
    busiest: dict[str, float]
    """The symbols of the first few functions, with their shares of the counted instructions."""
    hot_bytes: int
    """The original size of the busiest functions that together ran nine tenths of them."""


def concentration(program: Program, functions: Sequence[Compiled]) -> Concentration:
    ranked = _busiest_first(functions)
    total = sum(function.executed for function in ranked)
    busiest: dict[str, float] = {}
    for function in ranked[:_NAMED_FUNCTIONS]:
        name = program.name_of(function.address)
        # Local functions may share a name.
        busiest[f"{name} at {function.address:#x}" if name in busiest else name] = function.executed / total
    hot_bytes = reached = 0
    for function in ranked:
        if reached >= _HOT_SHARE * total:
            break
        part = program.part_at(function.address)
        assert part
        hot_bytes += part.end - part.start
        reached += function.executed
    return Concentration(busiest, hot_bytes)


def _busiest_first(functions: Sequence[Compiled]) -> list[Compiled]:
    return sorted((each for each in functions if each.executed), key=lambda each: (-each.executed, each.address))
