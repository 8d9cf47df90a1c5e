"""Write down what perf saw as `.fdata`. Nothing is inferred, so such files can be added up first."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from hotfold.binary.arch.kinds import CALLS, DIRECT_JUMPS, NO_FALL_THROUGH, Kind
from hotfold.binary.mir.cfg import Declined
from hotfold.binary.program import Part, Program
from hotfold.binary.recover import recover
from hotfold.binary.weights.bolt import Locator
from hotfold.binary.weights.inferred import Observed, Row
from hotfold.profile.fdata import Fdata
from hotfold.support.parallel import map_in_parallel
from hotfold.support.progress import Progress


def aggregated(observed: Observed, program: Program, location: Locator, progress: Progress) -> Fdata:
    """The branches if there are any, and else the samples."""
    fdata = Fdata()
    if not observed.branches:
        fdata.samples.update({location(at): count for at, count in observed.samples.items() if program.part_at(at)})
        return fdata
    by_part: defaultdict[int, Observed] = defaultdict(Observed)
    for (source, target), count in observed.branches.items():
        origin, part = program.part_at(source), program.part_at(target)
        is_return = bool(origin) and program.isa.KIND[program.reader.at(source).code] == Kind.RETURN
        if (origin or part) and not is_return:
            fdata.branches[location(source), location(target)] += count
        if part and (is_return or not origin):
            by_part[part.start].resumed[target] += count
        elif part:
            by_part[part.start].branches[source, target] = count
    for (start, end), count in observed.runs.items():
        if (part := program.part_at(start)) and end < part.end:
            by_part[part.start].runs[start, end] = count
    program.prepare_for_workers()
    parts = [part for part in program.parts if part.start in by_part]
    for falls in map_in_parallel(partial(_falls, program, by_part), parts, "Converting", progress):
        for source, target, count in falls:
            fdata.branches[location(source), location(target)] += count
    return fdata


def _falls(program: Program, by_part: dict[int, Observed], part: Part) -> list[Row]:
    """How often control fell from one block into the next. The format has no runs, and lists these as branches."""
    own, instructions = by_part[part.start], program.instructions_of(part)
    kinds = [program.isa.KIND[each.code] for each in instructions]
    labels = {each.near_branch_target for each, kind in zip(instructions, kinds, strict=True) if kind in DIRECT_JUMPS}
    labels.update(target for _, target in own.branches)
    labels.update(_cases(program, part) if Kind.INDIRECT_JUMP in kinds and program.is_function(part) else ())
    starts, changes, running, falls = {each.ip for each in instructions}, Counter[int](), 0, []
    for (start, end), count in own.runs.items():
        if start in starts and end in starts:
            changes[start] += count
            changes[end] -= count
    for instruction, kind in zip(instructions, kinds, strict=True):
        running += changes[instruction.ip]
        count = running + own.resumed[instruction.next_ip] * (kind in CALLS)
        ends_block = kind == Kind.BRANCH or (instruction.next_ip in labels and kind not in NO_FALL_THROUGH)
        if count and ends_block and instruction.next_ip < part.end:
            falls.append((instruction.ip, instruction.next_ip, count))
    return falls


def _cases(program: Program, part: Part) -> Iterator[int]:
    with suppress(Declined):
        yield from (case.origin for table in recover(program, part).tables for case in table.successors)
