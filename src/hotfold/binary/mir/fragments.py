"""The parts of a function that are emitted apart."""

from enum import IntEnum, auto
from typing import NamedTuple


class Section(IntEnum):
    """In the order in which they lie in the output."""

    HOT = 0
    WARM = auto()
    COLD = auto()
    CONSTANTS = auto()
    EXCEPTION_TABLES = auto()


CODE_SECTIONS = (Section.HOT, Section.WARM, Section.COLD)


class Fragment(NamedTuple):
    """They sort as they lie in the output."""

    section: Section
    number: int = 0


HOT, WARM, COLD = map(Fragment, CODE_SECTIONS)


def numbered_fragment(number: int) -> Fragment:
    """For a function that is cut into many: the first is hot, and the rest are cold."""
    return Fragment(Section.COLD, number - 1) if number else HOT
