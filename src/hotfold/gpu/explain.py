"""Each branch at its source line: uniform, or why it may diverge.

The analysis runs before llc structurizes the function, while each branch is still one that the source has.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from hotfold.gpu import frontend, masks
from hotfold.gpu.causes import Narrator, branch_position
from hotfold.gpu.debuginfo import Position, SourceMap
from hotfold.gpu.dialects import Dialect, dialect_of
from hotfold.gpu.kernels import TEMPLATE_ADVICE, load_kernel
from hotfold.gpu.libraries import is_built_in
from hotfold.gpu.masks import MaskOp
from hotfold.gpu.names import function_name
from hotfold.gpu.options import CompileOptions, is_hip_or_cuda
from hotfold.gpu.results import Branch, BranchKind
from hotfold.gpu.target import is_kernel, wave_shape
from hotfold.gpu.uniformity import find_divergence
from hotfold.gpu.whole_atomics import keep_atomics_whole
from hotfold.llvm.ir import values
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.cfg import ControlFlowGraph
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode
from hotfold.llvm.ir.module import Module
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

# These add branches of their own to an atomic operation.
SOURCE_FLAGS = ("-amdgpu-atomic-optimizer-strategy=None",)
_KERNEL_BODY_PREFIX = "__clang_ocl_kern_imp_"
_CONSEQUENCES = {"loop": "lanes may leave the loop on different iterations; "}
_COPYING_LOOP = re.compile(r"dynamic-mem|static-mem|memmove_|loadstoreloop|loop-memcpy")  # llc names these blocks.
_KEYWORDS = ("if", "for", "while", "switch", "return")


@dataclass(slots=True)
class Site:
    """A source branch, and the instructions it became: unrolling and the like make several."""

    branch: Branch
    terminators: list[Value] = field(default_factory=list)


def explain_branches(
    path: StrPath, options: CompileOptions | None = None, *, kernel: str | None = None
) -> list[Branch]:
    """The branches of a file, or of one kernel, that survive optimization, by function and then by line."""
    options = options or CompileOptions()
    loaded = load_kernel(path, kernel, options)[0] if kernel else frontend.load(path, options, debug_info=True)
    with to_source_branches(loaded, options) as module:
        if is_hip_or_cuda(path) and not any(map(is_kernel, module.definitions())):
            raise HotfoldError(f"{path} has no kernel to explain; {TEMPLATE_ADVICE}.")
        return [site.branch for site in find_sites(module, _functions_in_use(module))]


def to_source_branches(module: Module, options: CompileOptions, flags: Sequence[str] = ()) -> Module:
    """Run llc up to structurizing, unless the module is annotated already. Takes ownership of it."""
    if masks.annotated_functions(module):
        return module
    with module:
        keep_atomics_whole(module)
        return frontend.run_llc(module, options, stop=frontend.SOURCE_BRANCHES, flags=[*SOURCE_FLAGS, *flags])


def _functions_in_use(module: Module) -> list[Value]:
    """Leave out a function whose every call was inlined: its branches are listed in its callers."""
    source = SourceMap(module)
    inlined = set()
    for function in module.definitions():
        for block in values.blocks(function):
            for position in set(map(source.position, values.instructions(block))):
                inlined.update(position.functions()[:-1])
    return [
        function
        for function in module.definitions()
        if is_kernel(function)
        or llvm.GetFirstUse(function)
        or not (values.name_of(function).startswith(_KERNEL_BODY_PREFIX) or source.source_name(function) in inlined)
    ]


def find_sites(module: Module, functions: Iterable[Value]) -> list[Site]:
    source, dialect = SourceMap(module), dialect_of(module)
    return [site for function in functions for site in _function_sites(module, source, dialect, function)]


def _function_sites(module: Module, source: SourceMap, dialect: Dialect, function: Value) -> list[Site]:
    cfg = ControlFlowGraph(function)
    causes = find_divergence(function, cfg, wave_shape(module, function), as_written=True)
    narrator = Narrator(source, dialect, function, causes)
    # The symbol also tells the namespace, but an OpenCL kernel's body has a symbol of clang's making.
    name = (dialect is not Dialect.HIP and source.source_name(function)) or function_name(function)
    is_library = source.is_library_function(function)
    sites: dict[object, Site] = {}
    for block, terminator in _choices(cfg):
        own = source.position(terminator)  # Not a position borrowed from a neighbour.
        position = replace(branch_position(source, terminator), library=own.library)
        called = own.library or _called_at(source, own)
        is_copy = dialect is not Dialect.OTHER and bool(_COPYING_LOOP.match(values.block_name(cfg.blocks[block])))
        kind = _kind(cfg, block, terminator, source.text_around(position)[1])
        may_diverge = terminator in causes
        key = (position, kind, may_diverge) if position else terminator
        if key not in sites:
            branch = Branch(
                function=name,
                file=position.file,
                line=position.line,
                column=position.column,
                kind=kind,
                may_diverge=may_diverge,
                because=_CONSEQUENCES.get(kind, "") + narrator.why(terminator) if may_diverge else "",
                context=_context(called, position) if position else _block_context(cfg, block),
                copies=0,
                in_library=is_library or is_copy or bool(own.library) or _is_built_in(source, dialect, own, called),
            )
            sites[key] = Site(branch)
        sites[key].terminators.append(terminator)
    for site in sites.values():
        site.branch = replace(site.branch, copies=len(site.terminators))
    return sorted(sites.values(), key=lambda site: (site.branch.file, site.branch.line, site.branch.column))


def _choices(cfg: ControlFlowGraph) -> Iterator[tuple[int, Value]]:
    for block, targets in enumerate(cfg.successors):
        if len(set(targets)) > 1 and cfg.dominators.is_reachable(block):
            terminator = llvm.GetBasicBlockTerminator(cfg.blocks[block])
            opcode = llvm.GetInstructionOpcode(terminator)
            # In annotated input, an `else` is the second half of an `if`.
            is_branch = (
                opcode == Opcode.BR and masks.operation_of(masks.controlling_call(terminator)) is not MaskOp.ELSE
            )
            if is_branch or opcode == Opcode.SWITCH:
                yield block, terminator


def _kind(cfg: ControlFlowGraph, block: int, terminator: Value, text: str) -> BranchKind:
    if llvm.GetInstructionOpcode(terminator) == Opcode.SWITCH:
        return "switch"
    loop = cfg.loops.innermost[block]
    if loop and not all(cfg.loops.contains(loop, target) for target in cfg.successors[block]):
        return "loop"
    return "loop entry" if re.match(r"(for|while)\b", text) else "if"


def _called_at(source: SourceMap, position: Position) -> str:
    """Built-in functions and macros have no lines of their own, so their branches lie at the call."""
    before, after = source.text_around(position)
    call = re.match(r"(\w+)\s*\(", after)
    if call and call[1] not in _KEYWORDS and not re.search(r"(\bif\s*\(|&&|\|\|)[\s(!]*$", before):
        return f"{call[1]}()"
    return ""


def _is_built_in(source: SourceMap, dialect: Dialect, position: Position, called: str) -> bool:
    name = called.removesuffix("()")
    if not (is_built_in(name) if dialect is Dialect.OPENCL else name == "printf"):
        return False
    return not any(re.match(rb"\s*#\s*define\s+%b\b" % name.encode(), line) for line in source.lines(position.file))


def _context(called: str, position: Position) -> str:
    parts = [f"inside {called}"] if called else []
    while position.caller is not None:
        parts.append(f"in {position.function}(), called on line {position.caller.line}")
        position = position.caller
    return ", ".join(parts)


def _block_context(cfg: ControlFlowGraph, block: int) -> str:
    name = values.block_name(cfg.blocks[block])
    return f"in block %{name}" if name else ""
