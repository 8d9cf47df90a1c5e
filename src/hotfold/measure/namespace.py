"""A private mount namespace, in which one file covers another."""

import ctypes
import os
from functools import cache
from pathlib import Path

from hotfold.measure.probe import succeeds_in_child
from hotfold.support.files import StrPath

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_MNT_DETACH = 2
LIBC = ctypes.CDLL(None, use_errno=True)
DENIED = (
    "This system denies both the private mount namespace and the ptrace with which a command is shown another file; "
    "allow one, or optimize a single file with {} where the command names it."
)


@cache
def can_enter_namespace() -> bool:
    """Tries a mount too: AppArmor may grant the namespace, and deny everything in it."""

    def attempt() -> None:
        enter_namespace()
        cover(os.devnull, os.devnull)

    return succeeds_in_child(attempt)


def enter_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    # Root needs no user namespace, and without one can still switch users.
    if LIBC.unshare(_CLONE_NEWNS):
        _check(LIBC.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    # Mounts made outside still show up here, and ours stay here.
    _check(LIBC.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None))


def cover(path: StrPath, source: StrPath) -> None:
    _check(LIBC.mount(os.fsencode(source), os.fsencode(path), None, ctypes.c_ulong(_MS_BIND), None))


def uncover(path: StrPath) -> None:
    _check(LIBC.umount2(os.fsencode(path), _MNT_DETACH))


def _check(status: int) -> None:
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
