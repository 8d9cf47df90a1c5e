"""Tell the formats of profiles apart."""

from typing import Literal

from hotfold.calltree import layout, recording_layout
from hotfold.profile import perf_data, storage
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_start


def kind_of(path: StrPath) -> Literal["hotfold", "perf", "fdata"]:
    """BOLT's format has no mark of its own, so its reader gets whatever is neither of the others."""
    start = read_start(path, len(storage.MAGIC))
    if start in (layout.MAGIC, recording_layout.MAGIC):
        raise HotfoldError(f"{path} holds call paths, and no counts of branches; add a profile from `hotfold record`.")
    return "hotfold" if storage.MAGIC.startswith(start) else "perf" if start == perf_data.MAGIC else "fdata"
