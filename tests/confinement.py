"""Run a command as a container or a hardened host would: some system calls fail with EPERM."""

import ctypes
import errno
import os
import struct
import sys

MOUNT = frozenset({165})
NAMESPACES = MOUNT | {272, 308}  # unshare, setns
PERF = frozenset({298})
PTRACE = frozenset({101})
CONTAINER = NAMESPACES | PERF
_LIBC = ctypes.CDLL(None, use_errno=True)


def denying(calls, unprivileged=False):
    """A `preexec_fn`. With `unprivileged`, root loses its capabilities, but keeps its files, such as the checkout."""

    def confine():
        if unprivileged and os.geteuid() == 0:
            for capability in set(range(64)) - {31}:  # User 0 needs CAP_SETFCAP to enter a user namespace.
                _LIBC.prctl(24, capability, 0, 0, 0)  # PR_CAPBSET_DROP, which counts from the next exec.
        rows = [(0x20, 0, 0, 0)]
        for number in sorted(calls):
            rows += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | errno.EPERM)]
        rows.append((0x06, 0, 0, 0x7FFF0000))
        code = ctypes.create_string_buffer(b"".join(struct.pack("<HBBI", *row) for row in rows))
        program = struct.pack("<H6xQ", len(rows), ctypes.addressof(code))
        if _LIBC.prctl(38, 1, 0, 0, 0) or _LIBC.prctl(22, 2, program, 0, 0):  # PR_SET_NO_NEW_PRIVS, PR_SET_SECCOMP
            raise OSError(ctypes.get_errno(), "cannot install the filter")

    return confine


def confined(command, deny=frozenset(), unprivileged=False):
    """The same as a command line."""
    return [sys.executable, __file__, ",".join(map(str, deny)), str(int(unprivileged)), *map(str, command)]


if __name__ == "__main__":
    denying({int(number) for number in sys.argv[1].split(",") if number}, sys.argv[2] == "1")()
    os.execvp(sys.argv[3], sys.argv[3:])
