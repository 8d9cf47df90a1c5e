"""Write a rewritten program, with the owner, mode and extended attributes of its original."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from hotfold.files import StrPath, write_output

_CAPABILITIES = "security.capability"
_SIGNATURES = ("security.ima", "security.evm")  # They vouch for the old bytes.


def write_program(path: StrPath, data: bytes, original: StrPath) -> list[str]:
    """Returns notes on what could not be kept."""
    notes: list[str] = []
    write_output(path, data, 0o600, lambda copy: notes.extend(_take_over(copy, original)))
    return notes


def _take_over(copy: Path, original: StrPath) -> list[str]:
    """A new owner clears set-ID bits and capabilities, so it comes first. Those two grant rights, so they come last."""
    status, names = os.stat(original), _attribute_names(original)
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(copy, owner, group)
    lost = [name for name in names if name != _CAPABILITIES and not _copy_attribute(name, original, copy)]
    own, mode, notes = copy.stat(), stat.S_IMODE(status.st_mode), []
    # On a file of another owner these bits would grant other rights.
    foreign = stat.S_ISUID * (status.st_uid != own.st_uid) | stat.S_ISGID * (status.st_gid != own.st_gid)
    copy.chmod(mode & ~foreign)
    if foreign:
        notes.append(
            f"The copy belongs to {own.st_uid}:{own.st_gid}, as it could not be given the original's owner and group, "
            f"{status.st_uid}:{status.st_gid}."
        )
    if mode & foreign:
        notes.append("The set-ID bits were left off, because the copy has another owner or group.")
    if _CAPABILITIES in names and (foreign or not _copy_attribute(_CAPABILITIES, original, copy)):
        notes.append("Its file capabilities were lost; give them to the copy with setcap.")
    if lost:
        notes.append(f"These extended attributes were lost: {', '.join(map(ascii, lost))}.")
    return notes


def _attribute_names(path: StrPath) -> list[str]:
    try:
        return sorted(os.listxattr(path), reverse=True)  # `user.*` first: an access list may take away write access.
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []


def _copy_attribute(name: str, original: StrPath, copy: Path) -> bool:
    if name in _SIGNATURES:
        return False
    try:
        os.setxattr(copy, name, os.getxattr(original, name))
    except OSError:
        return False
    return True
