"""What tracers ask of a rewrite. With `--traceable`, each call passes its function's old entry, where they wait."""

from collections.abc import Iterable, Iterator
from copy import copy

from hotfold.binary.arch.fixups import Refers
from hotfold.binary.arch.kinds import CALLS
from hotfold.binary.emit import Unit
from hotfold.binary.mir.cfg import Function
from hotfold.binary.mir.pieces import Piece
from hotfold.binary.passes.tracing import entry_patch
from hotfold.binary.program import Program
from hotfold.binary.weights.attached import Weights
from hotfold.support.sorted_addresses import holds

_LEAST_COSTLY_CALLS = 10_000
_GPROF_STARTERS = ("__monstartup", "monstartup")


def as_traced(program: Program) -> Program:
    """A view of the program in which every function may be hooked, so that no call is inlined or goes to a copy."""
    traced = copy(program)
    traced.is_traced, traced.observers = True, copy(program.observers)
    traced.observers.hookable = frozenset(part.start for part in program.parts)
    return traced


def reason_against_tracing(function: Function, program: Program, weights: Weights) -> str | None:
    kept = entry_patch(function, program)
    if not kept:
        return "it has no room for a jump, and with --traceable every call goes to its old entry"
    if any(weights.resumed.get(address) for address in function.entries.patches.keys() - kept):
        return "a jump that we cannot follow leads into its old code, and with --traceable none leads back"
    return None


def reason_against_gprof(function: Function, program: Program) -> str | None:
    """For a program that `starts_gprof`, with or without the flag: the file that it writes is one of its results."""
    if any(_may_call_own_code(piece, program) for block in function.blocks for piece in block.pieces):
        return "gprof would drop its calls, as it counts only those from the old code"
    return None


def starts_gprof(program: Program) -> bool:
    """A static program holds the code that writes the file."""
    imports = program.relocations.imports
    return not imports.isdisjoint(_GPROF_STARTERS) if any(imports) else program.file.mentions("GMON_OUT_PREFIX")


def _may_call_own_code(piece: Piece, program: Program) -> bool:
    if piece.kind not in CALLS or not piece.fixup:
        return piece.kind in CALLS
    slot = program.import_slot(piece.fixup.target) if piece.fixup.kind is Refers.CODE else piece.fixup.target
    return not slot or not program.import_name(slot) or bool(program.relocations.binding_at(slot))


def slowed_by_jump(units: list[Unit], weights: Weights) -> dict[int, str]:
    """Each call costs a jump more. These busy functions do not save as many, and are better left; but never all."""
    slowed = [
        unit.address
        for unit in units
        if (calls := weights.entries.get(unit.address, 0)) >= _LEAST_COSTLY_CALLS
        and unit.stats["taken_branches_before"] - unit.stats["taken_branches_after"] < calls
    ]
    reason = "with --traceable, the jump to its copy would cost more than the copy saves"
    return dict.fromkeys(slowed, reason) if len(slowed) < len(units) else {}


def torn_instructions(program: Program, units: Iterable[Unit]) -> Iterator[tuple[int, bytes]]:
    """What a patch leaves of the instruction in which it ends, and traps to put there.

    uftrace decodes a whole function before it hooks it, and gives up if such a remnant looks like a stray jump.
    """
    references = program.references
    for patch in (patch for unit in units for patch in unit.patches):
        start, part = patch + program.isa.JUMP_BYTES, program.part_at(patch)
        end = next((each.next_ip for each in program.reader.following(patch) if each.next_ip >= start), start)
        is_named = (
            any(holds(each, start, end) for each in (program.named_addresses, program.relocations.code_pointers))
            or program.observers.marks.within(start, end)
            or references.is_entered_within(start, end)
            or references.is_addressed_within(start, end)
        )
        if part and start < end <= part.end and not is_named:
            yield start, program.isa.TRAP_BYTE * (end - start)
