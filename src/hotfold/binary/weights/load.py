"""Open profiles, told apart by their first bytes, and fit each to the program."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from hotfold.binary.program import Program
from hotfold.binary.weights import stale
from hotfold.binary.weights.call_paths import calls_by_caller, has_call_paths
from hotfold.binary.weights.foreign import AS_RECORDED, Reading, read_foreign
from hotfold.binary.weights.inferred import Observed, edges_from_observations
from hotfold.binary.weights.samples import COUNT_PER_SAMPLE
from hotfold.profile.bundle import read_bundle
from hotfold.profile.counts import MAX_TOTAL, Profile, merged
from hotfold.profile.kinds import kind_of
from hotfold.profile.places import spare_notes
from hotfold.profile.shapes import FunctionShape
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
    is_stale: bool = False
    """Whether any counts are known to come from another build."""


class _Fit(NamedTuple):
    profile: Profile
    given: int
    fitting: int
    is_sampled: bool = False
    is_stale: bool = False

    @property
    def is_usable(self) -> bool:
        return self.profile.total > 0 and self.fitting >= _LEAST_MATCH * self.given


def match_profiles(
    paths: Sequence[StrPath], program: Program, progress: Progress, reading: Reading = AS_RECORDED
) -> MatchedProfile:
    """Call paths only add to another profile. Without one, `kind_of` refuses them."""
    counts = [path for path in paths if not has_call_paths(path)] or paths
    with _naming_spares(counts, program) as notes:
        found = _match([_own_file(path, program) for path in counts], program, progress, reading)
    ratios = [each for path in paths if path not in counts for each in calls_by_caller(path, program).items()]
    return found._replace(profile=replace(found.profile, calls_by_caller=dict(ratios)), notes=[*found.notes, *notes])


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


def _match(paths: Sequence[StrPath], program: Program, progress: Progress, reading: Reading) -> MatchedProfile:
    shapes = cache(lambda: stale.shapes_of(program, progress))
    fits: list[_Fit] = []
    notes = []
    for path in paths:
        found = _fits(path, program, shapes, progress, reading, room=MAX_TOTAL - sum(fit.given for fit in fits))
        if not (usable := [fit for fit in found if fit.is_usable]):
            advice = "; it names functions, so give the unstripped file or --debug-file" * (
                kind_of(path) == "fdata" and not program.has_symbols
            )
            share = max(fit.fitting / max(fit.given, 1) for fit in found)
            raise HotfoldError(
                f"The profile {path} is not of {program.file.path}, or is too old: "
                f"{share:.0%} of its counts fit{advice or '; record it again'}."
            )
        if len(usable) < len(found):
            notes.append(
                f"{path} holds counts of {len(found)} programs or builds, of which {len(usable)} fit this one."
            )
        if any(fit.is_stale for fit in usable):
            notes.append(
                f"{path} holds counts of an older or other build. They miss the code that is new since then, "
                "whatever share of them matched; train on this build to cover it."
            )
        fits += usable
    return MatchedProfile(
        merged([fit.profile for fit in fits]),
        min(sum(fit.fitting for fit in fits) / sum(fit.given for fit in fits), 1.0),
        all(fit.is_sampled for fit in fits),
        notes,
        any(fit.is_stale for fit in fits),
    )


def _fits(
    path: StrPath,
    program: Program,
    shapes: Callable[[], list[FunctionShape]],
    progress: Progress,
    reading: Reading,
    room: int,
) -> list[_Fit]:
    """One for each build that the file has counts of. They may add up to `room`."""
    kind = kind_of(path)
    if kind not in ("hotfold", "bundle"):
        observed, total, is_stale = read_foreign(path, program, reading)
        _check_room(path, total * (100 * COUNT_PER_SAMPLE if observed.samples else 1), room)
        profile, fitting = edges_from_observations(program, observed, progress)
        profile = replace(profile, has_jump_erratum=program.target.padding.has_jump_erratum())
        return [_Fit(profile, total, fitting, bool(observed.samples and not observed.branches), is_stale)]
    profiles = [each for each in (read_bundle(path) if kind == "bundle" else [read_profile(path)]) if each.total]
    if not profiles:
        raise HotfoldError(f"The profile {path} holds no counts; run the counting copy first.")
    _check_room(path, sum(profile.total for profile in profiles), room)
    return [_fit_counted(profile, program, shapes, progress) for profile in profiles]


def _fit_counted(
    profile: Profile, program: Program, shapes: Callable[[], list[FunctionShape]], progress: Progress
) -> _Fit:
    if profile.code_id == program.file.code_id:
        return _Fit(profile, profile.total, profile.total)
    observed = stale.carried_over(profile, profile.shapes, shapes()) if profile.shapes else Observed()
    carried, fitting = edges_from_observations(program, observed, progress)
    return _Fit(replace(carried, has_jump_erratum=profile.has_jump_erratum), profile.total, fitting, is_stale=True)


def _check_room(path: StrPath, total: int, room: int) -> None:
    if total > room:
        raise HotfoldError(f"The profile {path} is damaged: no run could reach its counts.")
