"""Make a copy of a program that records its call paths."""

import os
import zlib
from array import array
from functools import partial
from typing import NamedTuple

import numpy as np

from hotfold.binary.analysis.liveness import OtherCode
from hotfold.binary.arch.fixups import Refers
from hotfold.binary.arch.path_code import PathCode, PathRoutine
from hotfold.binary.emit import Unit
from hotfold.binary.emit.unit import FIXUP_COLUMNS
from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.binary.instrument.emitting import emit_counted
from hotfold.binary.instrument.routines import routine
from hotfold.binary.instrument.start_hooks import start_hooks
from hotfold.binary.link.debug import add_debug_data
from hotfold.binary.link.linker import link
from hotfold.binary.mir.cfg import Declined
from hotfold.binary.other_code import other_code
from hotfold.binary.program import Part, Program
from hotfold.binary.program.selection import Selection
from hotfold.binary.recording.path_counters import PathCounters
from hotfold.binary.recover import recover_with_listing
from hotfold.calltree.recording_layout import RecordedFile
from hotfold.support.errors import HotfoldError
from hotfold.support.parallel import collector_paused, map_in_parallel
from hotfold.support.progress import Progress

_USES_RESERVED_REGISTER = "it uses the register that points to the counts"
_KIND, _TARGET = 2, 3  # Columns of a fixup.


class Destination(NamedTuple):
    recording: str
    run: bytes
    file_base: int
    """Added to the addresses of this file's functions, to tell them from those of others."""


class RecordingCopy(NamedTuple):
    data: bytes
    file: RecordedFile
    declined: dict[int, str]
    approximate: list[int]
    """The functions of which a few instructions may run in the old code, uncounted."""


class _Counted(NamedTuple):
    unit: Unit
    resume: PathRoutine
    """What its callers run afterwards, tail calls aside."""
    tail_callees: set[int]
    fingerprint: int
    is_approximate: bool


@collector_paused()
def recording_copy(program: Program, to: Destination, selection: Selection, progress: Progress) -> RecordingCopy:
    code, path = program.target.call_paths, program.file.path
    if reason := code.why_machine_cannot():
        raise HotfoldError(f"This machine cannot record the call paths of {path}: {reason}.")
    program.overlooks_lone_marks = True
    program.prepare_for_workers()
    parts = [part for part in program.functions() if not selection.reason_against(part.start)]
    work = partial(_add_counters, program, other_code(program), to.file_base)
    results = map_in_parallel(work, parts, "Adding counters", progress)
    declined = {part.start: result for part, result in zip(parts, results, strict=True) if isinstance(result, str)}
    counted = {result.unit.address: result for result in results if not isinstance(result, str)}
    if _USES_RESERVED_REGISTER in declined.values():
        raise HotfoldError(f"The call paths of {path} cannot be recorded: {_USES_RESERVED_REGISTER}.")
    if not counted:
        cause = next(iter(declined.values()), "it has neither unwind entries nor function symbols")
        raise HotfoldError(f"No function of {path} can be moved ({cause}).")
    progress("Linking", 0, 1)
    _choose_resumes(counted)
    units = [each.unit for each in counted.values()]
    hooks = start_hooks(program.target, program.file, units)
    linker = link(program, [*units, *(hook.unit for hook in hooks), *_runtime(program, code, to)], (), code.DATA_BYTES)
    for position, hook in enumerate(hooks, len(units)):
        hook.install(linker.writer, linker.chunk_addresses(position)[0])
    if program.debug_file is program.file:  # The program may read it for its backtraces.
        add_debug_data(program, units, linker, progress)
    symbols = [program.names.get(address, "") for address in counted]
    fingerprints = [each.fingerprint for each in counted.values()]
    file = RecordedFile(os.path.abspath(path), to.file_base, list(counted), symbols, fingerprints)
    approximate = [address for address, each in counted.items() if each.is_approximate]
    return RecordingCopy(linker.writer.finish(), file, declined, approximate)


def _add_counters(program: Program, other: OtherCode, file_base: int, part: Part) -> _Counted | str:
    code = program.target.call_paths
    try:
        recovered = recover_with_listing(program, part)
        function, listing = recovered.function, recovered.body.listing
        if function.reason_to_stay:
            return function.reason_to_stay
        if code.uses_reserved_register(listing.instructions):
            return _USES_RESERVED_REGISTER
        counters = PathCounters(recovered, code, file_base)
        counters.add()
    except Declined as reason:
        return str(reason)
    except UnwindError:
        return "its unwind rules leave no room for a counter"
    unit = emit_counted(function, program, other)
    resume = PathRoutine.RESUME_AFTER_LEAF if counters.is_leaf else PathRoutine.RESUME
    # Like `setjmp`, a function that keeps its return address may return again, from anywhere.
    if (
        counters.may_leave_unseen
        or program.observers.return_addresses.are_seen_in(part.start)
        or (counters.is_leaf and code.may_switch_stacks(listing.instructions))
    ):
        resume = PathRoutine.RESUME_ANYWHERE
    opcodes = array("H", [each for each, kind in zip(listing.codes, listing.kinds, strict=True) if not kind])
    return _Counted(unit, resume, counters.tail_callees, zlib.crc32(opcodes), function.entries.has_labels)


def _choose_resumes(counted: dict[int, _Counted]) -> None:
    """Fill in the routine that follows each direct call."""
    resumes = {address: each.resume for address, each in counted.items()}
    jumpers: dict[int, list[int]] = {}
    for address, each in counted.items():
        for callee in each.tail_callees:
            jumpers.setdefault(callee, []).append(address)
    anywhere = PathRoutine.RESUME_ANYWHERE
    pending = [callee for callee in jumpers if resumes.get(callee, anywhere) is anywhere]
    for callee in pending:
        for jumper in jumpers.pop(callee, ()):
            resumes[jumper] = anywhere
            pending.append(jumper)
    for each in counted.values():
        rows = np.frombuffer(each.unit.fixups, np.int32).reshape(-1, FIXUP_COLUMNS)
        is_open = (rows[:, _KIND] == Refers.CODE) & (rows[:, _TARGET] < 0)
        rows[is_open, _TARGET] = [resumes.get(-target, anywhere) for target in rows[is_open, _TARGET].tolist()]


def _runtime(program: Program, code: PathCode, to: Destination) -> list[Unit]:
    constants = code.constants(os.fsencode(to.recording), to.run)
    return [
        routine(
            program.target,
            f"hotfold_{address.name.lower()}",
            address,
            lines,
            {name: data for name, data in constants.items() if any(f"{name}]" in line for line in lines)},
            line_snippet=code.line_snippet,
        )
        for address, lines in code.routines(to.file_base).items()
    ]
