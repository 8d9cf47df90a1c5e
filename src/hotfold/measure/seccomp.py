"""Seccomp filters that pause a process at chosen system calls, and let all others through at full speed."""

import ctypes
import struct
from collections.abc import Iterable
from typing import NamedTuple

from hotfold.measure.namespace import LIBC

NOTIFY, TRACE = 0x7FC00000, 0x7FF00000
NEW_LISTENER, WAIT_KILLABLE_RECV = 8, 32
_SYS_SECCOMP, _SET_MODE_FILTER, _SPEC_ALLOW = 317, 1, 4
_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_X86_64, _ALLOW = 0xC000003E, 0x7FFF0000


class Call(NamedTuple):
    """A system call, when the bits `mask` of one of its arguments equal `value`."""

    number: int
    argument: int = 0
    mask: int = 0
    value: int = 0


def install_filter(calls: Iterable[Call], action: int, flags: int = 0) -> int:
    """Returns what `seccomp` does, so -1 for a failure."""
    rows = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 1, 0, _X86_64), (_RETURN, 0, 0, _ALLOW)]
    for call in calls:
        rows += [
            (_LOAD, 0, 0, 0),
            (_JUMP_IF_EQUAL, 0, 4, call.number),
            (_LOAD, 0, 0, 16 + 8 * call.argument),
            (_AND, 0, 0, call.mask),
            (_JUMP_IF_EQUAL, 0, 1, call.value),
            (_RETURN, 0, 0, action),
        ]
    rows.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("<HBBI", *row) for row in rows))
    program = struct.pack("<H6xQ", len(rows), ctypes.addressof(code))
    return int(LIBC.syscall(_SYS_SECCOMP, _SET_MODE_FILTER, _SPEC_ALLOW | flags, program))
