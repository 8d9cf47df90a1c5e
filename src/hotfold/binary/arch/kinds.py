"""Classes of instructions: by what they do to the flow of control, and by what they cost."""

from enum import IntEnum, auto


class Kind(IntEnum):
    """Integers, so that a function's kinds fit in bytes. Only `PLAIN` is false; their order means nothing."""

    PLAIN = 0
    NOP = auto()
    SYSTEM_CALL = auto()
    CALL = auto()
    INDIRECT_CALL = auto()
    BRANCH = auto()  # Conditional, and direct.
    JUMP = auto()
    INDIRECT_JUMP = auto()
    RETURN = auto()
    TRAP = auto()
    UNMOVABLE = auto()  # A transfer that we cannot give another target.
    INVALID = auto()
    THUNK = auto()  # No instruction by itself: one of the two before the return of a `Thunk`.


STRAIGHT = frozenset((Kind.PLAIN, Kind.NOP))
CALLS = frozenset((Kind.CALL, Kind.INDIRECT_CALL))
DIRECT_JUMPS = frozenset((Kind.BRANCH, Kind.JUMP))
NO_FALL_THROUGH = frozenset((Kind.JUMP, Kind.INDIRECT_JUMP, Kind.RETURN, Kind.TRAP, Kind.UNMOVABLE, Kind.INVALID))
ENDS_BLOCK = NO_FALL_THROUGH | {Kind.BRANCH}


class Trait(IntEnum):
    """A rough class of instructions, for judging samples. The model of samples was trained on these numbers."""

    PLAIN = 0
    COPY = auto()
    NUMBER = auto()
    ADDRESS = auto()
    LOAD = auto()
    STORE = auto()
    PUSH = auto()
    POP = auto()
    SLOW = auto()
    NOP = auto()
    CALL = auto()
    INDIRECT_CALL = auto()
    BRANCH = auto()
    JUMP = auto()
    INDIRECT_JUMP = auto()
    RETURN = auto()
    TRAP = auto()
