"""`--use`: turn a profile into what LLVM's optimizer reads, copying callees and splitting call sites where it pays.

Counts only steer choices, so a wrong one can cost speed but never correctness. A function whose shape has changed
gets none.
"""

from collections import Counter, defaultdict
from pathlib import PurePath

from hotfold.calltree.descriptions import Description
from hotfold.calltree.totals import Contexts, Totals
from hotfold.llvm.contexts.flow import EXIT
from hotfold.llvm.contexts.guid import folder_of, guid_of, has_copies, symbol_of
from hotfold.llvm.contexts.plan import CountingPlan
from hotfold.llvm.contexts.prepare import is_coroutine, prepare
from hotfold.llvm.contexts.slots import Slots, assign_slots
from hotfold.llvm.contexts.summary import Summary, has_summary
from hotfold.llvm.contexts.versions import Profiled, Version, choose_versions, may_be_copied
from hotfold.llvm.ir.attributes import add_attribute, has_attribute
from hotfold.llvm.ir.capi import Block, Metadata, Value
from hotfold.llvm.ir.cloning import declare_copy, fill_copies, inlining_nothing_else
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.metadata import attach, node
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.pipeline import run_llvm_passes
from hotfold.llvm.ir.remarks import Remark, remark_at
from hotfold.llvm.ir.values import name_of
from hotfold.llvm.splitting.call_sites import Heat, split_call_sites

_PASS = "profile-use"
_LARGEST_WEIGHT = (1 << 32) - 1
_MOST_TARGETS = 3  # LLVM promotes no more at one call.
_INDIRECT_CALL_TARGETS = 0  # The kind of value profile.


def apply_profile(module: Module, contexts: Contexts, optimizes: bool) -> list[Remark]:
    if has_summary(module):
        return []
    functions = prepare(module)
    annotator = _Annotator(module, contexts)
    remarks = [remark for function in functions if (remark := annotator.match(function))]
    if functions and not remarks:
        message = "the profile knows no function of this file: it never ran, or the profile is another program's"
        remarks.append(Remark(_PASS, "Unprofiled", module.name, message))
    remarks += annotator.annotate()
    annotator.summary.attach_to(module)
    run_llvm_passes(module, "function(early-cse)")  # So that a test and an argument are one value. Keeps every block.
    remarks += split_call_sites(module, annotator.heat_of)
    if optimizes:  # Clang schedules this pass only for a profile of its own.
        run_llvm_passes(module, "pgo-icall-prom")
    return remarks


class _Annotator:
    def __init__(self, module: Module, contexts: Contexts) -> None:
        self._module, self._contexts = module, contexts
        self.summary = Summary(contexts.totals)
        self._by_symbol: dict[str, list[Totals]] = defaultdict(list)
        for total in contexts.totals:
            self._by_symbol[total.description.symbol].append(total)
        self._block_counts: dict[Block, int] = {}
        self._profiled: dict[int, Profiled] = {}
        self._slots: dict[CountingPlan, Slots] = {}
        self._redirected: dict[Value, Value] = {}  # For a call, the original callee.

    def heat_of(self, block: Block) -> Heat:
        if (count := self._block_counts.get(block)) is None:
            return Heat.ORDINARY
        if count >= self.summary.hot_from:
            return Heat.HOT
        return Heat.COLD if count <= self.summary.cold_up_to else Heat.ORDINARY

    def match(self, function: Value) -> Remark | None:
        if not (builds := self._builds_of(function)):
            return None
        plan = CountingPlan(self._module, function)
        total = next((each for each in builds if each.description.checksum == plan.checksum), None)
        if total is None:
            message = "changed since the profile was taken, so its counts are not used"
            return remark_at(_PASS, "Changed", function, function, message)
        self._profiled[total.description.id] = Profiled(plan, total, may_be_copied(self._module, plan, total))
        self._slots[plan] = assign_slots(plan)
        return remark_at(_PASS, "Matched", function, function, f"entered {total.entries} times")

    def annotate(self) -> list[Remark]:
        """A copy takes the body of its original while that has the copy's counts and callees."""
        module, remarks = self._module, []
        chosen = choose_versions(self._contexts, self._profiled, self.summary.all_counts).values()
        code = {original: original.function.plan.function for original, *_ in chosen}
        for original, *copies in chosen:
            for number, copy in enumerate(copies, 1):
                code[copy] = declare_copy(module, code[original], f"{name_of(code[original])}.context.{number}")
        with inlining_nothing_else([*module.definitions(), *(call for plan in self._slots for call in plan.calls)]):
            for number in range(1, max(map(len, chosen), default=0)):
                pairs = [(versions[number], versions[0]) for versions in chosen if number < len(versions)]
                for copy, original in pairs:
                    assert copy.caller
                    self._annotate_version(copy, code)
                    message = f"copied for {name_of(code[copy.caller])}, which gains {copy.gain} branches"
                    remarks.append(remark_at(_PASS, "Cloned", code[original], code[original], message))
                fill_copies(module, {code[copy]: code[original] for copy, original in pairs})
        for original, *_ in chosen:
            self._annotate_version(original, code)
        return remarks

    def _annotate_version(self, version: Version, code: dict[Version, Value]) -> None:
        plan, total, slots = version.function.plan, version.total, self._slots[version.function.plan]
        attach(self._module, code[version], "prof", self._node("function_entry_count", total.entries))
        if not is_coroutine(plan.function):
            self._weigh_branches(plan, total)
            self._mark_heat(code[version], plan, total.entries)
        self._attach_call_targets(plan, total)
        targets = {each.total.description.symbol: code[each] for each in version.callees.values()}
        for call in plan.calls if targets or self._redirected else ():
            if (callee := targets.get(slots.callees[slots.of_site[call]])) or call in self._redirected:
                usual = self._redirected.setdefault(call, llvm.GetCalledValue(call))
                llvm.SetOperand(call, llvm.GetNumOperands(call) - 1, callee or usual)

    def _builds_of(self, function: Value) -> list[Totals]:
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
        counts = plan.edge_counts(total.counters, total.entries)
        for source, (block, targets) in enumerate(zip(plan.graph.blocks, plan.graph.successors, strict=True)):
            cases = Counter(targets or [EXIT])
            self._block_counts[block] = sum(counts.get((source, target), 0) for target in cases)
            if len(targets) > 1:  # The cases of a switch that lead to one block share its count, rounded up.
                weights = [-(-counts.get((source, target), 0) // cases[target]) for target in targets]
                self._set_weights(llvm.GetBasicBlockTerminator(block), weights)
        for select, taken in zip(plan.selects, total.counters[len(plan.counted_edges) :], strict=True):
            runs = self._block_counts[llvm.GetInstructionParent(select)]
            self._set_weights(select, [taken, max(0, runs - taken)])

    def _set_weights(self, instruction: Value, counts: list[int]) -> None:
        if any(counts):
            scale = max(counts) // _LARGEST_WEIGHT + 1
            weights = [self._module.int32(count // scale) for count in counts]
            attach(self._module, instruction, "prof", node(self._module, "branch_weights", *weights))

    def _mark_heat(self, function: Value, plan: CountingPlan, entries: int) -> None:
        if any(has_attribute(function, name) for name in ("optnone", "hot")):
            return
        if entries >= self.summary.hot_from:
            add_attribute(function, "inlinehint")
        elif max(self._block_counts[block] for block in plan.graph.blocks) <= self.summary.cold_up_to:
            add_attribute(function, "cold")

    def _attach_call_targets(self, plan: CountingPlan, total: Totals) -> None:
        module = self._module
        for call, slot in self._slots[plan].of_site.items() if total.targets else ():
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
        is_defined_here = function and any(each.description == target for each in self._builds_of(function))
        return guid_of(self._module, function) if is_defined_here else target.guid
