"""What an application's shares and counts say about its gain. These are bounds and reasons, never timings."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from hotfold.application.manifest import Entry, Manifest
from hotfold.report.code_shape import is_concentrated, prospects
from hotfold.report.figures import counted, most_speedup, percent
from hotfold.report.file_groups import Groups, groups, share_of
from hotfold.report.text import printable

# Of the command's time: what is worth a sentence where nothing can be done, and where something might.
_NOTABLE_FIXED, _NOTABLE_SKIPPED = 0.1, 0.05
_NEARLY_ALL, _HALF, _SMALL_PART = 0.85, 0.5, 0.3
# Of the optimized files' time, so that at most three are described.
_LEADING_FILE = 0.3
# The kernel tells its own time from the command's only at each tick of its clock, which may take 10 ms.
_ENOUGH_SECONDS = 0.5


def sentences(manifest: Manifest) -> list[str]:
    """Safe to print on a terminal."""
    files = groups(manifest)
    found = [_reach(manifest, files.optimized), *_out_of_reach(manifest, files)]
    share, skipped = share_of(files.optimized), share_of([*files.refused, *files.unchosen])
    leading = [(each, each.rewrite) for each in files.optimized if each.rewrite and each.share > _LEADING_FILE * share]
    # A small part bounds the gain, whatever its code is like.
    for entry, rewrite in leading if share >= _SMALL_PART else ():
        found += prospects(_name(manifest, entry), rewrite, rewrite.busiest, rewrite.hot_bytes)
    if _SMALL_PART <= share < _HALF:
        found.append("Most of the time is spent outside the optimized files, so expect a small gain in all.")
    elif leading and _HALF <= share < _NEARLY_ALL and all(is_concentrated(r.busiest, r.hot_bytes) for _, r in leading):
        found.append("Together, these point to a small gain.")
    if share and 0 < skipped < _NOTABLE_SKIPPED:
        found.append(f"Little is left to gain from the skipped files, which took {percent(skipped)} of the CPU time.")
    if manifest.cpu_seconds < _ENOUGH_SECONDS:
        found.append(
            f"The command used under {_ENOUGH_SECONDS} s of CPU time, so these shares are rough; "
            "give it a few seconds of typical work."
        )
    return found


def _reach(manifest: Manifest, optimized: Sequence[Entry]) -> str:
    if not optimized:
        return "No file was optimized, so nothing gets faster."
    share, is_one = share_of(optimized), len(optimized) == 1
    subject = (
        f"The optimized file, {_name(manifest, optimized[0])}," if is_one else f"The {len(optimized):,} optimized files"
    )
    if not share:
        return f"{subject} took no measurable part of this command's CPU time, so it does not get faster."
    start = f"{subject} took {percent(share)} of the CPU time"
    if share >= _NEARLY_ALL:
        return f"{start}."
    if share < _HALF:
        return f"{start}, so the speed-up cannot exceed {most_speedup(share)}."
    return f"{start}, and only that part can get faster."


def _out_of_reach(manifest: Manifest, files: Groups) -> Iterator[str]:
    """The largest first."""
    refused, unchosen = share_of(files.refused), share_of(files.unchosen)
    causes = [
        (manifest.kernel_share, _NOTABLE_FIXED, "the kernel, which hotfold cannot change"),
        (manifest.generated_share, _NOTABLE_FIXED, "generated code, such as a JIT's, which is in no file to rewrite"),
        (refused, _NOTABLE_SKIPPED, f"{_names(manifest, files.refused)}, which could not be optimized"),
        (
            unchosen,
            _NOTABLE_SKIPPED,
            f"{_names(manifest, files.unchosen)}, which this job did not choose; see --include and --exclude",
        ),
    ]
    for share, least, place in sorted(causes, key=lambda cause: -cause[0]):
        if share >= least:
            yield f"{percent(share)} of the CPU time went to {place}."


def _names(manifest: Manifest, entries: Sequence[Entry]) -> str:
    ran = [entry for entry in entries if entry.share]
    if not ran or 2 * ran[0].share < share_of(ran):
        return counted(len(ran), "file")
    first = _name(manifest, ran[0])
    return f"{first} and {counted(len(ran) - 1, 'other file')}" if ran[1:] else first


def _name(manifest: Manifest, entry: Entry) -> str:
    """The whole path only where the name would not say which."""
    name = PurePosixPath(entry.path).name
    is_shared = sum(other.path.endswith(f"/{name}") for other in manifest.files) > 1
    return printable(entry.path if is_shared else name)
