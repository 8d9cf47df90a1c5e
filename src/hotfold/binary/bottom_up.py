"""Summarize the hot callees of a program along its call graph, from the leaves up."""

from collections.abc import Iterator, Mapping
from functools import partial

from hotfold.binary.analysis.liveness import OtherCode
from hotfold.binary.analysis.summaries import Summary, summarize
from hotfold.binary.arch.kinds import ENDS_BLOCK, STRAIGHT
from hotfold.binary.mir.cfg import Declined
from hotfold.binary.passes.callees import Callees
from hotfold.binary.program import Part, Program
from hotfold.binary.recover import recover
from hotfold.support.parallel import map_in_parallel
from hotfold.support.progress import silent

_MAX_CALLEE_BYTES = 1 << 14
_MAX_LEVELS = 4  # Each costs a fork of all workers.


def other_code(program: Program, summaries: Mapping[int, Summary]) -> OtherCode:
    def carries_flags(transfer: int) -> bool:
        return program.observers.flags.are_carried_by(program.reader.at(transfer))

    overwritten = {address: summary.overwritten for address, summary in summaries.items()}
    return OtherCode(program.is_live, carries_flags, program.probes, overwritten)


def summarize_callees(callees: Callees) -> dict[int, Summary]:
    summaries: dict[int, Summary] = {}
    for level in _levels(callees.program, list(_candidates(callees))):
        work = partial(_summarize, callees, other_code(callees.program, summaries))
        results = map_in_parallel(work, level, "", silent)
        summaries |= {part.start: summary for part, summary in zip(level, results, strict=True) if summary}
    return summaries


def _candidates(callees: Callees) -> Iterator[Part]:
    """The hot functions whose first straight run ends before they push or call. Callers gain little from the rest."""
    program, weights = callees.program, callees.weights
    for address in sorted(address for address, count in weights.entries.items() if count >= weights.hot):
        part = program.part_at(address)
        is_small = part and part.start == address and part.end - address <= _MAX_CALLEE_BYTES
        if part and is_small and callees.may_bypass_entry(address) and _branches_before_frame(program, address):
            yield part


def _branches_before_frame(program: Program, address: int) -> bool:
    isa = program.isa
    for instruction in program.reader.following(address):
        if isa.KIND[instruction.code] not in STRAIGHT or isa.effects(instruction).writes >> isa.STACK_POINTER & 1:
            return isa.KIND[instruction.code] in ENDS_BLOCK
    return False


def _levels(program: Program, parts: list[Part]) -> Iterator[list[Part]]:
    """Each function comes after those that it calls. The last level takes all cycles and longer chains."""
    waiting = {part.start: part for part in parts}
    calls = {address: program.callees_of(address) - {address} for address in waiting}
    for _ in range(_MAX_LEVELS - 1):
        ready = [address for address in waiting if calls[address].isdisjoint(waiting)]
        yield [waiting.pop(address) for address in ready]
    yield list(waiting.values())


def _summarize(callees: Callees, other: OtherCode, part: Part) -> Summary | None:
    try:
        function = recover(callees.program, part)
    except Declined:
        return None
    callees.weights.attach(function)
    return summarize(function, callees.weights.entries[part.start], other)
