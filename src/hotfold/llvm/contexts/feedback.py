"""`--use`: turn a profile into what LLVM's optimizer reads, then split call sites where the counts say it pays.

Counts only steer choices, so a wrong one can cost speed but never correctness. A function whose shape has changed
gets none.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from hotfold.calltree.descriptions import Description
from hotfold.calltree.totals import Totals
from hotfold.llvm.contexts.flow import EXIT, Edge, derive_counts
from hotfold.llvm.contexts.guid import folder_of, guid_of, has_copies, symbol_of
from hotfold.llvm.contexts.plan import CountingPlan
from hotfold.llvm.contexts.prepare import is_coroutine, prepare
from hotfold.llvm.contexts.slots import assign_slots
from hotfold.llvm.contexts.summary import Summary, has_summary
from hotfold.llvm.ir.attributes import add_attribute, has_attribute
from hotfold.llvm.ir.capi import Block, Metadata, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.metadata import attach, node
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.pipeline import run_llvm_passes
from hotfold.llvm.ir.remarks import Remark, remark_at
from hotfold.llvm.splitting.call_sites import Heat, split_call_sites

_PASS = "profile-use"
_LARGEST_WEIGHT = (1 << 32) - 1
_MOST_TARGETS = 3  # LLVM promotes no more at one call.
_INDIRECT_CALL_TARGETS = 0  # The kind of value profile.


def apply_profile(module: Module, totals: Sequence[Totals], promote_calls: bool) -> list[Remark]:
    if has_summary(module):
        return []
    functions = prepare(module)
    annotator = _Annotator(module, totals)
    remarks = [remark for function in functions if (remark := annotator.annotate(function))]
    if functions and not remarks:
        message = "the profile knows no function of this file: it never ran, or the profile is another program's"
        remarks.append(Remark(_PASS, "Unprofiled", module.name, message))
    annotator.summary.attach_to(module)
    run_llvm_passes(module, "function(early-cse)")  # So that a test and an argument are one value. Keeps every block.
    remarks += split_call_sites(module, annotator.heat_of)
    if promote_calls:  # Clang schedules this pass only for a profile of its own.
        run_llvm_passes(module, "pgo-icall-prom")
    return remarks


class _Annotator:
    def __init__(self, module: Module, totals: Sequence[Totals]) -> None:
        self._module = module
        self.summary = Summary(totals)
        self._by_symbol: dict[str, list[Totals]] = defaultdict(list)
        for total in totals:
            self._by_symbol[total.description.symbol].append(total)
        self._block_counts: dict[Block, int] = {}

    def heat_of(self, block: Block) -> Heat:
        if (count := self._block_counts.get(block)) is None:
            return Heat.ORDINARY
        if count >= self.summary.hot_from:
            return Heat.HOT
        return Heat.COLD if count <= self.summary.cold_up_to else Heat.ORDINARY

    def annotate(self, function: Value) -> Remark | None:
        if not (versions := self._versions_of(function)):
            return None
        plan = CountingPlan(self._module, function)
        total = next((each for each in versions if each.description.checksum == plan.checksum), None)
        if total is None:
            message = "changed since the profile was taken, so its counts are not used"
            return remark_at(_PASS, "Changed", function, function, message)
        attach(self._module, function, "prof", self._node("function_entry_count", total.entries))
        if not is_coroutine(function):
            self._weigh_branches(plan, total)
            self._mark_heat(plan, total.entries)
        self._attach_call_targets(plan, total)
        return remark_at(_PASS, "Matched", function, function, f"entered {total.entries} times")

    def _versions_of(self, function: Value) -> list[Totals]:
        """By GUID; of namesakes in several programs, those from the file that is most like this one.

        A static function's GUID holds its file's path, so in a moved build its name decides, as it does for `main`.
        """
        guid, unit, symbol = guid_of(self._module, function), self._module.source_filename, symbol_of(function)
        namesakes = self._by_symbol.get(symbol, [])
        exact = [each for each in namesakes if each.description.guid == guid]
        if has_copies(function):
            return exact
        here = [
            each for each in exact if (each.description.folder, each.description.unit) == (folder_of(function), unit)
        ]
        alike = [each for each in exact or namesakes if PurePath(each.description.unit).name == PurePath(unit).name]
        return here or alike or ([] if symbol == "main" else exact)

    def _node(self, kind: str, count: int) -> Metadata:
        return node(self._module, kind, self._module.int64(count))

    def _weigh_branches(self, plan: CountingPlan, total: Totals) -> None:
        counted: dict[Edge, int] = dict(zip(plan.counted_edges, total.counters, strict=False))
        counts = derive_counts(plan.edges, counted | dict.fromkeys(plan.uncountable_edges, 0), total.entries)
        for source, (block, targets) in enumerate(zip(plan.graph.blocks, plan.graph.successors, strict=True)):
            cases = Counter(targets or [EXIT])
            self._block_counts[block] = sum(counts.get((source, target), 0) for target in cases)
            if len(targets) > 1:  # The cases of a switch that lead to one block share its count, rounded up.
                weights = [-(-counts.get((source, target), 0) // cases[target]) for target in targets]
                self._set_weights(llvm.GetBasicBlockTerminator(block), weights)
        for select, taken in zip(plan.selects, total.counters[len(counted) :], strict=True):
            runs = self._block_counts[llvm.GetInstructionParent(select)]
            self._set_weights(select, [taken, max(0, runs - taken)])

    def _set_weights(self, instruction: Value, counts: list[int]) -> None:
        if any(counts):
            scale = max(counts) // _LARGEST_WEIGHT + 1
            weights = [self._module.int32(count // scale) for count in counts]
            attach(self._module, instruction, "prof", node(self._module, "branch_weights", *weights))

    def _mark_heat(self, plan: CountingPlan, entries: int) -> None:
        function = plan.function
        if any(has_attribute(function, name) for name in ("optnone", "hot")):
            return
        if entries >= self.summary.hot_from:
            add_attribute(function, "inlinehint")
        elif max(self._block_counts[block] for block in plan.graph.blocks) <= self.summary.cold_up_to:
            add_attribute(function, "cold")

    def _attach_call_targets(self, plan: CountingPlan, total: Totals) -> None:
        module = self._module
        for call, slot in assign_slots(plan).of_site.items() if total.targets else ():
            by_guid: Counter[int] = Counter()
            for target, count in total.targets.get(slot, {}).items():
                by_guid[self._current_guid(target)] += count
            if by_guid.total():
                # The block's count includes the calls that went to code that does not count.
                calls = max(by_guid.total(), self._block_counts.get(llvm.GetInstructionParent(call), 0))
                top = sorted((+by_guid).items(), key=lambda pair: (-pair[1], pair[0]))[:_MOST_TARGETS]
                numbers = map(module.int64, (calls, *(number for pair in top for number in pair)))
                attach(module, call, "prof", node(module, "VP", module.int32(_INDIRECT_CALL_TARGETS), *numbers))

    def _current_guid(self, target: Description) -> int:
        function = self._module.function(target.symbol)
        is_defined_here = function and any(each.description == target for each in self._versions_of(function))
        return guid_of(self._module, function) if is_defined_here else target.guid
