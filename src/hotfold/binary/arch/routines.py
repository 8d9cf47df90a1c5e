"""The routines of a counting copy."""

from enum import IntEnum, auto


class Routine(IntEnum):
    """The addresses by which fixups name them. No function lies there."""

    ATTACH = auto()
    RECORD = auto()
    GUARD = auto()
    END_SIGNAL = auto()
    START = auto()
    INIT = auto()
