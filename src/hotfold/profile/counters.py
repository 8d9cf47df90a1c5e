"""What the counters of a counting copy mean, and the counts that follow from them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotfold.profile.counts import Edges, check_counts, edges_from
from hotfold.support import packing

SOURCE, TARGET, LEAVES, ENTERS = range(4)
"""The columns of a plan's rows: an edge's two addresses, and the numbers of the blocks that it leaves and enters."""
CALL_SITE = 0xFFFFFFFF
"""In the `TARGET` column: the counter's word counts no edge, and belongs to the runtime for an indirect call site."""
TARGET_ENTRY = np.dtype([("target", "<u4"), ("counter", "<u4"), ("count", "<i8")])


@dataclass(frozen=True)
class CounterPlan:
    """A slot holds one 8-byte word for each row of `counted`, and then a hash table of `TARGET_ENTRY`.

    What enters a block without calls also leaves it, so one of its edges needs no counter. Row `n - 1` of `derived`
    is that edge for the block numbered `n`, and enters only a block of a higher number. Other blocks are numbered 0.
    """

    counted: NDArray[np.uint32]
    derived: NDArray[np.uint32]
    target_entries: int
    has_jump_erratum: bool

    @property
    def counter_bytes(self) -> int:
        return 8 * len(self.counted)

    @property
    def slot_bytes(self) -> int:
        return self.counter_bytes + TARGET_ENTRY.itemsize * self.target_entries

    def edge_counters(self, payload: bytes) -> NDArray[np.int64]:
        """The counters in a slot or a baseline record, with zeros for call sites."""
        counters = np.where(self.counted[:, TARGET] == CALL_SITE, 0, np.frombuffer(payload, "<i8", len(self.counted)))
        check_counts(counters)
        return counters

    def edges(self, counters: NDArray[np.int64]) -> Edges:
        counters = np.maximum(counters, 0)
        balance = np.zeros(len(self.derived) + 1, np.int64)
        np.add.at(balance, self.counted[:, ENTERS], counters)
        np.subtract.at(balance, self.counted[:, LEAVES], counters)
        flow = balance.tolist()
        for block, entered in enumerate(self.derived[:, ENTERS].tolist(), 1):
            if flow[block] > 0 and entered:
                flow[entered] = min(flow[entered] + flow[block], 1 << 62)
        rows = np.concatenate([self.counted, self.derived])
        counts = np.concatenate([counters, np.maximum(np.array(flow[1:], np.int64), 0)])
        check_counts(counts)
        return edges_from(rows[:, SOURCE], rows[:, TARGET], counts)

    def targets(self, table: bytes) -> Edges:
        entries = np.frombuffer(table, TARGET_ENTRY)
        entries = entries[(entries["count"] != 0) & (entries["counter"] - np.uint32(1) < len(self.counted))]
        check_counts(entries["count"])
        return edges_from(self.counted[entries["counter"] - 1, SOURCE], entries["target"], entries["count"])

    def pack(self) -> bytes:
        numbers = np.array([self.target_entries, self.has_jump_erratum], "<u4").tobytes()
        return packing.pack([numbers, packing.pack_columns(self.counted), packing.pack_columns(self.derived)], level=1)

    @classmethod
    def unpack(cls, data: bytes) -> "CounterPlan":
        numbers, *tables = packing.unpack(data, 3)
        target_entries, has_jump_erratum = np.frombuffer(numbers, "<u4").tolist()
        counted, derived = (packing.unpack_columns(table, 4) for table in tables)
        if max(table[:, LEAVES:].max(initial=0) for table in (counted, derived)) > len(derived):
            raise ValueError("a counter belongs to no block")
        return cls(counted, derived, target_entries, bool(has_jump_erratum))
