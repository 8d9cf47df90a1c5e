"""Walk a function a second time if it or its copy has rules in `.debug_frame` alone, now with those rules.

The first walk ignores them, so what it proves holds with or without debug data.
"""

from copy import copy

from hotfold.binary.formats.dwarf.frames import holder_of_frames, read_debug_frames
from hotfold.binary.formats.dwarf.sections import DwarfError
from hotfold.binary.formats.elf.mini_debug import open_mini_debug
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.verify.equivalence import check_function
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.files import Files
from hotfold.binary.verify.frames import Frames


def as_debuggers_unwind(files: Files) -> Files:
    """If the original's rules were in a separate file, the output's copy of them stands in.

    An output may lack the section, as after `strip`. If it has one, that must describe the moved code.
    """
    if not (new_holder := _holder(files.new)):
        return files
    try:
        old = read_debug_frames(_holder(files.old) or new_holder, files.old_frames.eh_frame)
    except DwarfError:
        return files  # There is nothing to compare with.
    try:
        new = read_debug_frames(new_holder, files.new_frames.eh_frame)
    except DwarfError as error:
        raise Mismatch(f"its .debug_frame is damaged ({error})") from error
    if not (old or new):
        return files
    other = copy(files)
    other.old_frames = Frames(files.old, [frame for frame in old if frame.start < files.old_end])
    other.new_frames = Frames(files.new, new)
    return other


def check_debug_frames(files: Files, for_debuggers: Files, function: int, entries: list[tuple[int, int]]) -> str | None:
    """Returns what is wrong, if anything."""
    if all(
        files.new_frames.range_at(new) == for_debuggers.new_frames.range_at(new)
        and files.old_frames.range_at(old) == for_debuggers.old_frames.range_at(old)
        for new, old in entries
    ):
        return None
    cause = check_function(for_debuggers, function, entries)
    return cause and f"{cause} by .debug_frame"


def _holder(file: ElfFile) -> ElfFile | None:
    return holder_of_frames(file) or holder_of_frames(open_mini_debug(file)[0])
