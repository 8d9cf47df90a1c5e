"""Triton's IR. To renew the files, run `triton_kernels.py triton_ir` with Triton installed."""

import struct
from pathlib import Path

import numpy as np
import pytest
from gpu.launches import floats
from gpu.triton_launches import check_triton_ir, unpack
from hypothesis import given
from hypothesis import strategies as st

from hotfold import HotfoldError
from hotfold.gpu import CompileOptions, explain_branches, simulate_kernel
from hotfold.gpu.newer_ir import respell
from hotfold.llvm.ir.module import Module

FILES = Path(__file__).parent / "triton_ir"
NEW_TRIPLE = 'target triple = "amdgpu9.0a-amd-amdhsa"\n'


@pytest.mark.parametrize("gpu", ["gfx90a-plain", "gfx942-aligned", "gfx1100-aligned"])
@pytest.mark.parametrize("kernel", ["add", "softmax", "matmul_fp16_64", "statistics"])
def test_the_result_is_numpys(kernel, gpu, tmp_path):
    check_triton_ir(FILES / f"{kernel}-{gpu}.ll.xz", tmp_path)


def test_branches_lie_in_the_users_file(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    branches = explain_branches(unpack(FILES / "statistics-gfx90a-plain.ll.xz", tmp_path))
    assert {branch.file for branch in branches} == {"tests/gpu/triton_kernels.py"}
    assert {branch.context for branch in branches if branch.in_library} == {"inside standard.py"}
    assert (branches[0].line, branches[0].because) == (48, "the condition depends on tl.arange, line 47")


def test_a_launch_that_triton_would_not_make_is_refused(tmp_path):
    path = unpack(FILES / "add-gfx1100-aligned.ll.xz", tmp_path)
    x = floats(1024)
    with pytest.raises(HotfoldError, match="has 128 work-items to a program"):
        simulate_kernel(path, "add", [64], [64], [x, x, x, 1024])
    with pytest.raises(HotfoldError, match=r"reads 16 bytes out of bounds, at offset 4096"):
        simulate_kernel(path, "add", [256], [128], [x, x, x, 1040])
    with pytest.raises(HotfoldError, match="holds float64, not float32"):
        simulate_kernel(path, "add", [128], [128], [np.zeros(1024), x, x, 1024])
    with pytest.raises(HotfoldError, match="compiled for gfx1100, not gfx90a"):
        explain_branches(path, CompileOptions(mcpu="gfx90a"))


def test_older_ir_does_not_name_its_gpu(write, tmp_path):
    text = unpack(FILES / "add-gfx1100-aligned.ll.xz", tmp_path).read_text().replace("amdgpu11.00-", "amdgcn-")
    x = np.arange(1024, dtype="f4")
    launch = write(text, "add.llir"), "add", [128], [128], [x, x, 0 * x, 1024, 0, 0]
    with pytest.raises(HotfoldError, match="name that with --mcpu"):
        simulate_kernel(*launch)
    result = simulate_kernel(*launch, options=CompileOptions(mcpu="gfx1100"))
    assert (result.wave_size, result.buffers[2].tolist()) == (32, (2 * x).tolist())


def parsed(text):
    with Module(respell(text.encode())[0], "new.ll") as module:
        return module.text().partition("\n@")[2]


@given(st.floats(width=32, allow_nan=False), st.floats(width=16, allow_nan=False))
def test_new_literals_keep_their_values(single, half):
    def spellings(number, code):
        return f"f0x{struct.pack('>' + code, number).hex().upper()}", f"{number:.8e}".replace("inf", "+inf").replace(
            "-+", "-"
        )

    exact = [f"0x{struct.pack('>d', number).hex()}" for number in (single, half)]
    line = NEW_TRIPLE + '@f0x1 = global {{ float, half }} {{ float {}, half {} }}, section "+inf 0.1"'
    for pair in zip(spellings(single, "f"), spellings(half, "e"), strict=True):
        assert parsed(line.format(*pair)) == parsed(line.format(*exact))
        assert parsed(line.format(*pair)).startswith("f0x1 = ") and '"+inf 0.1"' in parsed(line.format(*pair))
