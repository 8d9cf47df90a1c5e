"""Running hotfold's passes over a file of LLVM IR: the one table of passes, and its driver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

from hotfold.llvm.ir.isolation import isolated
from hotfold.llvm.ir.module import MAX_INPUT_BYTES, Module, wants_text
from hotfold.llvm.ir.remarks import Remark
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, check_output, read_input

__all__ = ["PASS_NAMES", "Remark", "run_ir_passes"]


@dataclass(frozen=True)
class _Pass:
    """A function that edits a `Module` and returns remarks. Named, not imported, so that a run loads only its own."""

    module: str
    function: str
    takes_roots: bool = False


_PASSES = {
    "callsite-splitting": _Pass("hotfold.llvm.splitting.call_sites", "split_call_sites"),
    "si-annotate-control-flow": _Pass("hotfold.gpu.annotate", "annotate_control_flow"),
    "assign-guid": _Pass("hotfold.llvm.contexts.guid", "assign_guids"),
    "ctx-instr-gen": _Pass("hotfold.llvm.contexts.generate", "generate_intrinsics"),
    "ctx-instr-lower": _Pass("hotfold.llvm.contexts.lower", "lower_intrinsics", takes_roots=True),
    "noinline-nonprevailing": _Pass("hotfold.llvm.contexts.nonprevailing", "forbid_inlining_nonprevailing"),
}

PASS_NAMES = tuple(_PASSES)
"""The names that `run_ir_passes` accepts. They are LLVM's."""


def run_ir_passes(
    source: StrPath, output: StrPath, passes: Sequence[str], *, context_roots: Sequence[str] = ()
) -> list[Remark]:
    """Read `source` (text or bitcode), run `passes` in order, and write `output` as its suffix, .ll or .bc, says.

    The module is verified before the first pass and after each. `context_roots` names the root functions for
    `ctx-instr-lower`. Returns what the passes did and nearly did; raises `HotfoldError`, writing nothing, on failure.
    """
    for position, name in enumerate(passes, 1):
        if name not in _PASSES:
            raise HotfoldError(f"Pass {position}, '{name}', is unknown; choose from {', '.join(PASS_NAMES)}.")
    wants_text(output)
    check_output(output, [source])
    data = read_input(source, MAX_INPUT_BYTES)

    def transform() -> list[Remark]:
        module = Module(data, str(source))  # Never closed: the process ends, which is quicker.
        remarks = [remark for name in passes for remark in _run_verified(name, module, context_roots)]
        module.write(output)
        return remarks

    return isolated(transform, str(source))


def _run_verified(name: str, module: Module, context_roots: Sequence[str]) -> list[Remark]:
    row = _PASSES[name]
    run: Callable[..., list[Remark]] = getattr(import_module(row.module), row.function)
    remarks = run(module, context_roots) if row.takes_roots else run(module)
    module.verify_after(name)
    return remarks
