"""The passes that a function needs once it has its counters."""

from hotfold.binary.analysis.liveness import OtherCode
from hotfold.binary.emit import Unit, emit
from hotfold.binary.mir.cfg import Function
from hotfold.binary.passes.branch_tracking import mark_indirect_targets
from hotfold.binary.passes.lower_tables import lower_tables
from hotfold.binary.passes.split import keep_parts
from hotfold.binary.program import Program


def emit_counted(function: Function, program: Program, other: OtherCode) -> Unit:
    """The function is of no further use afterwards."""
    lower_tables(function, other, not program.file.is_position_independent)
    keep_parts(function)
    mark_indirect_targets(function, program.reader.has_landing_mark)
    function.align = 16
    unit = emit(function)
    function.dissolve()
    return unit
