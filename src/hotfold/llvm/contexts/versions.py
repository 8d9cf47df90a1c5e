"""Choosing the callers that get a callee of their own, because it behaves differently under them.

One function has one layout, and one guess for each indirect call. What a copy gains is the number of times that such a
choice, made by all of the function's counts, is wrong on the caller's paths while the best for those would be right.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from hotfold.calltree.descriptions import INDIRECT
from hotfold.calltree.totals import Contexts, Totals
from hotfold.calltree.tree import Indices
from hotfold.llvm.contexts.flow import Edge
from hotfold.llvm.contexts.guid import has_copies
from hotfold.llvm.contexts.plan import CountingPlan
from hotfold.llvm.contexts.summary import has_flag
from hotfold.llvm.ir.attributes import call_has_attribute, has_attribute
from hotfold.llvm.ir.cloning import can_be_called_for
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Linkage, Opcode
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.values import has_local_linkage, instructions, is_musttail

_NEVER_COPIED = ("noinline", "alwaysinline", "optsize", "presplitcoroutine", "returns_twice", "noduplicate")
_CALLS = (Opcode.CALL, Opcode.INVOKE, Opcode.CALLBR)
_LEAST_GAIN = 2e-3  # A share of all counts in the profile. At a tenth of this, Duktape lost 3 % on other work.
_LEAST_GAIN_PER_BLOCK_RUN = 0.02
_MOST_BLOCKS, _MOST_COPIES = 150, 8  # Of one function.
_MOST_GROWTH, _LEAST_ROOM_BLOCKS = 0.1, 1000  # Of a module.
_CALLEE_DEPTH = 3  # A wrapper is copied for the sake of what it calls.
_INDIRECT_CALL_BRANCHES = 4  # What a right guess is worth: the call becomes direct, and may be inlined.
_LEAST_GUESSED_SHARE = 0.3  # LLVM guesses no rarer target.


@dataclass(frozen=True)
class Profiled:
    plan: CountingPlan
    total: Totals
    may_be_copied: bool


@dataclass(eq=False)
class Version:
    """A function, for some of its contexts."""

    function: Profiled
    total: Totals
    caller: "Version | None" = None
    """None for the original. It keeps all the counts, since other work may take the copies' ways through it."""
    gain: int = 0
    callees: dict[int, "Version"] = field(default_factory=dict)
    """The copies that it calls, by the id of their function."""


def may_be_copied(module: Module, plan: CountingPlan, total: Totals) -> bool:
    """Only what the inliner might copy too. Inline assembly may define a symbol, which it can do only once."""
    function = plan.function
    is_final = llvm.GetLinkage(function) == Linkage.EXTERNAL and not has_flag(module, b"SemanticInterposition")
    if not (total.entries and (is_final or has_local_linkage(function) or has_copies(function))):
        return False
    if any(has_attribute(function, name) for name in _NEVER_COPIED) or not can_be_called_for(function):
        return False
    calls = [
        each for block in plan.graph.blocks for each in instructions(block) if llvm.GetInstructionOpcode(each) in _CALLS
    ]
    return not any(
        is_musttail(call) or llvm.IsAInlineAsm(llvm.GetCalledValue(call)) or call_has_attribute(call, "noduplicate")
        for call in calls
    )


def choose_versions(contexts: Contexts, functions: Mapping[int, Profiled], all_counts: int) -> dict[int, list[Version]]:
    """For each function's id, its original and then its copies."""
    return _Chooser(contexts, functions, _LEAST_GAIN * all_counts).choose()


class _Chooser:
    def __init__(self, contexts: Contexts, functions: Mapping[int, Profiled], least_gain: float) -> None:
        self._contexts, self._store, self._functions, self._least_gain = contexts, contexts.store, functions, least_gain
        self._versions = {identity: [Version(each, each.total)] for identity, each in functions.items()}
        self._copy_at: dict[int, Version] = {}  # By row.
        self._room = max(_MOST_GROWTH * sum(map(_blocks, functions.values())), _LEAST_ROOM_BLOCKS)
        self._usual_ways = cache(self._find_usual_ways)

    def choose(self) -> dict[int, list[Version]]:
        ran = {identity: each for identity, each in self._functions.items() if each.may_be_copied}
        for identity in sorted(ran, key=lambda identity: ran[identity].total.rows.min()):  # Mostly, callers first.
            self._copy_for_callers(identity)
        return self._versions

    def _copy_for_callers(self, identity: int) -> None:
        function, versions = self._functions[identity], self._versions[identity]
        by_caller: dict[Version, list[int]] = {}
        for row, parent in zip(
            function.total.rows.tolist(), self._store.parent[function.total.rows].tolist(), strict=True
        ):
            callers = self._versions.get(int(self._store.function[parent]))
            if callers and callers[0].total.description.slots[self._store.slot[row]] != INDIRECT:
                by_caller.setdefault(self._copy_at.get(parent, callers[0]), []).append(row)
        gains = {caller: self._gain(identity, np.array(rows), _CALLEE_DEPTH) for caller, rows in by_caller.items()}
        for caller in sorted(filter(gains.__getitem__, gains), key=lambda each: -gains[each])[:_MOST_COPIES]:
            if self._room < _blocks(function):
                break
            self._room -= _blocks(function)
            total = self._contexts.sum_of(function.total.description, np.array(by_caller[caller]))
            versions.append(copy := Version(function, total, caller, gains[caller], {**versions[0].callees}))
            caller.callees[identity] = copy
            self._copy_at |= dict.fromkeys(by_caller[caller], copy)

    def _find_usual_ways(self, identity: int) -> dict[int, Edge]:
        function = self._functions[identity]
        return _commonest_edges(function.plan.edge_counts(function.total.counters, function.total.entries))

    def _gain(self, identity: int, rows: Indices, depth: int) -> int:
        """0 unless it is worth a copy. The counts of a recursive call lie on a path that is not its caller's."""
        function, store = self._functions.get(identity), self._store
        if not function or not function.may_be_copied or _blocks(function) > _MOST_BLOCKS:
            return 0
        if len(rows) == len(function.total.rows) or store.recursive_entries[rows].any():
            return 0
        total = self._contexts.sum_of(function.total.description, rows)
        own, runs = 0, total.entries + sum(total.counters)
        if runs >= self._least_gain:
            counts, usual = function.plan.edge_counts(total.counters, total.entries), self._usual_ways(identity)
            own = sum(counts[edge] - counts[usual[block]] for block, edge in _commonest_edges(counts).items())
            own += _INDIRECT_CALL_BRANCHES * _calls_guessed_better(total, function.total)
            own = own if own >= max(self._least_gain, _LEAST_GAIN_PER_BLOCK_RUN * sum(counts.values())) else 0
        children = self._contexts.children(rows) if depth else rows[:0]
        is_direct = np.array([slot != INDIRECT for slot in total.description.slots], np.bool_)[store.slot[children]]
        callees = self._contexts.by_function(children[is_direct])
        return own + sum(self._gain(callee, its_rows, depth - 1) for callee, its_rows in callees.items())


def _blocks(function: Profiled) -> int:
    return len(function.plan.graph.blocks)


def _commonest_edges(counts: Mapping[Edge, int]) -> dict[int, Edge]:
    """Out of each block."""
    return {edge[0]: edge for edge in sorted(counts, key=counts.__getitem__)}


def _calls_guessed_better(part: Totals, whole: Totals) -> int:
    gain = 0
    for slot, targets in part.targets.items():
        ((_, count),), ((usual, usual_count),) = targets.most_common(1), whole.targets[slot].most_common(1)
        was_guessed = usual_count >= _LEAST_GUESSED_SHARE * whole.targets[slot].total()
        gain += (count >= _LEAST_GUESSED_SHARE * targets.total()) * max(count - was_guessed * targets[usual], 0)
    return gain
