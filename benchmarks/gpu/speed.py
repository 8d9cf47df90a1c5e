"""How long the GPU pass and the simulator take, beside LLVM's pass and PoCL. Usage: speed.py DARKTABLE_KERNELS"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from gpu import oracles
from gpu.pocl import run_on_pocl

from hotfold.gpu import simulate_kernel
from hotfold.gpu.annotate import annotate_control_flow
from hotfold.llvm.ir.module import Module

ROUNDS = 5
WORK_ITEMS = 1 << 20
KERNEL = """kernel void k(global uint *out, global const float *in) {
  uint i = get_global_id(0), h = i;
  float x = in[i];
  #pragma unroll
  for (int round = 0; round < 6; round++) { h = (h ^ h >> 15) * 0x2c1b3c6du + round; x = fmin(x * 1.25f, 9.0f) + 0.5f; }
  if (h & 16) h += (uint)in[h % get_global_size(0)] / (i | 1);
  #pragma nounroll
  for (uint n = h >> 30; n; n--) h = rotate(h, 5u) * 3;
  out[i] = h + (x > 5);
}"""

HIP_KERNEL = """__global__ void k(const int *in, int *total) {
  __shared__ int per_wave[4];
  int sum = in[blockIdx.x * blockDim.x + threadIdx.x];
  for (int offset = warpSize / 2; offset; offset /= 2) sum += __shfl_down(sum, offset);
  if (threadIdx.x % warpSize == 0) per_wave[threadIdx.x / warpSize] = sum;
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(total, per_wave[0] + per_wave[1] + per_wave[2] + per_wave[3]);
}"""


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def spread(samples):
    return f"{statistics.median(samples):.3g} ({min(samples):.3g} to {max(samples):.3g})"


def report(what, ours, peer, theirs):
    ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
    print(f"{what}: {spread(ours)} s; {peer}: {spread(theirs)} s; ours over theirs: {spread(ratios)}")


def time_pass(folder):
    texts = [oracles.structurize(oracles.compile_opencl(path)).encode() for path in sorted(folder.glob("*.cl"))]
    opt = ["opt-22", "-passes=si-annotate-control-flow", "-S"]
    alone, whole, theirs = ([0.0] * ROUNDS for _ in range(3))
    for turn in range(ROUNDS):
        masked = 0
        for text in texts:
            start = time.perf_counter()
            with Module(text, "kernel") as module:
                parsed = time.perf_counter()
                masked += len(annotate_control_flow(module))
                alone[turn] += time.perf_counter() - parsed
                module.text()
            middle = time.perf_counter()
            subprocess.run(opt, input=text, capture_output=True, check=True)
            whole[turn] += middle - start
            theirs[turn] += time.perf_counter() - middle
    print(f"darktable: {len(texts)} files, {masked} divergent branches")
    print(f"Analysis and pass alone: {statistics.median(alone):.3g} ({min(alone):.3g} to {max(alone):.3g}) s")
    report("With parsing and printing", whole, "opt-22", theirs)


def time_simulator():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "k.cl")
        path.write_text(KERNEL)
        numbers = np.random.default_rng(0).uniform(0, 100, WORK_ITEMS).astype(np.float32)
        launch = (path, "k", [WORK_ITEMS], [256], [np.zeros(WORK_ITEMS, np.uint32), numbers])
        simulation = simulate_kernel(*launch)
        np.testing.assert_array_equal(simulation.buffers[0], run_on_pocl(*launch)[0])
        pairs = [
            (seconds(lambda: simulate_kernel(*launch)), seconds(lambda: run_on_pocl(*launch))) for _ in range(ROUNDS)
        ]
    print(f"{WORK_ITEMS} work-items, {simulation.wave_instructions / simulation.waves:.0f} instructions per wave")
    report(
        "Compiling and simulating", [ours for ours, _ in pairs], "PoCL, compiled already", [pocl for _, pocl in pairs]
    )


def time_hip():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "k.hip")
        path.write_text(HIP_KERNEL)
        numbers = np.random.default_rng(0).integers(0, 100, WORK_ITEMS, np.int32)
        launch = (path, "k", [WORK_ITEMS], [256], [numbers, np.zeros(1, np.int32)])
        simulation = simulate_kernel(*launch)
        assert simulation.buffers[1][0] == numbers.sum()
        times = [seconds(lambda: simulate_kernel(*launch)) for _ in range(ROUNDS)]
    per_wave = simulation.wave_instructions / simulation.waves
    print(f"A HIP reduction, {per_wave:.0f} instructions per wave, compiled and simulated: {spread(times)} s")


if __name__ == "__main__":
    print(f"Medians of {ROUNDS} alternating rounds, with their range.")
    time_pass(Path(sys.argv[1]))
    time_simulator()
    time_hip()
