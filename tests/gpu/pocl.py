"""Running a kernel on PoCL, an independent OpenCL, and on the simulator, and comparing the buffers."""

import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pyopencl as cl
from gpu import generators

from hotfold.gpu import CompileOptions, LocalMemory, annotate_file, simulate_kernel

# libclc and PoCL each stay within OpenCL's few units in the last place, and fuse different multiplications.
TOLERANCE = 1e-4  # Relative, plus as much again absolute.


_CACHE_FOLDER = tempfile.TemporaryDirectory()


@cache
def _queue():
    os.environ["POCL_CACHE_DIR"] = _CACHE_FOLDER.name
    platforms = [each for each in cl.get_platforms() if each.name == "Portable Computing Language"]
    assert platforms, "install pocl-opencl-icd"
    return cl.CommandQueue(cl.Context(platforms[0].get_devices()))


@cache
def _program(text, folder):
    return cl.Program(_queue().context, text).build(["-w", "-I", folder], cache_dir=False)


def run_on_pocl(path, kernel, global_size, local_size, arguments):
    """Scalars are numpy scalars, and vectors are tuples of them. Returns the buffers by position."""
    queue = _queue()
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    arrays = {number: each.copy() for number, each in enumerate(arguments) if isinstance(each, np.ndarray)}
    buffers = {number: cl.Buffer(queue.context, flags, hostbuf=array) for number, array in arrays.items()}

    def convert(number, argument):
        if isinstance(argument, LocalMemory):
            return cl.LocalMemory(argument.size_bytes)
        return np.array(argument).tobytes() if isinstance(argument, tuple) else buffers.get(number, argument)

    function = cl.Kernel(_program(Path(path).read_text(), str(Path(path).parent)), kernel)
    function(queue, tuple(global_size), tuple(local_size), *(convert(*each) for each in enumerate(arguments)))
    for number, array in arrays.items():
        cl.enqueue_copy(queue, array, buffers[number])
    return arrays


def assert_same_as_pocl(path, kernel, global_size, local_size, arguments, mcpu="gfx900", tolerance=TOLERANCE):
    expected = run_on_pocl(path, kernel, global_size, local_size, arguments)
    assert any(array.tobytes() != arguments[number].tobytes() for number, array in expected.items()), "it did nothing"
    simulation = simulate_kernel(path, kernel, global_size, local_size, arguments, options=CompileOptions(mcpu=mcpu))
    for number, array in expected.items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(simulation.buffers[number], array, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(simulation.buffers[number], array)
    assert simulation.unfinished_work_items == 0
    for each in simulation.branches:
        assert each.branch.may_diverge or not each.divergent_executions, f"{each.branch} is not uniform after all"
    return simulation


def generated_launch(seed):
    """In turn: one, two and three dimensions, each with partly filled waves; and both wave sizes."""
    global_size, local_size = [((400,), (100,)), ((32, 12), (16, 6)), ((6, 10, 8), (3, 5, 4))][seed % 3]
    arguments = [
        np.zeros(np.prod(global_size) * generators.OUTPUTS_PER_ITEM, np.uint32),
        np.random.default_rng(seed).integers(0, 2**32, generators.INPUT_LENGTH, np.uint32),
        np.zeros(generators.TOTALS, np.uint32),
        np.uint32(seed),
    ]
    return ("k", global_size, local_size, arguments), ["gfx900", "gfx1030"][seed % 2]


def assert_generated_kernel_agrees(path, seed):
    launch, mcpu = generated_launch(seed)
    return assert_same_as_pocl(path, *launch, mcpu=mcpu)


def assert_annotated_kernel_agrees(path, seed):
    """What `annotate` writes, run as it is."""
    launch, mcpu = generated_launch(seed)
    annotate_file(path, path.with_suffix(".bc"), CompileOptions(mcpu=mcpu))
    simulation = simulate_kernel(path.with_suffix(".bc"), *launch)
    assert simulation.buffers[0].any() or simulation.buffers[2].any(), "it did nothing"
    np.testing.assert_equal(dict(simulation.buffers), run_on_pocl(path, *launch))
