"""Add up profile files, without their program."""

from collections.abc import Sequence

from hotfold.profile.counts import MAX_TOTAL, Profile, merged
from hotfold.profile.fdata import Fdata, read_fdata
from hotfold.profile.kinds import kind_of
from hotfold.profile.storage import encode_profile, read_profile
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath


def merged_file(paths: Sequence[StrPath], ignore_bad: bool) -> tuple[bytes, list[str]]:
    """The sum, in the format of the inputs, and why any were left out. Only one input is held at a time."""
    total: Profile | Fdata | None = None
    first, problems = None, []
    for path in paths:
        try:
            total = _added(total, _read(path), path, first)
            first = first or path
        except HotfoldError as error:
            if not ignore_bad:
                raise HotfoldError(f"{error} To merge the rest, pass --ignore-bad." if paths[1:] else error) from error
            problems.append(str(error))
    if total is None:
        raise HotfoldError(problems[0] if problems else "No profiles were given.")
    return total.encode() if isinstance(total, Fdata) else encode_profile(total), problems


def _read(path: StrPath) -> Profile | Fdata:
    kind = kind_of(path)
    if kind == "perf":
        raise HotfoldError(f"{path} is a perf recording; turn it into a profile with `hotfold profile convert` first.")
    return read_profile(path) if kind == "hotfold" else read_fdata(path)


def _added(
    total: Profile | Fdata | None, more: Profile | Fdata, path: StrPath, first: StrPath | None
) -> Profile | Fdata:
    if total is None:
        return more
    if isinstance(total, Profile) and isinstance(more, Profile):
        if total.code_id != more.code_id:
            raise HotfoldError(
                f"{path} is of another program or build than {first}; convert both for one binary first."
            )
        if total.total + more.total > MAX_TOTAL:
            raise HotfoldError(
                f"With {path} the counts are more than any run could reach; one of the files is damaged."
            )
        return merged([total, more])
    if isinstance(total, Fdata) and isinstance(more, Fdata) and bool(total.branches) == bool(more.branches):
        total.branches.update(more.branches)
        total.samples.update(more.samples)
        return total
    raise HotfoldError(f"{path} is in another format than {first}; convert them with `hotfold profile convert` first.")
