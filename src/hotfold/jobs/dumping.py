"""`dump`."""

from hotfold.binary.listings import listing_after
from hotfold.binary.mir.cfg import Declined
from hotfold.binary.program import Program
from hotfold.binary.program.selection import Selection
from hotfold.binary.rewrite import compiler_for
from hotfold.binary.settings import Settings
from hotfold.binary.summary.results import Listing
from hotfold.binary.weights import match_profiles
from hotfold.support.errors import HotfoldError
from hotfold.support.files import Paths, StrPath, path_list
from hotfold.support.progress import Progress, silent


def dump(
    binary: StrPath,
    profiles: Paths,
    function: str | int,
    *,
    after: str | None = None,
    settings: Settings | None = None,
    encodings: bool = False,
    debug_file: StrPath | None = None,
    progress: Progress = silent,
) -> list[Listing]:
    """Each function of that name or address, with its counts, as it is `after` a pass or else after the last."""
    program = Program.open(binary, debug_file)
    addresses = sorted(program.find([function]))
    profile = match_profiles(path_list(profiles), program, progress).profile
    compiler, listings = compiler_for(program, profile, settings or Settings(), Selection.named(program)), []
    for part in filter(None, map(program.part_at, addresses)):
        name = program.name_of(part.start)
        try:
            if not program.is_function(part):
                raise Declined("it is only a part of another function, which you can dump")
            listings.append(Listing(name, part.start, listing_after(compiler, part, after, encodings)))
        except Declined as reason:
            raise HotfoldError(f"{name} of {binary} is not rewritten: {reason}.") from reason
    return listings
