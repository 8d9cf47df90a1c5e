"""Open profiles, told apart by their first bytes, and fit each to the program."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from hotfold.binary.program import Program
from hotfold.binary.weights import bolt, perf, stale
from hotfold.binary.weights.call_paths import calls_by_caller, has_call_paths
from hotfold.binary.weights.inferred import Observed, edges_from_observations
from hotfold.profile.counts import MAX_TOTAL, Profile, merged
from hotfold.profile.fdata import read_fdata
from hotfold.profile.kinds import kind_of
from hotfold.profile.perf_data import read_perf_data
from hotfold.profile.places import spare_notes
from hotfold.profile.sampling import COUNT_PER_SAMPLE
from hotfold.profile.storage import read_profile, siblings, stored_code_id
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath
from hotfold.support.progress import Progress

_LEAST_MATCH = 0.5


class MatchedProfile(NamedTuple):
    profile: Profile
    matched: float
    """The share of the given counts that it holds."""
    is_sampled: bool = False
    notes: Sequence[str] = ()


def match_profiles(paths: Sequence[StrPath], program: Program, progress: Progress) -> MatchedProfile:
    """Call paths only add to another profile. Without one, `kind_of` refuses them."""
    counts = [path for path in paths if not has_call_paths(path)] or paths
    with _naming_spares(counts, program) as notes:
        found = _match([_own_file(path, program) for path in counts], program, progress)
    ratios = [each for path in paths if path not in counts for each in calls_by_caller(path, program).items()]
    return found._replace(profile=replace(found.profile, calls_by_caller=dict(ratios)), notes=notes)


def own_counts(path: StrPath, program: Program) -> Profile | None:
    """The profile, even without counts, if it is hotfold's and of this very code."""
    with _naming_spares([path], program):
        path = _own_file(path, program)
        is_own = kind_of(path) == "hotfold" and stored_code_id(path) == program.file.code_id
        return read_profile(path) if is_own else None


@contextmanager
def _naming_spares(paths: Sequence[StrPath], program: Program) -> Iterator[list[str]]:
    notes = list(dict.fromkeys(note for path in paths for note in spare_notes(program.file.code_id, path)))
    try:
        yield notes
    except HotfoldError as error:
        raise HotfoldError(" ".join([str(error), *notes])) from error


def _own_file(path: StrPath, program: Program) -> StrPath:
    """Of several counting copies that were given one path, only the first counts into that very file."""
    code_id = program.file.code_id
    if kind_of(path) == "hotfold" and stored_code_id(path) != code_id:
        return siblings(path).get(code_id, path)
    return path


def _match(paths: Sequence[StrPath], program: Program, progress: Progress) -> MatchedProfile:
    shapes = cache(lambda: stale.shapes_of(program, progress))
    profiles, given, kept, is_sampled = [], 0, 0, True
    for path in paths:
        kind = kind_of(path)
        profile = read_profile(path) if kind == "hotfold" else None
        observed, total = (None, profile.total) if profile else _foreign(path, kind, program)
        if profile and not total:
            raise HotfoldError(f"The profile {path} holds no counts; run the counting copy first.")
        if profile and profile.code_id != program.file.code_id:
            observed = stale.carried_over(profile, profile.shapes, shapes()) if profile.shapes else Observed()
        if given + total > MAX_TOTAL // (100 * COUNT_PER_SAMPLE if observed and observed.samples else 1):
            raise HotfoldError(f"The profile {path} is damaged: no run could reach its counts.")
        fitting, is_sampled = total, is_sampled and bool(observed and observed.samples and not observed.branches)
        if observed is not None:
            erratum = profile.has_jump_erratum if profile else program.target.padding.has_jump_erratum()
            profile, fitting = edges_from_observations(program, observed, progress)
            profile = replace(profile, has_jump_erratum=erratum)
        if profile is None or not profile.total or fitting < _LEAST_MATCH * total:
            advice = "; it names functions, so give the unstripped file or --debug-file" * (
                kind == "fdata" and not program.has_symbols
            )
            raise HotfoldError(
                f"The profile {path} is not of {program.file.path}, or is too old: "
                f"{fitting / max(total, 1):.0%} of its counts fit{advice or '; record it again'}."
            )
        profiles.append(profile)
        given, kept = given + total, kept + fitting
    return MatchedProfile(merged(profiles), min(kept / given, 1.0), is_sampled)


def _foreign(path: StrPath, kind: str, program: Program) -> tuple[Observed, int]:
    """What a profile of BOLT or perf saw, and the sum of its counts for this file."""
    if kind == "fdata":
        fdata = read_fdata(path)
        total = fdata.branches.total() or sum(count for place, count in fdata.samples.items() if place.symbol)
        return bolt.observed_in(fdata, program), total
    observed = perf.observed_in(perf.without_other_builds(read_perf_data(path), program), program.file)
    total = observed.branches.total() or sum(
        count for address, count in observed.samples.items() if program.part_at(address)
    )
    if not total:
        raise HotfoldError(f"{path} has no samples of {program.file.path}; record this build, or hotfold's copy of it.")
    return observed, total
