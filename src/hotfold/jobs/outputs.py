"""Write a rewritten program."""

import os
import stat

from hotfold.files import StrPath, write_output


def write_program(path: StrPath, data: bytes, original: StrPath) -> list[str]:
    """With the original's mode. Returns notes on what could not be kept."""
    status, notes = os.stat(original), []
    mode = stat.S_IMODE(status.st_mode)
    # On a file of another owner these bits would grant other rights.
    foreign = stat.S_ISUID * (status.st_uid != os.geteuid()) | stat.S_ISGID * (status.st_gid != os.getegid())
    if mode & foreign:
        notes.append("The set-ID bits were left off, because the copy has another owner or group.")
    write_output(path, data, mode & ~foreign)
    return notes
