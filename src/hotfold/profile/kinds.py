"""Tell the formats of profiles apart."""

from typing import Literal

from hotfold.calltree import layout, recording_layout
from hotfold.profile import perf_data, pre_aggregated, storage
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_start

ProfileKind = Literal["hotfold", "bundle", "perf", "pre-aggregated", "fdata"]
_START_BYTES = 4096


def kind_of(path: StrPath) -> ProfileKind:
    """`.fdata` has no mark of its own, so its reader gets whatever is none of the others."""
    start = read_start(path, _START_BYTES)
    magic = start[: len(storage.MAGIC)]
    if magic in (layout.MAGIC, recording_layout.MAGIC):
        raise HotfoldError(f"{path} holds call paths, and no counts of branches; add a profile from `hotfold record`.")
    if start.split()[:2] == [b"---", b"header:"]:
        raise HotfoldError(
            f"{path} is a YAML profile, which names blocks by BOLT's own numbers; use the .fdata or perf.data instead."
        )
    if storage.MAGIC.startswith(magic):
        return "hotfold"
    if pre_aggregated.START.match(start):
        return "pre-aggregated"
    return "bundle" if magic == storage.BUNDLE_MAGIC else "perf" if magic == perf_data.MAGIC else "fdata"
