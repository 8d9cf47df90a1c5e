"""Write a rewritten program, with the owner, mode and extended attributes of its original."""

import os
from contextlib import suppress

from hotfold.binary.formats.elf.debug_file import DebugFile
from hotfold.binary.formats.elf.reader import MAX_FILE_BYTES
from hotfold.support.attributes import take_over
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input, write_output


def write_program(path: StrPath, data: bytes, original: StrPath) -> list[str]:
    """Returns notes on what could not be kept."""
    notes: list[str] = []
    write_output(path, data, 0o600, lambda copy: notes.extend(take_over(copy, original)))
    return notes


def debug_path_for(output: StrPath) -> str:
    """Beside the output. The user did not name this file, so it replaces only one of ours."""
    path = f"{os.fspath(output)}.debug"
    with suppress(HotfoldError):
        if not os.path.lexists(path) or DebugFile(path, read_input(path, MAX_FILE_BYTES)).section(".hotfold.hot"):
            return path
    return f"{os.fspath(output)}.hotfold.debug"


def write_debug_file(path: StrPath, data: bytes, original: StrPath) -> None:
    """Only those who could read the original's can read it."""
    write_output(path, data, os.stat(original).st_mode & 0o666)
