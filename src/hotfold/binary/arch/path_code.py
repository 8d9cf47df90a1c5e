"""What a copy that records call paths needs of an instruction set."""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple, Protocol

from hotfold.binary.arch.fixups import Snippet
from hotfold.binary.arch.operations import Decoded
from hotfold.binary.arch.routines import Routine


class PathRoutine(IntEnum):
    """The addresses by which fixups name them, as for `Routine`."""

    ATTACH = Routine.ATTACH
    ENTER = 16
    ENTER_LEAF = auto()
    ENTER_BY_POINTER = auto()
    LEAVE = auto()
    TAIL_CALL = auto()
    RESUME = auto()
    RESUME_AFTER_LEAF = auto()
    RESUME_ANYWHERE = auto()
    MARK_FRAME = auto()
    SAVE_STATE = auto()
    FIND_ENTRY = auto()
    LOAD_ENTRY = auto()
    FIND_NODE = auto()
    CLAIM_LANE = auto()
    OPEN_RECORDING = auto()
    MAP_PRIVATE_MEMORY = auto()
    MAP_ENTRIES = auto()
    TAKE_CHUNK = auto()
    GROW_LANE = auto()
    ADOPT = auto()


class Frame(NamedTuple):
    """Where a function's return address lies."""

    register: int
    offset: int


class PathCode(Protocol):
    """The functions are described where the x86 folder defines them."""

    DATA_BYTES: int

    def why_machine_cannot(self) -> str | None: ...
    def uses_reserved_register(self, instructions: Sequence[Decoded]) -> bool: ...
    def may_switch_stacks(self, instructions: Sequence[Decoded]) -> bool: ...
    def routines(self, file_base: int) -> dict[PathRoutine, list[str]]: ...
    def constants(self, recording: bytes, run: bytes) -> dict[str, bytes]: ...
    def line_snippet(self, line: str, constants: Sequence[str] = (), original: int = 0) -> Snippet: ...
    def add_instructions(self, count: int, keeps_flags: bool) -> Sequence[Snippet]: ...
    def enter(self, function: int, is_leaf: bool, keeps_flags: bool) -> Sequence[Snippet]: ...
    def enter_by_pointer(self, function: int, frame: Frame, keeps_flags: bool) -> Sequence[Snippet]: ...
    def expect_call(self) -> Snippet: ...
    def with_frame(self, routine: int, frame: Frame, keeps_flags: bool, keeps_red_zone: bool) -> Sequence[Snippet]: ...
    def leave(self, keeps_flags: bool) -> Sequence[Snippet]: ...
    def tail_call(self, jump: Snippet | None, keeps_flags: bool) -> Sequence[Snippet]: ...
