"""Counting how often a wave splits at a source branch.

Structurizing moves, inverts and merges branches. So a call that takes the condition is put before each branch first;
it stays where the branch was, and is not counted as work.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hotfold.gpu import masks
from hotfold.gpu.explain import Site
from hotfold.gpu.simulator.datatypes import Array, DataType
from hotfold.gpu.simulator.program import BranchCounter, Choice
from hotfold.gpu.simulator.waves import Running
from hotfold.llvm.ir import edit, values
from hotfold.llvm.ir.attributes import add_attribute
from hotfold.llvm.ir.capi import CApi, Unsigned, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.toolchain import llvm_version

PREFIX = "hotfold.probe."


class _Switches(CApi):
    GetSwitchCaseValue: Callable[[Value, Unsigned], Value]


_api = _Switches()


@dataclass(frozen=True, slots=True)
class Probe:
    counter: BranchCounter
    choice: Choice | None

    def __call__(self, running: Running, tested: Array) -> None:
        self.counter.executions += int(np.count_nonzero(running.masks))
        if tested.shape[-1] == 1:
            return
        if self.choice:
            targets = self.choice.follow(tested)
            tested = targets == running.first_active(targets)
        taken = running.where(tested)
        self.counter.divergent_executions += int(np.count_nonzero((taken != 0) & (taken != running.masks)))


def insert_probes(module: Module, sites: Sequence[Site], counters: Sequence[BranchCounter]) -> list[Probe]:
    """The first argument of each call is an index into the result."""
    probes: list[Probe] = []
    for site, counter in zip(sites, counters, strict=True):
        for terminator in site.terminators:
            tested = masks.tested_value(terminator)
            type_ = llvm.TypeOf(tested)
            marker = module.declare(PREFIX + values.type_text(type_), module.void, [module.i32, type_])
            add_attribute(marker, "convergent")
            add_attribute(marker, "nounwind")
            add_attribute(marker, "memory")  # With the value 0, this is memory(none).
            edit.position_before(module, terminator, llvm.InstructionGetDebugLoc(terminator))
            edit.build_call(module, marker, [module.int32(len(probes)), tested])
            probes.append(Probe(counter, switch_choice(terminator)))
    return probes


def switch_choice(terminator: Value) -> Choice | None:
    """Cases that lead to one block share the index of its first edge."""
    if llvm.GetInstructionOpcode(terminator) != Opcode.SWITCH:
        return None
    first_edge: dict[int, int] = {}
    cases = []
    for index, block in enumerate(values.successors(llvm.GetInstructionParent(terminator))):
        edge = first_edge.setdefault(block, index)
        if index:
            is_operand = llvm_version() < 22
            case = llvm.GetOperand(terminator, 2 * index) if is_operand else _api.GetSwitchCaseValue(terminator, index)
            cases.append((llvm.ConstIntGetZExtValue(case), edge))
    cases.sort()
    kind = DataType(llvm.GetIntTypeWidth(llvm.TypeOf(llvm.GetOperand(terminator, 0))))
    return Choice(np.array([value for value, _ in cases], kind.dtype), np.array([edge for _, edge in cases]), 0)
