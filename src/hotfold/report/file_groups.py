"""An application's files, grouped by what was done about them."""

from collections.abc import Iterable
from typing import NamedTuple

from hotfold.application.manifest import Entry, Manifest


class Groups(NamedTuple):
    """In each, the busiest first."""

    optimized: list[Entry]
    refused: list[Entry]
    unchosen: list[Entry]


def groups(manifest: Manifest) -> Groups:
    files = sorted(manifest.files, key=lambda entry: -entry.share)
    return Groups(
        [entry for entry in files if entry.rewrite],
        [entry for entry in files if not entry.rewrite and entry.refused],
        [entry for entry in files if not entry.rewrite and not entry.refused],
    )


def share_of(entries: Iterable[Entry]) -> float:
    return sum(entry.share for entry in entries)
