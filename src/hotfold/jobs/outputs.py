"""Write a rewritten program, with the owner, mode and extended attributes of its original."""

from hotfold.support.attributes import take_over
from hotfold.support.files import StrPath, write_output


def write_program(path: StrPath, data: bytes, original: StrPath) -> list[str]:
    """Returns notes on what could not be kept."""
    notes: list[str] = []
    write_output(path, data, 0o600, lambda copy: notes.extend(take_over(copy, original)))
    return notes
