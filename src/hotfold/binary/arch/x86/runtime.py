"""The code that a counting copy runs as it counts, and the layout of its memory. `attach` maps that memory.

None of it makes a system call, not even in a forked child, which a seccomp filter might kill for it. So a child counts
in its parent's slot. Each edge has two counters there: the process that took the slot has the first to itself, and its
descendants share the second under a lock. An exact copy has one counter, and always locks; a plain one never does.
"""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import lru_cache

from hotfold.binary.arch.fixups import Refers, Snippet
from hotfold.binary.arch.routines import Routine
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.runtime_source import source_lines
from hotfold.binary.arch.x86.snippets import below_red_zone, push_target, snippet, uses
from hotfold.profile import storage

_PAGE = storage.PAGE_BYTES

# The runtime's memory. A fork wipes the first page, which is how a child knows that it is one.
_WORDS = ("ATTACHED", "IS_MAPPED", "IS_TAKEN", "FILE", "PATH_END", "HAS_PLAN", "SLOTS", "PROCESS", "OTHER_GUARD")
_VARIABLES = {"IS_FIRST_PROCESS": 0, "CLAIMED": 8} | {name: _PAGE + 8 * index for index, name in enumerate(_WORDS)}
_VARIABLES |= {"HEADER": _PAGE + 128, "ENTRY": _PAGE + 192, "DEFAULT_ACTION": _PAGE + 256}
_VARIABLES |= {"CHUNK": 2 * _PAGE, "PATH": 3 * _PAGE, "SLOT": 5 * _PAGE}
COUNTERS_OFFSET = _VARIABLES["SLOT"] + storage.RECORD.size

_EXACT_CALLS = 4096
PROBES = 32
"""The hash table has this many entries after the last one that a hash can name."""


def record_lines(image_end: int, counter_bytes: int, hash_bits: int, exact: bool) -> list[str]:
    return source_lines(
        "record.s",
        IMAGE_END=image_end,
        COUNTERS=storage.RECORD.size,
        TARGETS=storage.RECORD.size + counter_bytes,
        EXACT_CALLS=-1 if exact else _EXACT_CALLS,
        HASH_SHIFT=32 - hash_bits,
        PROBES=PROBES,
    )


def line_snippet(line: str, constants: Sequence[str] = (), original: int = 0) -> Snippet:
    """The line may name a variable, a routine, one of `constants`, or the old address `ORIGINAL`."""
    return naming_snippet(line, constants, Routine, _VARIABLES, original)


def naming_snippet(
    line: str, constants: Sequence[str], routines: type[IntEnum], variables: Mapping[str, int], original: int
) -> Snippet:
    name = next(iter(re.findall(r"\b[A-Z][A-Z_]+", line)), "")
    if name in constants:
        return snippet(line, Refers.TABLE, constants.index(name))
    if name in routines.__members__:
        return snippet(line, Refers.CODE, routines[name])
    if name in variables:
        return snippet(line, Refers.DATA, variables[name])
    return snippet(line, Refers.OLD, original if name == "ORIGINAL" else 0)


def stack_change(line: str) -> int:
    return 8 if line.startswith("push") else -8 if line.startswith("pop") else 0


def condition_named(mnemonic: str) -> int | None:
    """None for a jump that has none."""
    if mnemonic == "jmp":
        return None
    return x86.condition_of(x86.decode(snippet(f"{mnemonic} LABEL").data)[0])


def count(counter: int, is_locked: bool) -> Snippet:
    return _increment(counter, is_locked)


@lru_cache(maxsize=1 << 12)
def _increment(counter: int, is_locked: bool) -> Snippet:
    return snippet("lock inc qword [rel N]" if is_locked else "inc qword [rel N]", Refers.COUNTER, counter)


def test_first_process() -> Snippet:
    """Compares equal in a forked child.

    The variable has all bits set or none. Unlike a constant, a register lets the CPU fuse the test with its jump.
    """
    return snippet("test dword [rel FLAG], esp", Refers.DATA, _VARIABLES["IS_FIRST_PROCESS"])


def keeping_flags(steps: list[Snippet]) -> list[Snippet]:
    # This is many times quicker than `popfq`. The addition brings back the overflow flag.
    steps = [*map(snippet, ("lahf", "seto al")), *steps, *map(snippet, ("add al, 127", "sahf", "pop rax"))]
    return below_red_zone([snippet("push rax"), *(step._replace(depth=8) for step in steps)])


def test_attached() -> Snippet:
    """Compares equal if the process has its slot."""
    return line_snippet("cmp byte [rel ATTACHED], 1")


def call_attach() -> list[Snippet]:
    return below_red_zone([snippet("call ROUTINE", Refers.CODE, Routine.ATTACH)])


def record_target(transfer: Snippet, counter: int, is_jump: bool, exact: bool) -> list[Snippet]:
    """Note where an indirect call or jump goes. A call is about to overwrite the red zone anyway."""
    push = push_target(transfer)
    if push is None or (is_jump and uses(transfer.data, x86.RSP)):
        return []
    steps = [
        push,
        snippet("push NUMBER", Refers.COUNTER_NUMBER, counter, 1, 8),
        snippet("call R", Refers.CODE, Routine.RECORD, depth=16),
    ]
    steps = below_red_zone(steps) if is_jump else steps
    if exact:
        return steps
    skip = b"\x79" + bytes([sum(len(step.data) for step in steps)])  # jns
    return [snippet("dec dword [rel N]", Refers.COUNTER, counter), Snippet(skip), *steps]
