"""Check that one function's copy does what its original does, from each of its entries."""

from graphlib import CycleError, TopologicalSorter

from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.binary.verify.comparison import compare
from hotfold.binary.verify.dispatch import Tables
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.files import Files
from hotfold.binary.verify.in_step import walk_in_step
from hotfold.binary.verify.labels import check_flags_at_labels
from hotfold.binary.verify.old_references import check_computed_jump
from hotfold.binary.verify.pairs import Pairs
from hotfold.binary.verify.relation import IDENTITY


def check_function(files: Files, function: int, entries: list[tuple[int, int]]) -> str | None:
    """Each entry is a new and an old address. Returns what is wrong, if anything."""
    pairs = Pairs(files, function)
    try:
        _check(pairs, entries)
    except (Mismatch, UnwindError) as mismatch:
        return f"at {pairs.new_address:#x} (once {pairs.old_address:#x}), {mismatch}"
    return None


def _check(pairs: Pairs, entries: list[tuple[int, int]]) -> None:
    tables = Tables(pairs)
    for new, old in entries:
        pairs.push(new, old, IDENTITY, None)
    while pairs.pending:
        pair = pairs.pending.pop()
        if parting := walk_in_step(pairs, pair) if pair.relation is IDENTITY else pair:
            pairs.new_address, pairs.old_address = parting.new, parting.old
            compare(pairs, tables, parting)
    try:
        TopologicalSorter(pairs.idle).prepare()
    except CycleError:
        raise Mismatch("the new code has a loop in which the old does nothing") from None
    tables.prove(entries)
    for jump in sorted(pairs.open_jumps):
        check_computed_jump(pairs.files, pairs.function, jump, [old for _, old in entries])
    check_flags_at_labels(pairs.files, pairs.jumps_with_stale_flags)
