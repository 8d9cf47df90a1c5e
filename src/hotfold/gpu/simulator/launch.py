"""One launch of a kernel: prepare its IR, bind its arguments, run it and gather the counts."""

import math
from collections import Counter
from collections.abc import Sequence

from hotfold.gpu import frontend
from hotfold.gpu.debuginfo import Position, SourceMap, decode_source
from hotfold.gpu.explain import find_sites
from hotfold.gpu.frontend import CompileOptions
from hotfold.gpu.results import BranchActivity, LineActivity, Simulation
from hotfold.gpu.simulator.arguments import Argument, Binding, Parameter, read_parameters
from hotfold.gpu.simulator.datatypes import UnsupportedError
from hotfold.gpu.simulator.machine import KernelError, Machine
from hotfold.gpu.simulator.memory import Memory
from hotfold.gpu.simulator.preparation import annotated_copy, isolate_kernel
from hotfold.gpu.simulator.probes import Probe, insert_probes
from hotfold.gpu.simulator.program import BranchCounter
from hotfold.gpu.simulator.translate import Translator, UntranslatableError
from hotfold.gpu.simulator.waves import Grid
from hotfold.gpu.target import WaveShape, is_kernel, wave_shape
from hotfold.llvm.ir import values
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.metadata import attached_items
from hotfold.llvm.ir.module import Module
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath
from hotfold.support.progress import Progress, silent

DEFAULT_BUDGET = 1_000_000
MAX_WORK_ITEMS = 1 << 30
MAX_GROUP_ITEMS = 1024


def simulate_kernel(
    path: StrPath,
    kernel: str,
    global_size: Sequence[int],
    local_size: Sequence[int],
    arguments: Sequence[Argument] = (),
    *,
    options: CompileOptions | None = None,
    budget: int = DEFAULT_BUDGET,
    progress: Progress = silent,
) -> Simulation:
    """Run a kernel of a `.cl`, `.ll` or `.bc` file on simulated waves. IR that is annotated already runs as it is.

    An argument is a number, a sequence of numbers for a vector, an array for a buffer or a struct, or `LocalMemory`.
    Arrays are copied, never changed. A wave that runs more than `budget` instructions ends the launch with an error.
    """
    options = options or CompileOptions()
    subject = f"Kernel {kernel} in {path}"
    try:
        with frontend.load(path, options, debug_info=True) as module:
            function = _find_kernel(module, kernel)
            parameters = read_parameters(module, function)
            grid = _make_grid(global_size, local_size, wave_shape(module, function), subject)
            with isolate_kernel(module, function, options) as prepared:
                return _Launch(kernel, subject, parameters, grid).run(prepared, options, arguments, budget, progress)
    except UnsupportedError as error:
        raise HotfoldError(f"{subject} uses {error}, which the simulator cannot run.") from None
    except UntranslatableError as error:
        raise HotfoldError(
            f"{subject} uses {error.what}{_at(error.position)}; the simulator cannot run that."
        ) from None
    except KernelError as error:
        work_item = ", ".join(map(str, error.work_item))
        work_item = f"({work_item})" if len(error.work_item) > 1 else work_item
        raise HotfoldError(f"{subject}: work-item {work_item}{_at(error.position)} {error.action}.") from None


def _at(position: Position) -> str:
    return f" at line {position.line} ({position.file}:{position.line})" if position else ""


def _find_kernel(module: Module, name: str) -> Value:
    kernels = {values.name_of(function): function for function in module.definitions() if is_kernel(function)}
    if name not in kernels:
        choice = f"choose from {', '.join(kernels)}" if kernels else "it has none at all"
        raise HotfoldError(f"{module.name} has no kernel called {name}; {choice}.")
    return kernels[name]


def _make_grid(global_size: Sequence[int], local_size: Sequence[int], shape: WaveShape, subject: str) -> Grid:
    if not 1 <= len(global_size) <= 3 or len(local_size) != len(global_size) or min(*global_size, *local_size) < 1:
        raise HotfoldError(f"{subject} needs a global and a local size with the same 1 to 3 dimensions, all above 0.")
    if math.prod(global_size) > MAX_WORK_ITEMS or math.prod(local_size) > MAX_GROUP_ITEMS:
        raise HotfoldError(
            f"{subject} can run at most {MAX_WORK_ITEMS:,} work-items, {MAX_GROUP_ITEMS:,} to a group; ask for fewer."
        )
    for total, local in zip(global_size, local_size, strict=True):
        if total % local:
            raise HotfoldError(
                f"{subject}: the global size {total} is not a multiple of the local size {local}; "
                f"round it up to {total + -total % local}."
            )
    gx, gy, gz = map(int, [*global_size, 1, 1][:3])
    lx, ly, lz = map(int, [*local_size, 1, 1][:3])
    if shape.required_group and shape.required_group != (lx, ly, lz):
        raise HotfoldError(f"{subject} requires the local size {','.join(map(str, shape.required_group))}; give that.")
    # llc drops the barriers of a kernel whose groups fit one wave. It makes no such use of larger limits.
    if shape.largest_group and shape.largest_group <= shape.lanes and lx * ly * lz > shape.largest_group:
        raise HotfoldError(f"{subject} allows at most {shape.largest_group} work-items to a group; ask for fewer.")
    return Grid((gx, gy, gz), (lx, ly, lz), len(global_size), shape.lanes)


class _Launch:
    def __init__(self, kernel: str, subject: str, parameters: list[Parameter], grid: Grid) -> None:
        self.kernel = kernel
        self.subject = subject
        self.parameters = parameters
        self.grid = grid

    def run(
        self, module: Module, options: CompileOptions, arguments: Sequence[Argument], budget: int, progress: Progress
    ) -> Simulation:
        sites = find_sites(module, module.definitions())
        counters = [BranchCounter() for _ in sites]
        probes = insert_probes(module, sites, counters)
        with annotated_copy(module, options) as annotated:
            machine, binding = self.load(annotated, probes, arguments, budget)
        machine.run(progress)
        lines, instructions, utilisation = _line_activity(machine)
        source = SourceMap(module)
        work_items = math.prod(self.grid.global_size)
        return Simulation(
            kernel=self.kernel,
            work_items=work_items,
            wave_size=self.grid.wave_size,
            waves=math.prod(self.grid.groups) * self.grid.waves_per_group,
            wave_instructions=instructions,
            lane_utilisation=utilisation,
            unfinished_work_items=machine.unfinished_work_items,
            branches=tuple(
                BranchActivity(
                    branch=site.branch,
                    executions=counter.executions,
                    divergent_executions=counter.divergent_executions,
                )
                for site, counter in zip(sites, counters, strict=True)
            ),
            lines=lines,
            buffers=binding.buffers,
            sources={file: tuple(map(decode_source, source.lines(file))) for file in {line.file: 0 for line in lines}},
        )

    def load(
        self, module: Module, probes: list[Probe], arguments: Sequence[Argument], budget: int
    ) -> tuple[Machine, Binding]:
        function = module.function(self.kernel)
        memory = Memory()
        is_opencl = bool(attached_items(module, function, "kernel_arg_type"))
        binding = Binding(memory, self.parameters, self.grid, is_opencl=is_opencl)
        program = Translator(module, function, memory, binding.addresses, probes).translate()
        program.registers.update(zip(program.parameters, binding.bind(arguments, self.subject), strict=True))
        return Machine(program, memory, self.grid, budget), binding


def _line_activity(machine: Machine) -> tuple[tuple[LineActivity, ...], int, float]:
    """Per line; then the instructions and the utilisation overall."""
    waves: Counter[tuple[str, int]] = Counter()
    lanes: Counter[tuple[str, int]] = Counter()
    for segment, runs in machine.wave_runs.items():
        for position in segment.lines:
            waves[position.file, position.line] += runs
            lanes[position.file, position.line] += machine.lane_runs[segment]
    size = machine.grid.wave_size
    lines = tuple(
        LineActivity(file=file, line=line, wave_instructions=count, lane_utilisation=lanes[file, line] / (count * size))
        for (file, line), count in sorted(waves.items())
        if line
    )
    if not waves:  # An empty kernel leaves only unfilled lanes idle.
        return lines, 0, machine.grid.group_items / (machine.grid.waves_per_group * size)
    return lines, waves.total(), lanes.total() / (waves.total() * size)
