"""Seccomp filters that pause a process at chosen system calls, and let all others through at full speed."""

import ctypes
import struct
from collections.abc import Iterable
from typing import NamedTuple

from hotfold.measure.namespace import LIBC
from hotfold.measure.syscalls import Syscall

NOTIFY, TRACE = 0x7FC00000, 0x7FF00000
NEW_LISTENER, WAIT_KILLABLE_RECV = 8, 32
_SET_MODE_FILTER, _SPEC_ALLOW = 1, 4
_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16  # In `struct seccomp_data`.
_X86_64, _ALLOW = 0xC000003E, 0x7FFF0000


class Call(NamedTuple):
    """A system call, when the bits `mask` of one of its arguments equal `value`."""

    number: int
    argument: int = 0
    mask: int = 0
    value: int = 0


class _Bpf(NamedTuple):
    opcode: int
    operand: int
    skip_if_true: int = 0
    skip_if_false: int = 0

    def pack(self) -> bytes:
        return struct.pack("<HBBI", self.opcode, self.skip_if_true, self.skip_if_false, self.operand)


def install_filter(calls: Iterable[Call], action: int, flags: int = 0) -> int:
    """Returns what `seccomp` does, so -1 for a failure."""
    rows = [_Bpf(_LOAD, _ARCHITECTURE_AT), _Bpf(_JUMP_IF_EQUAL, _X86_64, skip_if_true=1), _Bpf(_RETURN, _ALLOW)]
    for call in calls:
        rows += [
            _Bpf(_LOAD, _NUMBER_AT),
            _Bpf(_JUMP_IF_EQUAL, call.number, skip_if_false=4),
            _Bpf(_LOAD, _ARGUMENTS_AT + 8 * call.argument),
            _Bpf(_AND, call.mask),
            _Bpf(_JUMP_IF_EQUAL, call.value, skip_if_false=1),
            _Bpf(_RETURN, action),
        ]
    rows.append(_Bpf(_RETURN, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(row.pack() for row in rows))
    program = struct.pack("<H6xQ", len(rows), ctypes.addressof(code))
    return int(LIBC.syscall(Syscall.SECCOMP, _SET_MODE_FILTER, _SPEC_ALLOW | flags, program))
