"""x86-64, as a `Target`."""

from hotfold.binary.arch.target import Target
from hotfold.binary.arch.x86 import (
    apx,
    attach,
    call_paths,
    data_flow,
    idioms,
    instructions,
    padding,
    proof_steps,
    runtime,
    semantics,
    snippets,
    table_jumps,
    traits,
)
from hotfold.binary.arch.x86.cross_references import CrossReferences
from hotfold.binary.arch.x86.huge_pages import advising_start
from hotfold.binary.arch.x86.paths import Paths
from hotfold.binary.arch.x86.replay import Replay
from hotfold.binary.arch.x86.scanner import Scanner
from hotfold.binary.arch.x86.value_flow import ValueFlow

X86_64 = Target(
    isa=instructions,
    cross_references=CrossReferences,
    scanner=lambda code: Scanner(code).scan,
    extension_of=apx.extension_of,
    value_flow=ValueFlow.through,
    tables=table_jumps,
    paths=Paths,
    traits=traits,
    idioms=idioms,
    replay=Replay,
    data_flow=data_flow,
    snippets=snippets,
    padding=padding,
    advising_start=advising_start,
    counters=runtime,
    start_up=attach,
    call_paths=call_paths,
    semantics=semantics,
    proof_steps=proof_steps,
)
