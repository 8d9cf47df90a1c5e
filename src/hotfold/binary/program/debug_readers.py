"""Code whose debug data cannot be carried over for a reader inside the program."""

import struct
from bisect import bisect_left

from hotfold.binary.formats.dwarf.lists import spans_of
from hotfold.binary.formats.dwarf.sections import DwarfError, read_sections
from hotfold.binary.formats.dwarf.units import INFO, read_units
from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.binary.program.program import Program

_FIRST_SAFE_VERSION = 4


def read_by_old_reader(program: Program) -> list[int]:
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
    starts = [part.start for part in program.parts]
    return [
        start for span in spans for start in starts[bisect_left(starts, span.start) : bisect_left(starts, span.end)]
    ]
