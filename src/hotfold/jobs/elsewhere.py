"""Tell the user of `optimize` when the command spends most of its time outside the file."""

import os

from hotfold.measure.sampling import TimeShares
from hotfold.support.files import StrPath

_MOST = 0.5
_LEAST_SAMPLES = 100
_OWN_KERNEL_SECONDS = 0.25  # Above what it takes to put a counting copy in place and to map its counters.
_WORTH_NAMING = 0.05
_MOST_NAMED = 3


def time_elsewhere(shares: TimeShares, binary: StrPath) -> list[str]:
    """A note, or none. A counting copy is slower than its original, which only errs toward silence."""
    if shares.samples < _LEAST_SAMPLES or not shares.cpu_seconds:
        return []
    names = {os.path.basename(binary), os.path.basename(os.path.realpath(binary))}  # Its copy lies in another folder.
    others = [each for each in shares.files if os.path.basename(each.path) not in names]
    ours = min(_OWN_KERNEL_SECONDS / shares.cpu_seconds, shares.kernel_share)
    places = [(each.share, each.path) for each in others]
    places += [(shares.kernel_share - ours, "the kernel"), (shares.generated_share, "generated code")]
    places = [(share / (1 - ours), name) for share, name in places if share]
    if sum(share for share, _ in places) <= _MOST:
        return []
    largest = sorted(places, reverse=True)[:_MOST_NAMED]
    where = ", ".join(f"{share:.0%} in {name}" for share, name in largest if share >= _WORTH_NAMING)
    advice = (
        "`hotfold app optimize -o DIR -- COMMAND` rewrites every file that matters."
        if sum(each.share for each in others) >= _WORTH_NAMING
        else "No rewrite speeds that up; `hotfold app survey -- COMMAND` shows the shares."
    )
    return [f"Most of the command's time is spent outside {binary}{f': {where}' if where else ''}. {advice}"]
