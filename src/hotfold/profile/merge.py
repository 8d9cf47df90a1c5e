"""Add up profile files, without their program."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hotfold.profile.bundle import encode_bundle, read_bundle
from hotfold.profile.counts import MAX_TOTAL, Profile, merged
from hotfold.profile.fdata import Fdata, read_fdata
from hotfold.profile.kinds import kind_of
from hotfold.profile.storage import encode_profile, read_profile, siblings
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath


class Merged(NamedTuple):
    data: bytes
    problems: list[str]
    """Why each file that was left out was."""
    builds: int


@dataclass
class _Sum:
    """Of the inputs that belong together: those of one build, or of one form of `.fdata`."""

    counts: Profile | Fdata
    paths: list[StrPath] = field(default_factory=list)

    def add(self, more: Profile | Fdata) -> None:
        if isinstance(self.counts, Profile) and isinstance(more, Profile):
            self.counts = merged([self.counts, more])
        elif isinstance(self.counts, Fdata) and isinstance(more, Fdata):
            self.counts.branches.update(more.branches)
            self.counts.samples.update(more.samples)


def merged_file(paths: Sequence[StrPath], ignore_bad: bool, *, keep_builds: bool = False) -> Merged:
    """The sum, in the format of the inputs. Only one input is held at a time.

    Profiles of several builds make a bundle if `keep_builds` allows it, or if one input is a bundle already.
    """
    sums: dict[str, _Sum] = {}
    problems = []
    for path in paths:
        try:
            members = _read(path)
            _add(sums, members, path)
            keep_builds |= len(members) > 1
        except HotfoldError as error:
            if not ignore_bad:
                raise HotfoldError(f"{error} To merge the rest, pass --ignore-bad." if paths[1:] else error) from error
            problems.append(str(error))
    if not sums:
        raise HotfoldError(problems[0] if problems else "No profiles were given.")
    groups: dict[str, list[_Sum]] = {}
    for key, each in sorted(sums.items()):
        groups.setdefault("bundle" if keep_builds and isinstance(each.counts, Profile) else key, []).append(each)
    kept, *others = sorted(groups.values(), key=_weight, reverse=True)
    misfits = [_misfit(path, each, kept[0]) for group in others for each in group for path in each.paths]
    if misfits and not ignore_bad:
        raise HotfoldError(misfits[0])
    return Merged(_encoded([each.counts for each in kept]), problems + misfits, len(kept))


def unnamed_siblings(paths: Sequence[StrPath]) -> list[str]:
    """Where other programs or builds counted, that were given one of `paths` too."""
    named = set(map(os.path.abspath, paths))
    found = (sibling for path in paths for sibling in siblings(path).values())
    return list(dict.fromkeys(sibling for sibling in found if os.path.abspath(sibling) not in named))


def _read(path: StrPath) -> Sequence[Profile | Fdata]:
    kind = kind_of(path)
    if kind in ("perf", "pre-aggregated"):
        what = "a perf recording" if kind == "perf" else kind
        raise HotfoldError(f"{path} is {what}; turn it into a profile with `hotfold profile convert` first.")
    return read_bundle(path) if kind == "bundle" else [read_profile(path) if kind == "hotfold" else read_fdata(path)]


def _add(sums: dict[str, _Sum], members: Iterable[Profile | Fdata], path: StrPath) -> None:
    by_key = {
        each.code_id.hex() if isinstance(each, Profile) else "branches" if each.branches else "samples": each
        for each in members
    }
    if any(key in sums and sums[key].counts.total + each.total > MAX_TOTAL for key, each in by_key.items()):
        raise HotfoldError(f"With {path} the counts are more than any run could reach; one of the files is damaged.")
    for key, each in by_key.items():
        if key in sums:
            sums[key].add(each)
        sums.setdefault(key, _Sum(each)).paths.append(path)


def _weight(group: list[_Sum]) -> tuple[int, int]:
    """Which inputs are the odd ones out must not depend on their order."""
    return sum(len(each.paths) for each in group), sum(each.counts.total for each in group)


def _misfit(path: StrPath, own: _Sum, kept: _Sum) -> str:
    if isinstance(own.counts, Profile) and isinstance(kept.counts, Profile):
        return (
            f"{path} is of another program or build than {kept.paths[0]}; "
            "convert both for one binary first, or give each to --profile."
        )
    return f"{path} is in another format than {kept.paths[0]}; convert them with `hotfold profile convert` first."


def _encoded(counts: list[Profile | Fdata]) -> bytes:
    if isinstance(counts[0], Fdata):
        return counts[0].encode()
    return (
        encode_bundle(each for each in counts if isinstance(each, Profile)) if counts[1:] else encode_profile(counts[0])
    )
