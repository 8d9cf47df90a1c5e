"""Running the IR that `triton_kernels.py` writes, against numpy."""

import lzma
import math
import re

import numpy as np
from gpu.launches import floats, from_bfloat, ints, softmax_of, to_bfloat
from numpy.testing import assert_allclose, assert_array_equal

from hotfold.gpu import CompileOptions, simulate_kernel


def unpack(packed, folder):
    path = folder / packed.stem
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    return path


def check_triton_ir(packed, folder):
    path = unpack(packed, folder)
    name, gpu, _ = path.stem.split("-")
    kernel, *variant = name.split("_")
    threads = 256 if gpu.startswith("gfx9") else 128
    shared_bytes = int(re.search(r"shared (\d+)$", path.read_text())[1])

    def run(programs, *arguments):
        sizes = [programs[0] * threads, programs[1]], [threads, 1]
        result = simulate_kernel(
            path, kernel, *sizes, arguments, shared_bytes=shared_bytes, options=CompileOptions(mcpu=gpu)
        )
        assert (result.waves, result.unfinished_work_items, result.notes) == (4 * math.prod(programs), 0, ()), (
            result.notes
        )
        assert not [each for each in result.branches if each.divergent_executions and not each.branch.may_diverge]
        return result.buffers

    _CHECKS[kernel](run, np.random.default_rng(0), *variant)


def _add(run, rng):
    x, y = rng.normal(size=(2, 2400)).astype("f4")
    assert_array_equal(run((3, 1), x, y, floats(2400), 2400)[2], x + y)


def _softmax(run, rng):
    x = rng.normal(size=(16, 784)).astype("f4") * 4
    assert_allclose(run((3, 1), 0 * x, x, *x.shape)[0], softmax_of(x), rtol=2e-5)


def _matmul(run, rng, element, tile):
    """Small whole numbers, whose products are exact in every type."""
    a, b = rng.integers(-9, 9, (80, 112)), rng.integers(-9, 9, (112, 48))
    narrow, wide = {"fp16": ("f2", "f4"), "fp64": ("f8", "f8"), "i8": ("i1", "i4")}.get(element, ("f4", "f4"))
    inputs = [to_bfloat(x) if element == "bf16" else x.astype(narrow) for x in (a, b)]
    programs = -(-80 // int(tile)), -(-48 // int(tile))
    assert_array_equal(run(programs, *inputs, np.zeros((80, 48), wide), 80, 48, 112)[2], a @ b)


def _statistics(run, rng):
    bits = to_bfloat(rng.normal(size=912))
    x = from_bfloat(bits).astype("f8")
    result = run((2, 1), bits, floats(912), floats(1), ints(32), 912)
    curves = np.sin(x) + np.log(1 + x * x) + 1 / (1 + np.exp(-x)) + np.vectorize(math.erf)(x) * 0.1
    scans = np.concatenate([np.cumsum(part) + part.argmax() for part in (x[:512], x[512:])])
    assert_allclose(result[1], scans + curves, atol=2e-4)
    assert_allclose(result[2], x.sum(), atol=1e-3)
    assert_array_equal(result[3], np.bincount((abs(x) * 4).astype(int), minlength=32))


_CHECKS = {"add": _add, "softmax": _softmax, "matmul": _matmul, "statistics": _statistics}
