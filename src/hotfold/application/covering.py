"""Put optimized files over their originals, for one process and its descendants."""

import ctypes
import os
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path

from hotfold.measure.namespace import LIBC, can_enter_namespace, cover, enter_namespace, uncover
from hotfold.support.attributes import ACCESS_LIST, CAPABILITIES, attribute_names, take_over
from hotfold.support.errors import HotfoldError

DENIED = (
    "This system denies the private mount namespace that `app run` needs, as a default container does; "
    "use `hotfold app install`, or add the layer from `hotfold app export` to the image."
)
_MS_RDONLY, _MS_REMOUNT, _MS_BIND = 1, 0x20, 0x1000
_RESTRICTIONS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC  # The flags of `mount` have the same values.


def cover_for_command(usable: Mapping[str, Path], executable: str) -> list[str]:
    """Moves the calling process into a new namespace, if there is anything to cover. Returns notes."""
    if not usable:
        return []
    program = shutil.which(executable)
    users = _user_namespace()
    try:
        enter_namespace()
    except OSError as error:
        raise HotfoldError(DENIED) from error
    if _user_namespace() != users and program and _grants_rights(program):
        raise HotfoldError(
            f"{program} is set-ID or has capabilities, which it would lose in this user's namespace; "
            "start `app run` as root, or use `hotfold app install`."
        )
    return put_in_place(usable)


def put_in_place(usable: Mapping[str, Path]) -> list[str]:
    """Call in a private mount namespace. Returns a note for each file that is left out.

    The covers are read-only: a write would otherwise miss the original, and damage the application's folder.
    """
    notes = []
    for path, output in usable.items():
        try:
            restrictions = os.statvfs(path).f_flag & _RESTRICTIONS
            if _can_stand_in(output, path):
                cover(path, output)
            elif not _cover_with_copy(path, output):
                notes.append(f"{path} was left out: only root can give a copy its set-ID bits or capabilities.")
                continue
            restrictions |= os.statvfs(path).f_flag & _RESTRICTIONS
            _mount(None, path, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | restrictions)
        except OSError as error:
            if not can_enter_namespace():
                raise HotfoldError(DENIED) from error
            raise HotfoldError(f"Cannot put {output} in the place of {path}: {error.strerror}.") from error
    return notes


def _user_namespace() -> str:
    return os.path.realpath("/proc/self/ns/user")


def _grants_rights(path: str) -> bool:
    return bool(os.stat(path).st_mode & (stat.S_ISUID | stat.S_ISGID)) or CAPABILITIES in attribute_names(path)


def _can_stand_in(output: Path, path: str) -> bool:
    """Whether the output would behave like the original. Copying a folder often loses modes and owners."""
    copied, original = output.stat(), os.stat(path)
    # Other users could give a copy no better owner.
    has_owner = os.geteuid() != 0 or (copied.st_uid, copied.st_gid) == (original.st_uid, original.st_gid)
    return (
        has_owner
        and copied.st_mode == original.st_mode
        and not os.statvfs(output).f_flag & os.ST_NOEXEC
        and not _grants_rights(path)
        and not {ACCESS_LIST, CAPABILITIES} & {*attribute_names(output), *attribute_names(path)}
    )


def _cover_with_copy(path: str, output: Path) -> bool:
    """The copy is in memory, and goes when the last process of the namespace ends."""
    with output.open("rb") as source:
        _mount("tmpfs", str(output.parent), 0)
        try:
            with output.open("xb") as copy:
                shutil.copyfileobj(source, copy, 1 << 20)
            take_over(output, path)
            copied, original = output.stat(), os.stat(path)
            has_capabilities = [CAPABILITIES in attribute_names(each) for each in (output, path)]
            if copied.st_mode != original.st_mode or len(set(has_capabilities)) > 1:
                return False
            os.utime(output, ns=(original.st_atime_ns, original.st_mtime_ns))
            cover(path, output)
        finally:
            uncover(output.parent)
    return True


def _mount(kind: str | None, path: str, flags: int) -> None:
    name = kind and kind.encode()
    if LIBC.mount(name, os.fsencode(path), name, ctypes.c_ulong(flags), None):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
