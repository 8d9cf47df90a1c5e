"""Give a copy the owner, mode and extended attributes of its original."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from hotfold.support.files import StrPath

CAPABILITIES, ACCESS_LIST = "security.capability", "system.posix_acl_access"
SIGNATURES = ("security.ima", "security.evm")  # They vouch for the old bytes.


def take_over(copy: Path, original: StrPath) -> list[str]:
    """Gives `copy` the owner, mode and extended attributes of `original`. Returns notes on what could not be kept.

    `chown` clears set-ID bits and capabilities, so it comes first. Those two grant rights, so they come last.
    """
    status, names = os.stat(original), attribute_names(original)
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(copy, owner, group)
    if ACCESS_LIST in attribute_names(copy):  # Inherited from its folder.
        os.removexattr(copy, ACCESS_LIST)
    lost = [name for name in names if name != CAPABILITIES and not _copy_attribute(name, original, copy)]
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
    if CAPABILITIES in names and (foreign or not _copy_attribute(CAPABILITIES, original, copy)):
        notes.append("Its file capabilities were lost; give them to the copy with setcap.")
    if lost:
        notes.append(f"These extended attributes were lost: {', '.join(map(ascii, lost))}.")
    return notes


def attribute_names(path: StrPath) -> list[str]:
    try:
        return sorted(os.listxattr(path), reverse=True)  # `user.*` first: an access list may take away write access.
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []


def _copy_attribute(name: str, original: StrPath, copy: Path) -> bool:
    if name in SIGNATURES:
        return False
    try:
        os.setxattr(copy, name, os.getxattr(original, name))
    except OSError:
        return False
    return True
