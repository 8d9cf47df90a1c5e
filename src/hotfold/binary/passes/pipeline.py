"""The passes, in the order in which they run on each function, and what each is given."""

from collections.abc import Callable, Mapping
from functools import partial

from hotfold.binary.analysis.liveness import OtherCode
from hotfold.binary.analysis.summaries import QuickPath
from hotfold.binary.mir.cfg import Function
from hotfold.binary.passes.align import align_code, keep_pointer_alignment
from hotfold.binary.passes.branch_tracking import mark_indirect_targets
from hotfold.binary.passes.callees import Callees
from hotfold.binary.passes.imports import bypass_plt, bypass_plt_to_own_exports
from hotfold.binary.passes.inline import inline_calls, open_late_entries
from hotfold.binary.passes.jumps import thread_jumps
from hotfold.binary.passes.lower_tables import lower_tables
from hotfold.binary.passes.order import reorder_blocks
from hotfold.binary.passes.promote import promote_calls
from hotfold.binary.passes.sink import sink_prologues
from hotfold.binary.passes.split import split_function
from hotfold.binary.passes.tails import copy_dispatch, duplicate_tails, form_superblocks
from hotfold.binary.settings import Settings
from hotfold.layout.splits import Surroundings

Pass = Callable[[Function], None]


def pipeline(
    settings: Settings,
    callees: Callees,
    other: OtherCode,
    quick_paths: Mapping[int, QuickPath],
    surroundings: Mapping[int, Surroundings],
) -> dict[str, Pass]:
    """By the names that `hotfold dump --after` takes. `surroundings` is empty until a first layout exists."""
    program, weights, hot = callees.program, callees.weights, callees.weights.hot
    is_fixed, case_count = not program.file.is_position_independent, hot if settings.promote_cases else None
    table: list[tuple[str, bool, Pass]] = [
        ("open-late-entries", settings.inline, partial(open_late_entries, quick_paths=quick_paths)),
        (
            "promote-exports",
            settings.bypass_plt and settings.promote_exports,
            partial(bypass_plt_to_own_exports, callees=callees),
        ),
        # Before inlining, which then sees direct calls.
        ("promote-calls", settings.promote_calls, partial(promote_calls, callees=callees, other=other)),
        ("inline", settings.inline, partial(inline_calls, quick_paths=quick_paths, hot=hot)),
        # Inlining turns returns into jumps, and an inlined predicate returns a constant.
        ("thread-jumps", settings.thread_jumps, thread_jumps),
        ("superblocks", settings.superblocks, partial(form_superblocks, other=other, hot=hot)),
        # After inlining, which leaves more paths without a call.
        ("sink-prologues", settings.sink_prologues, partial(sink_prologues, other=other, hot=hot)),
        ("bypass-plt", settings.bypass_plt, partial(bypass_plt, slot_of=program.import_slot)),
        ("lower-tables", True, partial(lower_tables, other=other, is_fixed=is_fixed, hot=case_count)),
        # After lowering, so that copies share the slow paths of its tests.
        ("copy-dispatch", settings.copy_dispatch, partial(copy_dispatch, other=other, hot=hot)),
        ("thread-jumps-again", settings.thread_jumps, thread_jumps),
        ("reorder-blocks", settings.reorder_blocks, reorder_blocks),
        # After the order, which tells which jumps remain.
        ("tail-duplication", True, partial(duplicate_tails, other=other, mode=settings.tail_duplication)),
        ("split", True, partial(split_function, settings=settings, entries=weights.entries, surroundings=surroundings)),
        ("align", settings.align, partial(align_code, entries=weights.entries, hot=hot)),
        ("keep-pointer-alignment", True, partial(keep_pointer_alignment, redirectable=callees.redirectable)),
        ("mark-indirect-targets", True, partial(mark_indirect_targets, was_marked=program.reader.has_landing_mark)),
    ]
    return {name: step for name, is_wanted, step in table if is_wanted}
