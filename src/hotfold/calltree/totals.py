"""A profile's counts for a function, summed over some or all of its contexts: what the optimizer can use."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from hotfold.calltree.descriptions import INDIRECT, Description
from hotfold.calltree.store import Store, is_store, map_file, read_store, runs
from hotfold.calltree.tree import NO_PARENT, Indices
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath


@dataclass
class Totals:
    description: Description
    rows: Indices  # The contexts, as rows of the store.
    entries: int
    counters: list[int]
    targets: dict[int, Counter[Description]] = field(default_factory=lambda: defaultdict(Counter))  # By indirect slot.


class Contexts:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._edges = np.argsort(store.edges.caller, kind="stable")
        self._first_edge = store.edges.caller[self._edges].searchsorted(np.arange(len(store.parent) + 1))
        rows = self.by_function(np.flatnonzero((store.parent != NO_PARENT) & ~store.imported))
        self.totals = [
            self.sum_of(description, rows.get(identity, np.zeros(0, np.int64)))
            for identity, description in store.descriptions.items()
            if description.checksum
        ]
        """One for every function of every module that ran."""

    def by_function(self, rows: Indices) -> dict[int, Indices]:
        rows = rows[np.argsort(self.store.function[rows], kind="stable")]
        identities, starts = np.unique(self.store.function[rows], return_index=True)
        return dict(zip(identities.tolist(), np.split(rows, starts[1:]), strict=False))

    def sum_of(self, description: Description, rows: Indices) -> Totals:
        store, width = self.store, description.counter_count
        if not len(rows):
            return Totals(description, rows, 0, [0] * width)
        counters = store.words[store.first_counter[rows, None] + np.arange(width)].sum(axis=0).tolist()
        total = Totals(description, rows, int(store.entries[rows].sum()), counters)
        if INDIRECT in description.slots:
            edges = self._edges_from(rows)
            columns = (store.edges.slot[edges], store.function[store.edges.callee[edges]], store.edges.count[edges])
            for slot, callee, count in zip(*(column.tolist() for column in columns), strict=True):
                if description.slots[slot : slot + 1] == (INDIRECT,) and callee in store.descriptions:
                    total.targets[slot][store.descriptions[callee]] += count
        return total

    def children(self, rows: Indices) -> Indices:
        store, edges = self.store, self._edges_from(rows)
        callees = store.edges.callee[edges]
        return np.unique(callees[store.parent[callees] == store.edges.caller[edges]])

    def _edges_from(self, rows: Indices) -> Indices:
        return self._edges[runs(self._first_edge[rows], self._first_edge[rows + 1] - self._first_edge[rows])]


def read_contexts(path: StrPath) -> Contexts:
    if not is_store(map_file(path)):
        raise HotfoldError(
            f"{path} is not a context profile; run a program built by `hotfold cc --contexts` to get one."
        )
    contexts = Contexts(read_store(path, lambda: map_file(path)))
    if not any(total.entries for total in contexts.totals):
        raise HotfoldError(f"{path} holds no counts from a program built by `hotfold cc --contexts`; run one first.")
    return contexts
