"""HIP and CUDA kernels of the usual kinds, on their default GPUs."""

import pytest
from gpu.launches import LAUNCHES, check_launch


@pytest.mark.parametrize("name", LAUNCHES)
def test_the_result_is_numpys_and_no_uniform_branch_splits(name):
    check_launch(name)
