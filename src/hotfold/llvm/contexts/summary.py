"""The profile summary: how large a count must be to be hot, or how small to be cold, in this program."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from hotfold.calltree.totals import Totals
from hotfold.llvm.ir.capi import CApi, Handle, Int, Metadata, Size, Text, Value
from hotfold.llvm.ir.metadata import nested, node
from hotfold.llvm.ir.module import Module

_FLAG = b"ProfileSummary"
_MUST_AGREE = 0  # LLVMModuleFlagBehaviorError
_MILLION = 1_000_000
# The counts that make up 99.9 % of all are hot, and those outside 99.9999 % are cold. LLVM stops at 99 %, but it
# inlines tiny functions before it counts; here their calls take much of that share.
HOT_CUTOFF, _COLD_CUTOFF = 999_000, 999_999
_CUTOFFS = (10_000, *range(100_000, _MILLION, 100_000), 950_000, 990_000, HOT_CUTOFF, 999_900, 999_990, _COLD_CUTOFF)


class _Flags(CApi):
    AddModuleFlag: Callable[[Handle, Int, Text, Size, Metadata], None]
    GetModuleFlag: Callable[[Handle, Text, Size], Metadata]


_api = _Flags()


def has_flag(module: Module, name: bytes) -> bool:
    return bool(_api.GetModuleFlag(module.handle, name, len(name)))


def has_summary(module: Module) -> bool:
    return has_flag(module, _FLAG)


class _Cutoff(NamedTuple):
    min_count: int
    how_many: int


class Summary:
    def __init__(self, totals: Sequence[Totals]) -> None:
        self._entries = [total.entries for total in totals]
        self._internal = [count for total in totals for count in total.counters]
        self._counts = sorted(self._entries + self._internal, reverse=True)
        self._sums = list(accumulate(self._counts))
        self.all_counts = self._sums[-1]
        self.hot_from = self._cut(HOT_CUTOFF).min_count
        self.cold_up_to = self._cut(_COLD_CUTOFF).min_count

    def _cut(self, millionths: int) -> _Cutoff:
        """Describes the largest counts that together make up that share of the sum."""
        last = bisect_left(self._sums, self._sums[-1] * millionths // _MILLION)
        return _Cutoff(self._counts[last], last + 1)

    def attach_to(self, module: Module) -> None:
        def row(cutoff: int) -> Value:
            least, how_many = self._cut(cutoff)
            return nested(module, module.int32(cutoff), module.int64(least), module.int32(how_many))

        figures = {
            "TotalCount": self._sums[-1],
            "MaxCount": self._counts[0],
            "MaxInternalCount": max(self._internal, default=0),
            "MaxFunctionCount": max(self._entries),
            "NumCounts": len(self._counts),
            "NumFunctions": len(self._entries),
        }
        summary = node(
            module,
            nested(module, "ProfileFormat", "InstrProf"),
            *(nested(module, name, module.int64(figure)) for name, figure in figures.items()),
            nested(module, "DetailedSummary", nested(module, *map(row, _CUTOFFS))),
        )
        _api.AddModuleFlag(module.handle, _MUST_AGREE, _FLAG, len(_FLAG), summary)
