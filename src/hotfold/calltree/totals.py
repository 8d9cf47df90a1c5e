"""A profile's counts for each function, summed over its contexts: what the optimizer can use."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from hotfold.calltree.descriptions import INDIRECT, Description
from hotfold.calltree.store import Store, is_store, map_file, read_store, runs
from hotfold.calltree.tree import NO_PARENT
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath


@dataclass
class Totals:
    description: Description
    entries: int
    counters: list[int]
    targets: dict[int, Counter[Description]] = field(default_factory=lambda: defaultdict(Counter))  # By indirect slot.


def read_totals(path: StrPath) -> list[Totals]:
    """One for every function of every module that ran."""
    if not is_store(map_file(path)):
        raise HotfoldError(
            f"{path} is not a context profile; run a program built by `hotfold cc --contexts` to get one."
        )
    store = read_store(path, lambda: map_file(path))
    totals = {
        identity: Totals(description, 0, [0] * description.counter_count)
        for identity, description in store.descriptions.items()
    }
    rows = np.flatnonzero((store.parent != NO_PARENT) & ~store.imported)
    if not store.entries[rows].any():
        raise HotfoldError(f"{path} holds no counts from a program built by `hotfold cc --contexts`; run one first.")
    rows = rows[np.argsort(store.function[rows], kind="stable")]
    identities, starts = np.unique(store.function[rows], return_index=True)
    for identity, its_rows in zip(identities.tolist(), np.split(rows, starts[1:]), strict=True):
        total = totals[identity]
        width = total.description.counter_count
        places = runs(store.first_counter[its_rows], np.full(len(its_rows), width))
        total.entries = int(store.entries[its_rows].sum())
        total.counters = store.words[places].reshape(len(its_rows), width).sum(axis=0).tolist()
    _add_targets(store, totals)
    return [total for total in totals.values() if total.description.checksum]


def _add_targets(store: Store, totals: dict[int, Totals]) -> None:
    edges = store.edges
    has_indirect_calls = [identity for identity, total in totals.items() if INDIRECT in total.description.slots]
    wanted = np.isin(store.function[edges.caller], np.array(has_indirect_calls, np.uint64))
    columns = (store.function[edges.caller], edges.slot, store.function[edges.callee], edges.count)
    for caller, slot, callee, count in zip(*(column[wanted].tolist() for column in columns), strict=True):
        if totals[caller].description.slots[slot : slot + 1] == (INDIRECT,) and callee in totals:
            totals[caller].targets[slot][totals[callee].description] += count
