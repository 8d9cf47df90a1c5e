"""A function as text, before the passes or after any of them."""

from collections.abc import Iterator

from hotfold.binary.analysis.liveness import Liveness
from hotfold.binary.compiling import Compiler
from hotfold.binary.mir.cfg import Block, Function
from hotfold.binary.mir.printing import Style, as_text
from hotfold.binary.program import Part
from hotfold.support.errors import HotfoldError

RECOVERY = "recover"


def listing_after(compiler: Compiler, part: Part, last: str | None, encodings: bool = False) -> str:
    """Without `last`, after all passes. Raises `Declined`."""
    if last not in (None, RECOVERY, *compiler.passes):
        raise HotfoldError(f"No pass is called {last!r}; give one of {', '.join([RECOVERY, *compiler.passes])}.")
    function, program = compiler.weighted(part), compiler.callees.program
    for name in () if last == RECOVERY else compiler.steps(function):
        if name == last:
            break
    notes = dict(_facts(function, Liveness(function, compiler.other)))
    return as_text(
        function,
        Style(True, encodings, lambda address: program.callee_name(address) or program.import_name(address), notes),
    )


def _facts(function: Function, liveness: Liveness) -> Iterator[tuple[Block, str]]:
    """The registers that are dead at the start of each block that ran."""
    for block in function.blocks:
        if block.count:
            names = enumerate(function.target.isa.REGISTER_NAMES)
            free = " ".join(name for register, name in names if not liveness.live(block) >> register & 1)
            yield block, f"dead: {free}" * bool(free)
