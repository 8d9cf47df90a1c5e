"""Make a copy of a program that counts what it runs."""

import hashlib
import os
from array import array
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.analysis.liveness import OtherCode
from hotfold.binary.arch.routines import Routine
from hotfold.binary.arch.target import Target
from hotfold.binary.emit import Unit
from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.binary.instrument.dead_flags import blocks_with_dead_flags
from hotfold.binary.instrument.edge_counters import EdgeCounters, Increments
from hotfold.binary.instrument.emitting import emit_counted
from hotfold.binary.instrument.routines import routine
from hotfold.binary.instrument.start_hooks import start_hooks
from hotfold.binary.link.debug import add_debug_data
from hotfold.binary.link.linker import link
from hotfold.binary.mir.cfg import Declined
from hotfold.binary.other_code import other_code
from hotfold.binary.program import Part, Program
from hotfold.binary.program.selection import Selection
from hotfold.binary.recover import recover_with_listing
from hotfold.binary.recover.shapes import shape_of
from hotfold.profile import storage
from hotfold.profile.counters import CALL_SITE, LEAVES, TARGET, CounterPlan
from hotfold.profile.shapes import FunctionShape, Shapes
from hotfold.support.errors import HotfoldError
from hotfold.support.parallel import collector_paused, map_in_parallel
from hotfold.support.progress import Progress

_HASH_BITS = (11, 16)  # The least and the most.
_TARGETS_PER_SITE = 8


@dataclass(frozen=True)
class CountingCopy:
    data: bytes
    functions: int
    counters: int
    declined: dict[int, str]


class _Counted(NamedTuple):
    unit: Unit
    counted: "array[int]"
    derived: "array[int]"
    shape: FunctionShape


@collector_paused()
def counting_copy(
    program: Program,
    profile: Path,
    selection: Selection,
    exact: bool,
    progress: Progress,
    is_private: bool = False,
    unless_exact: Increments = Increments.BY_PROCESS,
) -> CountingCopy:
    """A private profile is one that only hotfold knows of. Its copy counts nowhere else, and handles no signal."""
    increments = Increments.LOCKED if exact else unless_exact
    program.prepare_for_workers()
    parts = [part for part in program.functions() if not selection.reason_against(part.start)]
    results = map_in_parallel(
        partial(_add_counters, program, other_code(program), increments), parts, "Adding counters", progress
    )
    declined = {part.start: result for part, result in zip(parts, results, strict=True) if isinstance(result, str)}
    counted = [result for result in results if not isinstance(result, str)]
    if not counted:
        cause = next(iter(declined.values()), "it has neither unwind entries nor function symbols")
        raise HotfoldError(f"No function of {program.file.path} can be moved ({cause}).")
    progress("Linking", 0, 1)
    plan = _plan(program.target, counted)
    units = [result.unit for result in counted]
    functions, hooks = len(units), start_hooks(program.target, program.file, units)
    units += [hook.unit for hook in hooks]
    units += _runtime(program, plan, Shapes.of([result.shape for result in counted]), profile, exact, is_private)
    runtime_bytes = storage.padded(program.target.counters.COUNTERS_OFFSET + plan.slot_bytes)
    del counted, results
    linker = link(program, units, runtime_bytes=runtime_bytes)
    for position, hook in enumerate(hooks, functions):
        hook.install(linker.writer, linker.chunk_addresses(position)[0])
    if program.debug_file is program.file:  # The program may read it for its backtraces.
        add_debug_data(program, units[:functions], linker, progress)
    return CountingCopy(linker.writer.finish(), functions, len(plan.counted), declined)


def _add_counters(program: Program, other: OtherCode, increments: Increments, part: Part) -> _Counted | str:
    try:
        recovered = recover_with_listing(program, part)
        function, shape = recovered.function, shape_of(recovered)
        counting = EdgeCounters(function, program, increments, blocks_with_dead_flags(recovered))
        counting.add()
    except Declined as reason:
        return str(reason)
    except UnwindError:
        return "its unwind rules leave no room for a counter"
    unit = emit_counted(function, program, other)
    unit.counters = len(counting.counted) // 4
    return _Counted(unit, counting.counted, counting.derived, shape)


def _plan(target: Target, results: list[_Counted]) -> CounterPlan:
    first_blocks = np.cumsum([0, *(len(result.derived) // 4 for result in results)][:-1], dtype=np.uint32)
    counted = _joined([result.counted for result in results], first_blocks)
    derived = _joined([result.derived for result in results], first_blocks)
    wanted_bits = (_TARGETS_PER_SITE * int((counted[:, TARGET] == CALL_SITE).sum())).bit_length()
    entries = (1 << min(max(wanted_bits, _HASH_BITS[0]), _HASH_BITS[1])) + target.counters.PROBES
    return CounterPlan(counted, derived, entries, target.padding.has_jump_erratum())


def _joined(tables: list["array[int]"], first_blocks: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """The rows of all functions, with their blocks numbered on from each function's first."""
    rows = np.concatenate([np.frombuffer(table, np.uint32) for table in tables]).reshape(-1, 4)
    shifts = np.repeat(first_blocks, [len(table) // 4 for table in tables])[:, None]
    rows[:, LEAVES:] += np.where(rows[:, LEAVES:] > 0, shifts, 0).astype(np.uint32)
    return rows


def _runtime(
    program: Program, plan: CounterPlan, shapes: Shapes, profile: Path, exact: bool, is_private: bool
) -> list[Unit]:
    target, packed = program.target, plan.pack()
    plan_id = int.from_bytes(hashlib.sha256(packed).digest()[:8], "little") | 1
    records = storage.record(storage.PLAN, packed, plan_id) + storage.record(storage.SHAPES, shapes.pack())
    slot_header = storage.record_header(storage.SLOT, plan.slot_bytes, plan_id)
    constants = target.start_up.constants(program.file.code_id, records, slot_header, os.fsencode(profile))
    slot_bytes = storage.padded(storage.RECORD.size + plan.slot_bytes)
    hash_bits = (plan.target_entries - target.counters.PROBES).bit_length() - 1
    record = target.counters.record_lines(program.file.image_end, plan.counter_bytes, hash_bits, exact)
    return [
        routine(
            target,
            "hotfold_attach",
            Routine.ATTACH,
            target.start_up.attach_lines(len(records), slot_bytes, is_private),
            constants,
        ),
        routine(target, "hotfold_record", Routine.RECORD, record),
        routine(target, "hotfold_guard", Routine.GUARD, target.start_up.guard_lines(slot_bytes)),
        routine(target, "hotfold_end_signal", Routine.END_SIGNAL, target.start_up.end_signal_lines()),
    ]
