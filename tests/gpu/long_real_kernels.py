"""darktable's kernels and all of libclc, against LLVM and PoCL. `make test-gpu-long` runs this."""

import re
from pathlib import Path

import numpy as np
import pytest
from gpu import oracles
from gpu.pocl import assert_same_as_pocl

from hotfold.gpu import LocalMemory, annotate_file, explain_branches

KERNELS = Path(__file__).parents[2] / "build/gpu/darktable/usr/share/darktable/kernels"
FILES = sorted(path.name for path in KERNELS.glob("*.cl"))
assert FILES, "run make test-gpu-long"


@pytest.mark.parametrize("mcpu", ["gfx900", "gfx1030"])
@pytest.mark.parametrize("name", FILES)
def test_darktable_gets_llvms_verdicts_and_masks(name, mcpu):
    structured = oracles.structurize(oracles.compile_opencl(KERNELS / name, mcpu=mcpu))
    assert oracles.our_verdicts(structured) == oracles.llvm_verdicts(structured)
    ours, remarks = oracles.our_annotate(structured)
    assert remarks
    assert ours == oracles.llvm_annotate(structured)


def test_libclc_gets_llvms_masks():
    library = oracles.tool("llvm-dis-22", "/usr/lib/clc/amdgcn-amd-amdhsa.bc", "-o", "-").stdout
    structured = oracles.structurize(library, "-mcpu=gfx900")
    ours, remarks = oracles.our_annotate(structured)
    assert len(remarks) > 10_000
    is_same = ours == oracles.llvm_annotate(structured)  # Too large for pytest to show the difference.
    assert is_same


@pytest.mark.parametrize("name", FILES)
def test_darktable_becomes_an_object_and_every_branch_is_explained(name, tmp_path):
    annotate_file(KERNELS / name, tmp_path / "masked.bc")
    assert oracles.to_object(tmp_path / "masked.bc").startswith(b"\x7fELF")
    branches = explain_branches(KERNELS / name)
    assert any(branch.may_diverge for branch in branches)
    assert all(bool(branch.because) == branch.may_diverge for branch in branches)
    assert {branch.function for branch in branches if not branch.line} <= {"sin", "cos"}  # libclc's, not inlined.


WIDTH, HEIGHT, BAYER = 45, 38, 0x94949494
IMAGE = f"i{WIDTH} i{HEIGHT}"
XTRANS = np.array(list("110112112110201021112110110112021201"), np.uint8)
GAUSSIAN = "f0.3 f0.1 f0.2 f-0.05 f-0.6 f0.15 f0.7 f0.3"
PLANE, COLUMNS, GROUP = ((48, 40), (12, 8)), ((48,), (16,)), ((128,), (128,))
# F and B are buffers of floats and bytes, L is local memory; i, u and f start scalars or vectors.
LAUNCHES = [
    ("bilateral", "blur_line", f"F F i{WIDTH * HEIGHT} i{WIDTH} i1 i4 i{HEIGHT} i{WIDTH}", PLANE),
    ("bilateral", "blur_line_z", f"F F i1 i{WIDTH} i{WIDTH * HEIGHT} {IMAGE} i4", PLANE),
    ("demosaic_markesteijn", "markesteijn_convert_yuv", f"F F {IMAGE} i3", PLANE),
    ("demosaic_markesteijn", "markesteijn_differentiate", f"F F {IMAGE} i3 i1 L", PLANE),
    ("demosaic_markesteijn", "markesteijn_homo_set", f"F F B {IMAGE} i3 L", PLANE),
    ("demosaic_markesteijn", "markesteijn_homo_sum", f"B B {IMAGE} i3 L", PLANE),
    ("demosaic_markesteijn", "markesteijn_homo_max", f"B B {IMAGE} i3 i1", PLANE),
    ("demosaic_markesteijn", "markesteijn_homo_quench", f"B B {IMAGE} i3", PLANE),
    ("demosaic_markesteijn", "markesteijn_red_and_blue", f"F {IMAGE} i6 i0 i0 i1 c0,0 X L", PLANE),
    ("demosaic_ppg", "green_equilibration_favg_reduce_second", "F F i1000 L", GROUP),
    ("demosaic_rcd", "rcd_step_1_1", f"F F F {IMAGE}", PLANE),
    ("demosaic_rcd", "rcd_step_3_1", f"F F F F {IMAGE} u{BAYER}", PLANE),
    ("demosaic_rcd", "rcd_step_5_1", f"F F F F {IMAGE} u{BAYER}", PLANE),
    ("demosaic_rcd", "calc_scharr_mask", f"F F {IMAGE}", PLANE),
    ("demosaic_rcd", "calc_detail_blend", f"F F {IMAGE} f0.4 i1", PLANE),
    ("demosaic_rcd", "fastblur_mask_9x9", f"F F {IMAGE} F", PLANE),
    ("denoiseprofile", "denoiseprofile_horiz", f"F F {IMAGE} i1,2 i3 L", ((48, 38), (48, 1))),
    ("denoiseprofile", "denoiseprofile_reduce_second", "F F i1000 L", GROUP),
    ("dwt", "dwt_hat_transform_row", f"F F {IMAGE} i4", PLANE),
    ("dwt", "dwt_hat_transform_col", f"F {IMAGE} i4 F f0.25", PLANE),
    ("extended", "pixelmax_second", "F F i1000 L", GROUP),
    ("gaussian", "gaussian_transpose_4c", f"F F {IMAGE} i8 L", ((48, 40), (8, 8))),
    ("gaussian", "gaussian_column_4c", f"F F {IMAGE} {GAUSSIAN} f0.9,0.8,0.7,1 f0,0.1,0.2,0", COLUMNS),
    ("nlmeans", "nlmeans_vert", f"F F {IMAGE} i1,2 i3 f0.7 L", ((45, 40), (1, 40))),
    ("retouch", "retouch_image_rgb2lab", f"F {IMAGE}", PLANE),
]


def argument(rng, word):
    if word in "FBLX":
        floats, bytes_ = rng.uniform(0.05, 1, WIDTH * HEIGHT * 4).astype("f4"), rng.integers(0, 9, WIDTH * HEIGHT, "u1")
        return {"F": floats, "B": bytes_, "L": LocalMemory(8192), "X": XTRANS}[word]
    kind = {"i": np.int32, "u": np.uint32, "f": np.float32, "c": np.int8}[word[0]]
    numbers = tuple(kind(number) for number in re.split(",", word[1:]))
    return numbers if len(numbers) > 1 else numbers[0]


@pytest.mark.parametrize(("file", "kernel", "words", "sizes"), LAUNCHES, ids=[launch[1] for launch in LAUNCHES])
def test_darktable_agrees_with_pocl(file, kernel, words, sizes):
    rng = np.random.default_rng(0)
    assert_same_as_pocl(KERNELS / f"{file}.cl", kernel, *sizes, [argument(rng, word) for word in words.split()])
