"""A launch of each kernel in `kernels`, with a check of its result against numpy."""

import math
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from hotfold.gpu import CompileOptions, simulate_kernel

KERNELS = Path(__file__).parent / "kernels"
LAUNCHES = {}


def launch(file):
    def register(check):
        LAUNCHES[check.__name__] = file, check
        return check

    return register


def check_launch(name, mcpu=None, compile_first=lambda path: path):
    """No branch that is called uniform may split."""
    file, check = LAUNCHES[name]
    runs = []

    def run(global_size, local_size, *arguments, kernel=name, **more):
        path, options = compile_first(KERNELS / file), CompileOptions(mcpu=mcpu)
        runs.append(simulate_kernel(path, kernel, global_size, local_size, arguments, options=options, **more))
        return runs[-1].buffers

    check(run, np.random.default_rng(0), 32 if mcpu in ("gfx1030", "gfx1100", "gfx1200") else 64)
    (simulation,) = runs
    assert simulation.unfinished_work_items == 0
    assert [note for note in simulation.notes if "undefined" in note] == []
    assert any(each.executions for each in simulation.branches)
    assert [each for each in simulation.branches if each.divergent_executions and not each.branch.may_diverge] == []
    return simulation


def ints(*shape):
    return np.zeros(shape, np.int32)


def floats(*shape):
    return np.zeros(shape, np.float32)


def to_bfloat(array):
    """By truncation."""
    return (array.astype("f4").view("u4") >> 16).astype("u2")


def from_bfloat(bits):
    return (bits.astype("u4") << 16).view("f4")


def softmax_of(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


@launch("reductions.cu")
def sum_interleaved(run, rng, lanes):
    x = rng.integers(-99, 99, 500, "i4")
    assert_array_equal(run([512], [128], x, ints(4), 500, shared_bytes=512)[1], np.add.reduceat(x, range(0, 500, 128)))


@launch("reductions.cu")
def dot(run, rng, lanes):
    a, b = rng.normal(size=(2, 3000))
    assert_allclose(run([384], [128], a, b, np.zeros(1), 3000, kernel="dot<double, 128>")[2], a @ b, rtol=1e-12)


@launch("reductions.cu")
def largest(run, rng, lanes):
    x = rng.normal(size=800).astype("f4")
    assert run([256], [64], x, floats(1) - np.inf, 200)[1] == x.max()


@launch("reductions.cu")
def sum_in_one_pass(run, rng, lanes):
    x = rng.integers(-99, 99, 40 * 32, "i4")
    assert run([len(x)], [32], x, ints(40), ints(1))[2] == x.sum()


@launch("reductions.cu")
def count_positive(run, rng, lanes):
    x = rng.normal(size=300).astype("f4")
    assert_array_equal(run([384], [192], x, ints(2), 300)[1], [(x[:192] > 0).sum(), (x[192:] > 0).sum()])


@launch("scans.cu")
def scan_up_and_down(run, rng, lanes):
    x = rng.integers(0, 99, 256, "i4")
    assert_array_equal(run([128], [128], x, ints(256), 256, shared_bytes=1024)[1], np.cumsum(x) - x)


@launch("scans.cu")
def scan_chained(run, rng, lanes):
    x = rng.integers(0, 1 << 40, 5 * 128)
    assert_array_equal(run([len(x)], [128], x, 0 * x, np.full(5, -1))[1], np.cumsum(x))


@launch("scans.cu")
def keep_positive(run, rng, lanes):
    x = rng.integers(-99, 99, 300, "i4")
    result = run([384], [128], x, ints(300), ints(1), 300)
    assert sorted(result[1][: result[2][0]]) == sorted(x[x > 0])


@launch("scans.cu")
def sums_of_eight(run, rng, lanes):
    x = rng.integers(-99, 99, (32, 8), "i4")
    assert_array_equal(run([256], [128], x, ints(32))[1], x.sum(axis=1))


@launch("scans.cu")
def bitonic_sort(run, rng, lanes):
    x = rng.integers(-99, 99, 128, "i4")
    assert_array_equal(run([128], [128], x)[0], np.sort(x))


@launch("scans.cu")
def histogram_by_peers(run, rng, lanes):
    x = rng.integers(0, 9, 256, "i4")
    assert_array_equal(run([256], [128], x, ints(9))[1], np.bincount(x))


@launch("grids.hip")
def histogram(run, rng, lanes):
    x = rng.binomial(255, 0.5, 3000).astype("u1")
    assert_array_equal(run([384], [128], x, ints(256), 3000)[1], np.bincount(x, minlength=256))


@launch("grids.hip")
def transpose(run, rng, lanes):
    x = rng.normal(size=(21, 40)).astype("f4")
    assert_array_equal(run([48, 32], [16, 16], floats(40, 21), x, 21, 40)[0], x.T)


@launch("grids.hip")
def filter(run, rng, lanes):
    x, taps = rng.normal(size=256).astype("f4"), rng.normal(size=7).astype("f4")
    result = run([256], [64], x, floats(256), 256, shared_bytes=70 * 4, variables={"weights": taps, "radius": 3})
    assert_allclose(result[1], np.correlate(x, taps, "same"), atol=1e-5)


@launch("grids.hip")
def diffuse(run, rng, lanes):
    x = rng.normal(size=(7, 6, 13))
    expected = np.pad(sum(np.roll(x, by, axis) for by in (-1, 1) for axis in range(3))[1:-1, 1:-1, 1:-1], 1)
    assert_allclose(run([16, 8, 8], [8, 4, 4], x, 0 * x, (13, 6, 7))[1], expected, atol=1e-12)


@launch("grids.hip")
def tiled_product(run, rng, lanes):
    a, b = rng.normal(size=(20, 37)).astype("f4"), rng.normal(size=(37, 30)).astype("f4")
    assert_allclose(run([32, 32], [16, 16], a, b, floats(20, 30), 20, 30, 37)[2], a @ b, atol=1e-5)


@launch("grids.hip")
def pull(run, rng, lanes):
    bodies = rng.uniform(size=(50, 4)).astype("f4")
    d = bodies[None, :, :3] - bodies[:, None, :3]
    expected = (d * (bodies[:, 3] * ((d * d).sum(axis=2) + 0.1) ** -1.5)[..., None]).sum(axis=1)
    assert_allclose(run([64], [64], bodies, floats(50, 3), 50)[1], expected, atol=1e-4)


def sparse(rng, size, density):
    """A dense matrix, and its rows, starts, columns and values."""
    dense = (rng.normal(size=(size, size)) * (rng.random((size, size)) < density * rng.random((size, 1)))).astype("f4")
    rows, columns = np.nonzero(dense)
    return dense, [
        size,
        np.searchsorted(rows, range(size + 1)).astype("i4"),
        columns.astype("i4"),
        dense[rows, columns],
    ]


@launch("graphs.hip")
def row_per_thread(run, rng, lanes):
    (dense, csr), x = sparse(rng, 100, 0.3), rng.normal(size=100).astype("f4")
    assert_allclose(run([128], [64], csr, x, floats(100))[2], dense @ x, atol=1e-5)


@launch("graphs.hip")
def row_per_wave(run, rng, lanes):
    (dense, csr), x = sparse(rng, 99, 1), rng.normal(size=99).astype("f4")
    assert_allclose(
        run([100 * lanes], [128], csr, x, floats(99), kernel="sparse::row_per_wave")[2], dense @ x, atol=1e-5
    )


@launch("graphs.hip")
def entry_per_thread(run, rng, lanes):
    (dense, csr), x = sparse(rng, 40, 0.5), rng.normal(size=40).astype("f4")
    places = np.argwhere(dense).astype("i4")
    assert_allclose(run([1024], [256], places, csr[3], x, floats(40), len(places))[3], dense @ x, atol=1e-5)


@launch("graphs.hip")
def breadth_first(run, rng, lanes):
    dense, csr = sparse(rng, 200, 0.03)
    start = np.where(np.arange(200) == np.diff(csr[1]).argmax(), 0, -1).astype("i4")
    expected = start.copy()
    for level in range(200):
        expected[dense[expected == level].any(axis=0) & (expected < 0)] = level + 1
    assert expected.max() > 3
    assert_array_equal(run([128], [128], csr[1], csr[2], start, 200)[2], expected)


@launch("graphs.hip")
def search(run, rng, lanes):
    table, keys = np.sort(rng.normal(size=77).astype("f4")), rng.normal(size=128).astype("f4")
    assert_array_equal(run([128], [64], table, 77, keys, ints(128))[3], np.searchsorted(table, keys))


@launch("graphs.hip")
def pack_signs(run, rng, lanes):
    x = rng.normal(size=(16, lanes)).astype("f4")
    result = run([x.size], [128], x, np.zeros(16, "u8"), ints(16))
    assert_array_equal(result[1], np.packbits(x < 0, bitorder="little").view(f"u{lanes // 8}"))
    assert_array_equal(result[2], (x > 2).any(axis=1) + 2 * (x > -2).all(axis=1))


@launch("layers.cu")
def softmax(run, rng, lanes):
    x = rng.normal(size=(7, 75)).astype("f4") * 5
    assert_allclose(run([64, 4], [32, 4], x, floats(7, 75), 7, 75)[1], softmax_of(x), rtol=1e-5)


@launch("layers.cu")
def rms_norm(run, rng, lanes):
    bits = to_bfloat(rng.normal(size=(3, 50)))
    x = from_bfloat(bits)
    expected = 1.5 * x / np.sqrt((x * x).mean(axis=1, keepdims=True))
    assert_allclose(from_bfloat(run([96], [32], bits, 0 * bits, 1.5, 50)[1]), expected, rtol=2**-7)


@launch("layers.cu")
def axpy_gelu(run, rng, lanes):
    x, y = rng.normal(size=(2, 200)).astype("f2")
    v = (0.5 * x.astype("f8") + y).astype("f2").astype("f8")
    assert_allclose(run([128], [64], 0.5, x, y, 100)[2], v / 2 * (1 + np.vectorize(math.erf)(v / 2**0.5)), atol=2e-3)


@launch("layers.cu")
def escape_times(run, rng, lanes):
    c = np.arange(48) / 16 - 2 + 1j * (np.arange(32)[:, None] / 16 - 1)
    z, expected = 0 * c, ints(32, 48)
    for _ in range(12):
        expected += (inside := abs(z) <= 2)
        z = np.where(inside, z * z + c, z)
    assert_array_equal(run([48, 32], [16, 8], ints(32, 48), 48, 12)[0], expected)
