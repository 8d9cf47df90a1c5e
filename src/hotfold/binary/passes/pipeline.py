"""The passes, in the order in which they run on each function."""

from collections.abc import Callable

from hotfold.binary.mir.cfg import Function
from hotfold.binary.passes.align import align_code, keep_pointer_alignment
from hotfold.binary.passes.branch_tracking import mark_indirect_targets
from hotfold.binary.passes.context import Context
from hotfold.binary.passes.imports import bypass_plt, bypass_plt_to_own_exports
from hotfold.binary.passes.inline import Inliner
from hotfold.binary.passes.jumps import thread_jumps
from hotfold.binary.passes.lower_tables import lower_dispatch
from hotfold.binary.passes.order import reorder_blocks
from hotfold.binary.passes.promote import promote_calls
from hotfold.binary.passes.split import split_function
from hotfold.binary.passes.tails import copy_dispatch, duplicate_tails, form_superblocks

Pass = Callable[[Function, Context], None]


def _lower_dispatch(function: Function, context: Context) -> None:
    lower_dispatch(function, context.program, context.counts.hot if context.settings.promote_cases else None)


def _mark_indirect_targets(function: Function, context: Context) -> None:
    mark_indirect_targets(function, context.program)


def pipeline(context: Context) -> list[Pass]:
    settings, inliner = context.settings, Inliner()
    table: list[tuple[Pass, bool]] = [
        (inliner.open_side_entries, settings.inline),  # First: callers see the function before any pass.
        (bypass_plt_to_own_exports, settings.bypass_plt and settings.promote_exports),
        (promote_calls, settings.promote_calls),  # Before inlining, which then sees direct calls.
        (inliner.inline_calls, settings.inline),
        (thread_jumps, settings.thread_jumps),  # After inlining, which turns returns into jumps.
        (form_superblocks, settings.superblocks),  # Likewise: an inlined predicate returns a constant.
        (bypass_plt, settings.bypass_plt),
        (_lower_dispatch, True),
        (copy_dispatch, settings.copy_dispatch),  # After lowering, so that copies share its tests' slow ways.
        (thread_jumps, settings.thread_jumps),
        (reorder_blocks, settings.reorder_blocks),
        (duplicate_tails, True),  # After the order, which tells which jumps remain.
        (split_function, True),
        (align_code, settings.align),  # Late: it must see where blocks end up.
        (keep_pointer_alignment, True),
        (_mark_indirect_targets, True),
    ]
    return [step for step, is_wanted in table if is_wanted]
