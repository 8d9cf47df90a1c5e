"""The passes, in the order in which they run on each function, and what each is given."""

from collections.abc import Callable, Mapping
from functools import partial

from hotfold.binary.analysis.liveness import OtherCode
from hotfold.binary.mir.cfg import Function
from hotfold.binary.mir.resumes import Inlining
from hotfold.binary.passes.align import align_code, keep_pointer_alignment
from hotfold.binary.passes.branch_tracking import mark_indirect_targets
from hotfold.binary.passes.callees import Callees
from hotfold.binary.passes.imports import bypass_plt, bypass_plt_to_own_exports
from hotfold.binary.passes.jumps import thread_jumps
from hotfold.binary.passes.lower_tables import lower_tables
from hotfold.binary.passes.order import reorder_blocks
from hotfold.binary.passes.promote import promote_calls
from hotfold.binary.passes.regions import QuickPaths, Regions
from hotfold.binary.passes.resumes import open_resumes
from hotfold.binary.passes.split import split_function
from hotfold.binary.passes.stale import mark_stale_registers
from hotfold.binary.passes.tails import copy_dispatch, duplicate_tails
from hotfold.binary.passes.tracing import guard_symbols, hide_new_entry, pass_old_entries
from hotfold.binary.settings import Settings
from hotfold.layout.splits import Surroundings

Pass = Callable[[Function], None]


def pipeline(
    settings: Settings,
    callees: Callees,
    other: OtherCode,
    inlinings: Mapping[int, Inlining],
    surroundings: Mapping[int, Surroundings],
) -> dict[str, Pass]:
    """By the names that `hotfold dump --after` takes. The last two are empty until all has been compiled once."""
    program, weights, hot = callees.program, callees.weights, callees.weights.hot
    is_fixed, case_count = not program.file.is_position_independent, hot if settings.promote_cases else None
    bypasses_plt = settings.bypass_plt and not settings.traceable
    promote = partial(promote_calls, callees=callees, other=other)

    def callee_at(address: int) -> tuple[Function, int] | None:
        function = callees.recovered(address) if settings.inline else None
        if function and settings.promote_calls:
            promote(function)
        return (function, weights.entries[address]) if function else None

    def sink_prologue(function: Function) -> None:
        taken_over = inlinings.get(function.address, Inlining()).shares.get(function.address, 0)
        regions.sink_prologue(function, round(weights.entries.get(function.address, 0) * (1 - taken_over)))

    quick_paths = QuickPaths(callee_at, other, weights.calls_by_caller)
    regions = Regions(
        other,
        quick_paths,
        lambda address: program.reader.at(address).next_ip,
        weights.hottest,
        settings.inline,
        settings.superblocks,
        program.has_debug_data,
    )
    table: list[tuple[str, bool, Pass]] = [
        ("pass-old-entries", settings.traceable, partial(pass_old_entries, program=program)),
        ("open-late-entries", settings.inline, partial(open_resumes, inlinings=inlinings)),
        (
            "promote-exports",
            bypasses_plt and settings.promote_exports,
            partial(bypass_plt_to_own_exports, callees=callees),
        ),
        # Before the regions, which then see direct calls.
        ("promote-calls", settings.promote_calls, promote),
        ("thread-jumps", settings.thread_jumps, thread_jumps),
        ("lower-tables", True, partial(lower_tables, other=other, is_fixed=is_fixed, hot=case_count)),
        # After lowering, so that copies share the slow paths of its tests.
        ("copy-dispatch", settings.copy_dispatch, partial(copy_dispatch, hot=hot)),
        ("sink-prologues", settings.sink_prologues, sink_prologue),
        ("propagate", settings.propagate or settings.inline, partial(regions.propagate, is_wanted=settings.propagate)),
        ("mark-stale-registers", program.has_debug_data, partial(mark_stale_registers, other=other)),
        ("bypass-plt", bypasses_plt, partial(bypass_plt, slot_of=program.import_slot)),
        ("thread-jumps-again", settings.thread_jumps, thread_jumps),
        ("reorder-blocks", settings.reorder_blocks, reorder_blocks),
        # After the order, which tells which jumps remain.
        ("tail-duplication", True, partial(duplicate_tails, mode=settings.tail_duplication)),
        ("split", True, partial(split_function, settings=settings, entries=weights.entries, surroundings=surroundings)),
        ("align", settings.align, partial(align_code, entries=weights.entries, hot=hot)),
        ("keep-pointer-alignment", True, partial(keep_pointer_alignment, redirectable=callees.redirectable)),
        ("guard-symbols", True, partial(guard_symbols, is_traced=settings.traceable)),
        ("hide-new-entry", settings.traceable, hide_new_entry),
        ("mark-indirect-targets", True, partial(mark_indirect_targets, was_marked=program.reader.has_landing_mark)),
    ]
    return {name: step for name, is_wanted, step in table if is_wanted}
