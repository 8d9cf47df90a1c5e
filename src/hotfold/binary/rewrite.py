"""From a program and its profile to the optimized file: compile each function that ran, order them, link and verify."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

from hotfold.binary.compiling import Compiled, Compiler
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.split_debug import split_debug
from hotfold.binary.link.debug import add_debug_data
from hotfold.binary.link.linker import Linker, link
from hotfold.binary.other_code import other_code_with_callees
from hotfold.binary.passes.callees import Callees
from hotfold.binary.program import Program
from hotfold.binary.program.redirectable import redirectable
from hotfold.binary.program.selection import Selection
from hotfold.binary.settings import Settings
from hotfold.binary.tracers import as_traced, slowed_by_jump, torn_instructions
from hotfold.binary.verify import Verifier
from hotfold.binary.waves import Compilation
from hotfold.binary.weights.attached import Weights
from hotfold.binary.weights.candidates import barely_ran, worth_a_look
from hotfold.layout.chains import Edge
from hotfold.layout.functions import order_functions
from hotfold.layout.splits import Surroundings, call_gain_per_byte
from hotfold.profile.counts import Profile
from hotfold.support.errors import HotfoldError
from hotfold.support.parallel import collector_paused
from hotfold.support.progress import Progress

_MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class Rewritten:
    data: bytes
    functions: list[Compiled]
    """All that were looked at. Those that moved come first, in their new order."""
    compiler: Compiler
    linker: Linker
    stats: Counter[str]
    notes: list[str]
    debug_file: bytes = b""
    """The one that `data` links to, if any."""


def compiler_for(program: Program, profile: Profile, settings: Settings, selection: Selection) -> Compiler:
    program.prepare_for_workers()
    program = as_traced(program) if settings.traceable else program
    weights = Weights(profile)
    pointers = redirectable(program, weights.entries) if settings.redirect_pointers else frozenset()
    callees = Callees(program, weights, selection, pointers, settings.promote_exports)
    is_skylake = settings.tune == "skylake" or (settings.tune == "auto" and profile.has_jump_erratum)
    return Compiler(settings, callees, other_code_with_callees(program), is_skylake)


@collector_paused()
def rewrite(
    program: Program,
    profile: Profile,
    settings: Settings,
    selection: Selection,
    progress: Progress,
    with_debug_data: bool = True,
    debug_link: str | None = None,
    folder: Path | None = None,
) -> Rewritten:
    """A function whose copy does not pass the verifier is declined, and the rest are linked again without it.

    With `debug_link`, what comes from a separate debug file goes to one of that name, and not into the output.
    `folder` is the output's, unless that will take its original's place.
    """
    compiler = compiler_for(program, profile, settings, selection)
    parts = worth_a_look(program, profile, selection)
    rare = barely_ran(program, profile) if settings.split in ("none", "cold", "warm") and not selection.only else {}
    parts = [part for part in parts if part.start not in rare]
    compilation = Compilation(parts, compiler, progress)
    if settings.split == "warm":
        compiler = replace(compiler, surroundings=_surroundings(_in_order(compilation)))
        compilation = Compilation(parts, compiler, progress)
    if settings.traceable:
        units = [result.unit for result in compilation.results.values() if result.unit]
        compilation.decline(slowed_by_jump(units, compiler.callees.weights))
    left = [Compiled(start, None, "it ran too little to be worth its size", count) for start, count in rare.items()]
    for _ in range(_MAX_ATTEMPTS):
        rewritten = _link(_in_order(compilation) + left, compilation.compiler, with_debug_data, folder, progress)
        if debug_link and program.debug_file is not program.file:
            data, debug_file = split_debug(ElfFile("The output", rewritten.data), debug_link, program.file)
            rewritten = replace(rewritten, data=data, debug_file=debug_file)
        failures = Verifier(program.file, ElfFile("The output", rewritten.data)).failures(progress)
        if not failures:
            return rewritten
        if not all(failure.function for failure in failures):
            break
        compilation.decline({each.function: f"its copy failed the check: {each.cause}" for each in failures})
        if not any(result.unit for result in compilation.results.values()):
            break
    raise HotfoldError(
        f"The rewrite of {program.file.path} failed its own check, so nothing was written: {failures[0]}."
    )


def _in_order(compilation: Compilation) -> list[Compiled]:
    results, compiler = list(compilation.results.values()), compilation.compiler
    moved = [result for result in results if result.unit]
    if not moved:
        cause = next((result.reason for result in results if result.reason), "the profile has no counts for them")
        raise HotfoldError(f"No function of {compiler.callees.program.file.path} that ran can be moved ({cause}).")
    if compiler.settings.reorder_functions:
        order = order_functions(_hot_sizes(moved), [result.heat for result in moved], _call_graph(moved))
        moved = [moved[position] for position in order]
    return moved + [result for result in results if not result.unit]


def _hot_sizes(moved: list[Compiled]) -> list[int]:
    return [len(result.unit.chunks[0].data) for result in moved if result.unit]


def _call_graph(moved: list[Compiled]) -> list[Edge]:
    position = {address: index for index, result in enumerate(moved) if result.unit for address in result.unit.entries}
    return [
        Edge(index, position[callee], count, size // 2)
        for index, (result, size) in enumerate(zip(moved, _hot_sizes(moved), strict=True))
        for callee, count in result.calls.items()
        if callee in position
    ]


def _surroundings(functions: list[Compiled]) -> dict[int, Surroundings]:
    moved = [result for result in functions if result.unit]
    starts = list(accumulate(_hot_sizes(moved), initial=0))
    changes = [0.0] * (len(moved) + 1)
    for source, target, count, _ in _call_graph(moved):
        low, high = sorted((source, target))
        gain = call_gain_per_byte(count, starts[high] - starts[low]) if high > low + 1 else 0.0
        changes[low + 1] += gain
        changes[high] -= gain
    gains = accumulate(changes)
    return {
        result.address: Surroundings(start, starts[-1], gain)
        for result, start, gain in zip(moved, starts, gains, strict=False)
    }


def _link(
    functions: list[Compiled], compiler: Compiler, with_debug_data: bool, folder: Path | None, progress: Progress
) -> Rewritten:
    progress("Linking", 0, 1)
    units = [result.unit for result in functions if result.unit]
    redirected = compiler.callees.redirectable.intersection(unit.address for unit in units)
    linker = link(compiler.callees.program, units, redirected, huge_pages=compiler.settings.huge_pages)
    if compiler.settings.traceable:
        for address, traps in torn_instructions(compiler.callees.program, units):
            linker.writer.patch(address, traps)
    stats: Counter[str] = Counter(pointers_redirected=len(redirected))
    for unit in units:
        stats.update(unit.stats)
    notes = add_debug_data(compiler.callees.program, units, linker, progress, folder) if with_debug_data else []
    data = linker.finish()
    return Rewritten(data, functions, compiler, linker, stats, [*linker.notes, *notes])
