"""One launch of a kernel: prepare its IR, bind its arguments, run it and gather the counts."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hotfold.gpu import frontend
from hotfold.gpu.debuginfo import Position, SourceMap, decode_source
from hotfold.gpu.dialects import Dialect, dialect_of
from hotfold.gpu.explain import find_sites
from hotfold.gpu.kernels import load_kernel
from hotfold.gpu.options import CompileOptions
from hotfold.gpu.results import BranchActivity, LineActivity, Simulation
from hotfold.gpu.simulator.arguments import Argument, Binding
from hotfold.gpu.simulator.datatypes import UnsupportedError
from hotfold.gpu.simulator.dispatch import dispatch_packet, hidden_arguments
from hotfold.gpu.simulator.machine import KernelError, Machine
from hotfold.gpu.simulator.memory import Memory
from hotfold.gpu.simulator.parameters import Parameter, read_parameters
from hotfold.gpu.simulator.preparation import annotated_copy, prepare_kernel
from hotfold.gpu.simulator.printing import MAX_PRINTED, Printer
from hotfold.gpu.simulator.probes import Probe, insert_probes
from hotfold.gpu.simulator.program import BranchCounter
from hotfold.gpu.simulator.translate import Translator, UntranslatableError
from hotfold.gpu.simulator.variables import HostVariables, read_variables, size_shared_memory
from hotfold.gpu.simulator.waves import Grid
from hotfold.gpu.target import WaveShape, wave_shape
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.values import name_of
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
    shared_bytes: int | None = None,
    variables: Mapping[str, Argument] | None = None,
    options: CompileOptions | None = None,
    budget: int = DEFAULT_BUDGET,
    progress: Progress = silent,
) -> Simulation:
    """Run a kernel of a source or IR file on simulated waves. IR that is annotated already runs as it is.

    An argument is a number; an array for a buffer; a sequence of those for a vector or a struct; or `LocalMemory`.
    `variables` gives such values to `__constant__` and `__device__` variables. `shared_bytes` sizes `extern __shared__`
    memory. Arrays are copied, never changed. A wave that runs more than `budget` instructions ends the launch with an
    error.
    """
    options, variables = options or CompileOptions(), variables or {}
    subject = f"Kernel {kernel} in {path}"
    try:
        module, function = load_kernel(path, kernel, options)
        with module:
            grid = _make_grid(global_size, local_size, wave_shape(module, function), dialect_of(module), subject)
            launch = _Launch(
                kernel=kernel,
                symbol=name_of(function),
                subject=subject,
                grid=grid,
                hidden_arguments=hidden_arguments(module, grid),
                parameters=read_parameters(module, function),
                arguments=arguments,
                host_variables=read_variables(module, variables, subject),
                variables=variables,
                budget=budget,
            )
            size_shared_memory(module, shared_bytes, subject)
            with prepare_kernel(module, function, options) as prepared:
                return launch.run(prepared, options, progress)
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


def _make_grid(
    global_size: Sequence[int], local_size: Sequence[int], shape: WaveShape, dialect: Dialect, subject: str
) -> Grid:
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
    if dialect is Dialect.TRITON and shape.largest_group and (lx, ly, lz) != (shape.largest_group, 1, 1):
        raise HotfoldError(
            f"{subject} has {shape.largest_group} work-items to a program; give that as the local size in x and 1 in "
            "other dimensions, and that times the programs as the global size."
        )
    # A HIP launch beyond the bounds fails. OpenCL's default limit matters only where llc drops barriers for it.
    is_enforced = dialect is Dialect.HIP or (shape.largest_group or 0) <= shape.lanes
    if shape.largest_group and is_enforced and lx * ly * lz > shape.largest_group:
        raise HotfoldError(f"{subject} allows at most {shape.largest_group} work-items to a group; ask for fewer.")
    return Grid((gx, gy, gz), (lx, ly, lz), len(global_size), shape.lanes)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Launch:
    kernel: str
    symbol: str
    subject: str
    grid: Grid
    hidden_arguments: bytes
    parameters: list[Parameter]
    arguments: Sequence[Argument]
    host_variables: HostVariables
    variables: Mapping[str, Argument]
    budget: int

    def run(self, module: Module, options: CompileOptions, progress: Progress) -> Simulation:
        sites = find_sites(module, module.definitions())
        counters = [BranchCounter() for _ in sites]
        probes = insert_probes(module, sites, counters)
        with annotated_copy(module, options) as annotated:
            machine, binding, printer = self.load(annotated, probes)
        machine.run(progress)
        lines, instructions, utilisation = _line_activity(machine)
        notes = [*frontend.model_notes(module.name, options), *self.host_variables.notes]
        if dialect_of(module) is not Dialect.TRITON:  # Its own code fetches values that it then discards.
            notes += [f"A work-item{_at(position)} {action}." for action, position in machine.notes.items()]
        notes += [f"Output from printf after {MAX_PRINTED:,} characters was dropped."] * printer.is_cut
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
            printed=printer.text,
            notes=tuple(notes),
        )

    def load(self, module: Module, probes: list[Probe]) -> tuple[Machine, Binding, Printer]:
        memory = Memory()
        binding = Binding(memory, self.parameters, self.subject)
        addresses = {
            "amdgcn.kernarg.segment.ptr": binding.segment.address,
            "amdgcn.dispatch.ptr": memory.add_partial("the dispatch packet", dispatch_packet(self.grid)),
            "amdgcn.implicitarg.ptr": memory.add_partial("the hidden arguments", self.hidden_arguments),
        }
        translator = Translator(module, module.function(self.symbol), memory, addresses, probes)
        program = translator.translate()
        program.registers.update(zip(program.parameters, binding.bind(self.arguments), strict=True))
        for name, (symbol, field) in self.host_variables.given.items():
            data = translator.computations.variables.get(symbol, np.zeros(field.size_bytes, np.uint8))
            binding.set_variable(data, field, self.variables[name])
        return Machine(program, memory, self.grid, self.budget), binding, translator.printer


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
