"""Many more seeds than `make test` has time for. `make test-gpu-long` runs this."""

import pytest
from gpu import generators, oracles
from gpu.pocl import assert_annotated_kernel_agrees, assert_generated_kernel_agrees

# PoCL 3.1 miscompiles these: it agrees once their barrier is gone, and a plain CPU build agrees with the simulator.
WRONG_IN_POCL = {73}


@pytest.mark.parametrize("seed", sorted(set(range(300)) - WRONG_IN_POCL))
def test_generated_kernels_agree_with_pocl(write, seed):
    source = write(generators.random_kernel(seed))
    assert_generated_kernel_agrees(source, seed)
    assert_annotated_kernel_agrees(source, seed)


@pytest.mark.parametrize("first", range(1000, 11000, 1000))
def test_generated_control_flow_gets_llvms_verdicts_and_masks(first):
    mcpu = "gfx900" if first % 2000 else "gfx1030"
    graphs = generators.random_graphs(range(first, first + 1000), reducible=first > 6000)
    structured = oracles.structurize(graphs, f"-mcpu={mcpu}")
    assert oracles.our_verdicts(structured) == oracles.llvm_verdicts(structured)
    ours, remarks = oracles.our_annotate(structured)
    assert remarks
    assert oracles.unordered(ours) == oracles.unordered(oracles.llvm_annotate(structured))
