"""The code that a copy runs to record call paths: the routines of `runtime_source/call_paths.s`, and their calls."""

import ctypes
import re
import struct
from collections.abc import Sequence
from functools import cache, lru_cache
from math import prod
from operator import attrgetter

from iced_x86 import Code, Mnemonic, OpKind, Register

from hotfold.binary.arch.fixups import Refers, Snippet
from hotfold.binary.arch.operations import Decoded
from hotfold.binary.arch.path_code import Frame, PathRoutine
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.runtime import keeping_flags, naming_snippet
from hotfold.binary.arch.x86.runtime_source import source_lines
from hotfold.binary.arch.x86.snippets import push_target, snippet, uses
from hotfold.calltree import recording_layout as layout

_PAGE = 4096
DATA_BYTES = 2 * _PAGE
_VARIABLES = {"OWN_PID": 0, "RECORDING": _PAGE, "OWN_TABLE": _PAGE + 8, "STATUS": _PAGE + 16}
_GAP = x86.RED_ZONE_BYTES + 8  # With room for the flags.
_REGION_BITS, _ADDRESS_BITS = 24, 47
_AT_HWCAP2, _HAS_FSGSBASE = 26, 2
_UNUSABLE = b"hotfold: This process cannot open or map the recording, so it goes uncounted.\n"
_NO_MEMORY = b"hotfold: There is no address space left for recording call paths; raise `ulimit -v`.\n"

# The variables of a lane that no reader needs.
_LANE = {"FOREIGN": 80, "EXPECTED": 88, "TABLE": 96, "CALLER": 104, "PID": 108, "IS_FULL": 116, "THREAD": 120}
_LANE |= {"TAIL_TARGET": 128, "OWNER": 192, "NEXT_LANE": 200}
# A frame's entry. That of a foreign frame also holds the state from before it was entered.
_ENTRY = {"ITS_NODE": 0, "ITS_LANE": 4, "ITS_FOREIGN": 8, "BEFORE": 16}
_ENTRY |= {"ITS_COUNT": 32, "ITS_EXPECTED": 40, "ITS_RETURN": 48, "ITS_CALLER": 56}
_VALUES = layout.HEADER_FIELDS | layout.NODE_FIELDS | layout.CHUNK_FIELDS | layout.LANE_FIELDS | _LANE | _ENTRY
_VALUES |= {name: getattr(layout, name) for name in ("CHUNK_BYTES", "NODE_BYTES", "OVERFLOW", "THROUGH_UNCOUNTED")}
_VALUES |= {"REGION_BITS": _REGION_BITS, "REGION_BYTES": 1 << _REGION_BITS}
_VALUES |= {"TABLE_BYTES": 8 << _ADDRESS_BITS - _REGION_BITS, "GAP": _GAP, "NEAR": _PAGE, "HASH_FACTOR": 0x2545F491}
_VALUES |= {"UNUSABLE_BYTES": len(_UNUSABLE), "NO_MEMORY_BYTES": len(_NO_MEMORY)}
_ARITHMETIC = re.compile(r"(?<=, )\d+([-+*]\d+)+$")


def why_machine_cannot() -> str | None:
    if ctypes.CDLL(None).getauxval(_AT_HWCAP2) & _HAS_FSGSBASE:
        return None
    return "it needs the FSGSBASE instructions, which Linux allows from version 5.9"


def uses_reserved_register(instructions: Sequence[Decoded]) -> bool:
    """Whether the code depends on GS, which the copy takes."""
    return Register.GS in map(attrgetter("segment_prefix"), instructions) or not {
        Code.WRGSBASE_R32,
        Code.WRGSBASE_R64,
    }.isdisjoint(map(attrgetter("code"), instructions))


def may_switch_stacks(instructions: Sequence[Decoded]) -> bool:
    """Whether the stack pointer gets a value that may not come from itself."""
    return any(
        each.mnemonic == Mnemonic.LEAVE
        or (each.mnemonic == Mnemonic.XCHG and Register.RSP in (each.op0_register, each.op1_register))
        or (each.op0_register == Register.RSP and each.op1_kind in (OpKind.REGISTER, OpKind.MEMORY))
        for each in instructions
    )


def routines(file_base: int) -> dict[PathRoutine, list[str]]:
    """The files have `.macro NAME` and `.routine NAME`, each up to the next, and may calculate an immediate."""
    macros: dict[str, list[str]] = {}
    found: dict[PathRoutine, list[str]] = {}
    body: list[str] = []
    for name in ("call_paths.s", "lanes.s"):
        for line in source_lines(name, FILE_BASE=file_base, **_VALUES):
            match line.split():
                case [".macro", macro]:
                    body = macros[macro] = []
                case [".routine", routine]:
                    body = found[PathRoutine[routine]] = []
                case _:
                    body += macros.get(line, [_ARITHMETIC.sub(_calculated, line)])
    return found


def _calculated(expression: re.Match[str]) -> str:
    return str(sum(prod(map(int, term.split("*"))) for term in re.findall(r"-?[\d*]+", expression[0])))


def constants(recording: bytes, run: bytes) -> dict[str, bytes]:
    """What `routines` name."""
    paths = {"RECORDING_PATH": recording + b"\0", "NAMESPACE_PATH": b"/proc/self/ns/pid\0"}
    return paths | {"OWN_RUN": run, "UNUSABLE": _UNUSABLE, "NO_MEMORY": _NO_MEMORY}


def line_snippet(line: str, constants: Sequence[str] = (), original: int = 0) -> Snippet:
    return naming_snippet(line, constants, PathRoutine, _VARIABLES, original)


@cache
def add_instructions(count: int, keeps_flags: bool) -> Sequence[Snippet]:
    step = snippet(f"add qword gs:[{_VALUES['COUNT']}], {count}")
    return keeping_flags([step]) if keeps_flags else [step]


def _past_gap(steps: Sequence[Snippet], keeps_flags: bool) -> list[Snippet]:
    """The steps run `_GAP` bytes further down the stack."""
    lowered = x86.RED_ZONE_BYTES if keeps_flags else _GAP
    inner = [step._replace(depth=step.depth + _GAP) for step in steps]
    if keeps_flags:
        inner = [snippet("pushfq", depth=lowered), *inner, snippet("popfq", depth=_GAP)]
    return [snippet(f"lea rsp, [rsp-{lowered}]"), *inner, snippet(f"lea rsp, [rsp+{lowered}]", depth=lowered)]


def _call(routine: int, depth: int) -> Snippet:
    return snippet("call ROUTINE", Refers.CODE, routine, depth=depth)


def _push_function(function: int, depth: int) -> Snippet:
    """`function` is its address, plus its file's base."""
    return Snippet(b"\x68" + struct.pack("<I", 2 * function), depth=depth)


def enter(function: int, is_leaf: bool, keeps_flags: bool) -> Sequence[Snippet]:
    routine = PathRoutine.ENTER_LEAF if is_leaf else PathRoutine.ENTER
    return _past_gap([_push_function(function, 0), _call(routine, 8)], keeps_flags)


def enter_by_pointer(function: int, frame: Frame, keeps_flags: bool) -> Sequence[Snippet]:
    steps = [_push_function(function, 8), _call(PathRoutine.ENTER_BY_POINTER, 16)]
    return _past_gap(_holding_frame(frame, _GAP, steps), keeps_flags)


def _holding_frame(frame: Frame, gap: int, steps: list[Snippet]) -> list[Snippet]:
    offset = frame.offset + (8 + gap) * (frame.register == x86.RSP)
    address = snippet(f"lea rax, [{x86.REGISTER_NAMES[frame.register]}{offset:+}]", depth=8)
    return [snippet("push rax"), address, *steps, snippet("pop rax", depth=8)]


@cache
def expect_call() -> Snippet:
    """Before a call that goes through an old address."""
    return snippet(f"mov qword gs:[{_VALUES['EXPECTED']}], rsp")


@lru_cache(maxsize=1 << 14)
def with_frame(routine: int, frame: Frame, keeps_flags: bool, keeps_red_zone: bool) -> Sequence[Snippet]:
    """Call a routine that takes a frame."""
    has_gap = keeps_flags or keeps_red_zone
    steps = _holding_frame(frame, _GAP * has_gap, [_call(routine, 8)])
    return _past_gap(steps, keeps_flags) if has_gap else steps


@cache
def leave(keeps_flags: bool) -> Sequence[Snippet]:
    """Before a return."""
    steps = with_frame(PathRoutine.LEAVE, Frame(x86.RSP, 0), keeps_flags, False)
    if keeps_flags:
        return steps
    skip = b"\x75" + bytes([sum(len(step.data) for step in steps)])  # jne
    return [snippet(f"cmp rsp, qword gs:[{_VALUES['FOREIGN']}]"), Snippet(skip), *steps]


def tail_call(jump: Snippet | None, keeps_flags: bool) -> Sequence[Snippet]:
    """Before a jump to code that may be uncounted. `jump` is an indirect one to the same place, if that is known."""
    push = push_target(jump) if jump and not uses(jump.data, x86.RSP) else None
    return _past_gap([push or snippet("push 0"), _call(PathRoutine.TAIL_CALL, 8)], keeps_flags)
