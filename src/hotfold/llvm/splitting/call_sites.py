"""Call-site splitting: give each of the two edges into a block its own copy of a call, with sharper arguments.

    if (p == NULL || n == 0) f(p, n);      becomes      if (p == NULL) f(NULL, n); else if (n == 0) f(p, 0);

Safe because each path runs the same instructions in the same order, and an argument only changes to what a branch on
that path has proved. Declines, with a remark, a call that must not be copied or that has too much code above it.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from hotfold.llvm.ir.attributes import FUNCTION, attribute_number, call_has_attribute, has_attribute
from hotfold.llvm.ir.capi import Block, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode, TypeKind
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.remarks import Remark, remark_at
from hotfold.llvm.ir.values import (
    blocks,
    call_arguments,
    direct_callee,
    first_non_phi,
    instructions,
    is_exception_pad,
    name_of,
    predecessors,
    users,
)
from hotfold.llvm.splitting.cost import CostModel
from hotfold.llvm.splitting.rewrite import split_call
from hotfold.llvm.splitting.triggers import BranchFacts, Fact, is_phi_of_constants, useful_facts

_PASS = "callsite-splitting"
_THRESHOLD = 5  # LLVM's: the code above the call must cost less.
_HOT_THRESHOLD = 20  # For a hot call that gains a constant: about what the inliner spends on a small callee.
_MAX_EDGES_EXPLAINED = 4  # A call in a wider join gets no remark.
_WRITES_MEMORY = 0xAAAAAAAA  # The "modifies" bit of each location in a `memory` attribute.


class Heat(Enum):
    COLD = auto()
    ORDINARY = auto()
    HOT = auto()


@dataclass(frozen=True, slots=True)
class _Site:
    """A call with an argument that is better known on some incoming edge."""

    call: Value
    join: Block
    sources: list[Block]
    facts: list[list[Fact]]  # By source.
    has_phi_of_constants: bool

    @property
    def gains_constant(self) -> bool:
        return self.has_phi_of_constants or any(fact.gives_constant for edge in self.facts for fact in edge)


class _Obstacle(NamedTuple):
    remark: str
    reason: str


def split_call_sites(module: Module, heat_of: Callable[[Block], Heat] = lambda _: Heat.ORDINARY) -> list[Remark]:
    """`heat_of` tells, from a profile, how often a block of the unsplit module ran."""
    costs = CostModel(module)
    remarks = []
    definitions = module.definitions()
    candidates = _calls_in_joins(definitions)
    for function in definitions:
        if not (calls_by_join := candidates.get(function)):
            continue
        branch_facts = BranchFacts(function)
        for join in [block for block in blocks(function) if block in calls_by_join]:
            calls = calls_by_join[join]
            for call in calls if len(calls) == 1 else [each for each in instructions(join) if each in calls]:
                if site := _find_site(call, join, branch_facts):
                    remarks.append(_try_site(module, site, heat_of(join), costs, branch_facts))
    return remarks


def _calls_in_joins(definitions: list[Value]) -> dict[Value, dict[Block, set[Value]]]:
    """Direct calls of defined functions, by caller and block. Following uses skips most of the module."""
    calls: dict[Block, set[Value]] = defaultdict(set)
    for callee in definitions:
        signature = llvm.GlobalGetValueType(callee)
        for user in users(callee):
            is_call = llvm.IsACallInst(user) or llvm.IsAInvokeInst(user)
            if is_call and llvm.GetCalledValue(user) == callee and llvm.GetCalledFunctionType(user) == signature:
                calls[llvm.GetInstructionParent(user)].add(user)
    found: dict[Value, dict[Block, set[Value]]] = defaultdict(dict)
    for block, in_block in calls.items():
        if 2 <= len(predecessors(block)) <= _MAX_EDGES_EXPLAINED:
            found[llvm.GetBasicBlockParent(block)][block] = in_block
    return found


def _find_site(call: Value, join: Block, branch_facts: BranchFacts) -> _Site | None:
    arguments = call_arguments(call)
    variables = {argument for argument in arguments if not llvm.IsConstant(argument)}
    sources = predecessors(join)[::-1]
    if not variables or len(set(sources)) != len(sources):
        return None
    facts = [useful_facts(call, arguments, edge) for edge in branch_facts.on_edges(join, sources, variables)]
    has_phi = any(is_phi_of_constants(variable, join) for variable in variables)
    return _Site(call, join, sources, facts, has_phi) if (has_phi or any(facts)) and not _is_dead(call) else None


def _is_dead(call: Value) -> bool:
    if llvm.GetFirstUse(call) or not all(call_has_attribute(call, name) for name in ("nounwind", "willreturn")):
        return False
    writes = _WRITES_MEMORY
    for owner in (call, direct_callee(call)):
        if (effects := attribute_number(owner, "memory", FUNCTION)) is not None:
            writes &= effects
    return not writes


def _try_site(module: Module, site: _Site, heat: Heat, costs: CostModel, branch_facts: BranchFacts) -> Remark:
    function = llvm.GetBasicBlockParent(site.join)
    subject = f"the call of {name_of(direct_callee(site.call))}"
    if obstacle := _structural_obstacle(site, function) or _cost_obstacle(site, heat, costs):
        return remark_at(_PASS, obstacle.remark, function, site.call, f"did not split {subject}: {obstacle.reason}")
    remark = remark_at(_PASS, "Split", function, site.call, f"split {subject}: {_describe_gain(site)}")
    split_call(module, site.call, site.sources, site.facts, branch_facts)
    return remark


def _structural_obstacle(site: _Site, function: Value) -> _Obstacle | None:
    if has_attribute(function, "optnone"):
        return _Obstacle("OptNone", "its function is marked optnone")
    if not llvm.IsACallInst(site.call):
        return _Obstacle("Invoke", "it has an exception handler")
    if _must_stay_single(site.call):
        return _Obstacle("NotDuplicable", "it is convergent or noduplicate")
    if is_exception_pad(site.join):
        return _Obstacle("ExceptionPad", "its block is an exception pad")
    if len(site.sources) != 2:
        return _Obstacle("TooManyEdges", f"its block has {len(site.sources)} incoming edges, not 2")
    if any(llvm.GetInstructionOpcode(llvm.GetBasicBlockTerminator(s)) == Opcode.INDIRECTBR for s in site.sources):
        return _Obstacle("IndirectBranch", "its block is the target of a computed goto")
    return None


def _cost_obstacle(site: _Site, heat: Heat, costs: CostModel) -> _Obstacle | None:
    if heat is Heat.COLD:
        return _Obstacle("Cold", "the profile shows that it is cold")
    is_worth_more = heat is Heat.HOT and site.gains_constant
    threshold = _HOT_THRESHOLD if is_worth_more else _THRESHOLD
    total = 0
    above = first_non_phi(site.join)
    if above != site.call and not any(site.facts) and not is_worth_more:
        return _Obstacle("NotFirst", "an argument is a phi of constants, but other code precedes the call")
    while above != site.call:
        if _must_stay_single(above):
            return _Obstacle("NotDuplicable", "an instruction above it is convergent or noduplicate, or yields a token")
        total += costs.cost(above)
        if total >= threshold:
            return _Obstacle(
                "TooCostly", f"the code above it costs at least {total}, and must cost less than {threshold}"
            )
        above = llvm.GetNextInstruction(above)
    return None


def _must_stay_single(instruction: Value) -> bool:
    if llvm.GetTypeKind(llvm.TypeOf(instruction)) == TypeKind.TOKEN:
        return True
    return bool(llvm.IsACallInst(instruction)) and any(
        call_has_attribute(instruction, name) for name in ("convergent", "noduplicate")
    )


def _describe_gain(site: _Site) -> str:
    gains = []
    for number, argument in enumerate(call_arguments(site.call), 1):
        facts = [fact for edge in site.facts for fact in edge if fact.value == argument]
        if is_phi_of_constants(argument, site.join):
            gains.append(f"argument {number} is a different constant on each edge")
        elif any(fact.gives_constant for fact in facts):
            gains.append(f"a branch makes argument {number} constant")
        elif any(fact.gives_nonnull for fact in facts):
            gains.append(f"a branch shows that argument {number} is not null")
    return "; ".join(gains) or "a branch tests an argument, though no argument becomes sharper"
