"""What a profile of perf or BOLT saw of a program."""

import os
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from hotfold.binary.arch.kinds import DIRECT_JUMPS, Kind
from hotfold.binary.arch.operations import Instruction
from hotfold.binary.program import Program
from hotfold.binary.weights import bolt, perf
from hotfold.binary.weights.inferred import Observed
from hotfold.profile.fdata import read_fdata
from hotfold.profile.kinds import kind_of
from hotfold.profile.perf_data import read_perf_data
from hotfold.profile.pre_aggregated import read_pre_aggregated
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

# Shares of the counts that lie inside instructions. Data among code can explain a few.
_STALE_SHARE, _OTHER_BUILD_SHARE = 0.02, 0.1


class Foreign(NamedTuple):
    observed: Observed
    total: int
    """The sum of its counts for this file, also of those that found no place."""
    is_stale: bool = False


class Reading(NamedTuple):
    """How to take a recording of perf, or a pre-aggregated profile."""

    ignore_build_id: bool = False
    ignore_branches: bool = False
    """Unless it has nothing else."""


AS_RECORDED = Reading()


def read_foreign(path: StrPath, program: Program, reading: Reading = AS_RECORDED) -> Foreign:
    kind = kind_of(path)
    if kind == "fdata":
        return _from_fdata(path, program)
    observed = (_from_perf if kind == "perf" else _from_pre_aggregated)(path, program, reading.ignore_build_id)
    if reading.ignore_branches and observed.samples:
        observed = Observed(samples=observed.samples, snapshots=observed.snapshots)
    total = observed.branches.total() or sum(
        count for address, count in observed.samples.items() if program.part_at(address)
    )
    if not total:
        advice = "record this build, or hotfold's copy of it" if kind == "perf" else "check its addresses and build IDs"
        raise HotfoldError(f"{path} has no samples of {program.file.path}; {advice}.")
    return Foreign(observed, total)


def _from_perf(path: StrPath, program: Program, ignore_build_id: bool) -> Observed:
    recording = read_perf_data(path)
    for name, runs in recording.items() if ignore_build_id else ():
        if os.path.basename(name) == os.path.basename(program.file.path):
            runs[:] = [replace(run, build_id=program.file.build_id_bytes[:20]) for run in runs]
    return perf.observed_in(perf.without_other_builds(recording, program), program.file)


def _from_pre_aggregated(path: StrPath, program: Program, ignore_build_id: bool) -> Observed:
    start, end = program.file.loads[0].address, program.file.image_end

    def is_inside(build_id: str, address: int) -> bool:
        is_own = not build_id or ignore_build_id or perf.is_same_id(build_id, program.file)
        return is_own and start <= address < end

    branches, runs, samples = read_pre_aggregated(path, is_inside)
    observed = Observed(branches=branches, runs=runs, samples=samples)
    if (share := _misplaced_share(observed, program, _instructions_at(observed, program))) > _OTHER_BUILD_SHARE:
        raise HotfoldError(
            f"The profile {path} is not of {program.file.path}: {share:.0%} of its counts lie inside instructions; "
            "give the build that ran."
        )
    return observed


def _from_fdata(path: StrPath, program: Program) -> Foreign:
    fdata = read_fdata(path)
    total = fdata.branches.total() or sum(count for place, count in fdata.samples.items() if place.symbol)
    observed = bolt.observed_in(fdata, program)
    instructions, kinds = _instructions_at(observed, program), program.isa.KIND
    # The format names no build, and a sample would fit anywhere in a function that has changed.
    if is_stale := _misplaced_share(observed, program, instructions) > _STALE_SHARE:
        observed.samples = Counter({place: count for place, count in observed.samples.items() if place in instructions})
    jumps = {address: each for address, each in instructions.items() if kinds[each.code] in DIRECT_JUMPS}
    for source, target in list(observed.branches):
        if not target and source in jumps and not program.part_at(stub := jumps[source].near_branch_target):
            observed.branches[source, stub] += observed.branches.pop((source, 0))  # A tail call of another library.
    conditional = [each for each in jumps.values() if kinds[each.code] == Kind.BRANCH]
    if any((each.ip, each.next_ip) in observed.branches for each in conditional):
        # The file lists falls, so a branch without such a record had none. An empty run says so.
        observed.runs.update((source, source) for source, _ in observed.branches if source)
        # But BOLT ends no block between a branch and a jump that nothing else leads to.
        targets, taken = {target for _, target in observed.branches}, _places(observed)
        for each in conditional:
            if each.next_ip in jumps and kinds[jumps[each.next_ip].code] == Kind.JUMP and each.next_ip not in targets:
                observed.runs[each.ip, each.next_ip] += taken[each.next_ip]
    return Foreign(observed, total, is_stale)


def _places(observed: Observed) -> Counter[int]:
    """The addresses that must be those of instructions, with their counts."""
    places: Counter[int] = Counter()
    for (source, _), count in observed.branches.items():
        places[source] += count
    return places or observed.samples


def _instructions_at(observed: Observed, program: Program) -> dict[int, Instruction]:
    """Those at the places, and just before them."""
    places = _places(observed)
    parts = {part.start: part for address in places if (part := program.part_at(address))}
    return {
        each.ip: each
        for part in parts.values()
        for each in program.instructions_of(part)
        if each.ip in places or each.next_ip in places
    }


def _misplaced_share(observed: Observed, program: Program, instructions: dict[int, Instruction]) -> float:
    inside = {address: count for address, count in _places(observed).items() if program.part_at(address)}
    return sum(count for address, count in inside.items() if address not in instructions) / max(sum(inside.values()), 1)
