"""HIP and CUDA kernels of the usual kinds, on their default GPUs."""

from functools import cache

import pytest
from gpu.launches import LAUNCHES, check_launch

from hotfold.gpu import CompileOptions
from hotfold.gpu.hip import compile_hip


@pytest.fixture(scope="module")
def compile_once(tmp_path_factory):
    @cache
    def compiled(source):
        path = tmp_path_factory.mktemp("kernels") / f"{source.stem}.bc"
        path.write_bytes(compile_hip(source, CompileOptions(), debug_info=True))
        return path

    return compiled


@pytest.mark.parametrize("name", LAUNCHES)
def test_the_result_is_numpys_and_no_uniform_branch_splits(name, compile_once):
    check_launch(name, compile_first=compile_once)
