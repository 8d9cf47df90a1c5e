"""Code that stays in place because its debug data cannot be carried over."""

import struct
from bisect import bisect_left

from hotfold.binary.formats.dwarf.lists import spans_of
from hotfold.binary.formats.dwarf.sections import DwarfError, read_sections
from hotfold.binary.formats.dwarf.units import INFO, read_units
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.formats.unwind.eh_frame import Frame
from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.binary.program.program import Program

_FIRST_SAFE_VERSION = 4


def reasons_to_stay(program: Program) -> dict[int, str]:
    """By the start of the function."""
    old_reader = "the program reads its own debug data, with a reader that may be too old for moved code"
    odd_rules = "its rules in .debug_frame are not understood, or depend on where its instructions lie"
    odd = _starts_in(program, [frame[:2] for frame in program.debug_frames if not _can_be_copied(frame)])
    return dict.fromkeys(_read_by_old_reader(program), old_reader) | dict.fromkeys(odd, odd_rules)


def _can_be_copied(frame: Frame) -> bool:
    try:
        return not any(cfi.uses_register(state, cfi.RETURN_ADDRESS) for state in cfi.rows_of(frame).states)
    except UnwindError:
        return False


def _read_by_old_reader(program: Program) -> list[int]:
    """The functions of units before DWARF 4, if the program reads its own lines, as Free Pascal's backtraces do.

    Such a reader knows only what its own compiler writes, and so perhaps no function that lies in several ranges.
    """
    debug_file = program.debug_file
    if not debug_file.section(INFO) or not program.file.mentions(".debug_line"):
        return []
    try:
        units = [unit for unit in read_units(read_sections(debug_file)) if unit.version < _FIRST_SAFE_VERSION]
        spans = [span for unit in units for span in spans_of(unit, unit.root) if span.start > 1]
    except (DwarfError, UnwindError, struct.error, LookupError, OverflowError):
        return []  # The output gets no debug data then, and says so.
    return _starts_in(program, [span[:2] for span in spans])


def _starts_in(program: Program, spans: list[tuple[int, int]]) -> list[int]:
    starts = [part.start for part in program.parts] if spans else []
    return [start for low, high in spans for start in starts[bisect_left(starts, low) : bisect_left(starts, high)]]
