"""More GPUs, HIP's real headers and libraries, and more of Triton. `make test-gpu-long` runs this."""

from pathlib import Path

import pytest
from gpu import oracles
from gpu.launches import KERNELS, LAUNCHES, check_launch
from gpu.triton_launches import check_triton_ir, unpack

from hotfold.gpu import CompileOptions, annotate_file, explain_branches

BUILD = Path(__file__).parents[2] / "build/gpu"
ROCM = BUILD / "triton/triton/backends/amd"  # Triton's wheel carries these.
TRITON_IR = sorted((BUILD / "triton-ir").glob("*.xz"))
assert TRITON_IR, "run make test-gpu-long"
CONTROLS = {"i8": "wavefrontsize64=1 daz_opt=0 finite_only_opt=0 unsafe_math_opt=0 correctly_rounded_sqrt32=1",
            "i32": "ABI_version=600 ISA_version=9010 wavefrontsize_log2=6"}  # fmt: skip


@pytest.mark.parametrize("mcpu", ["gfx90a", "gfx942", "gfx1030", "gfx1200"])
@pytest.mark.parametrize("name", LAUNCHES)
def test_other_gpus(name, mcpu):
    check_launch(name, mcpu)


@pytest.mark.parametrize("mcpu", ["gfx90a", "gfx1100"])
@pytest.mark.parametrize("path", sorted(KERNELS.iterdir()), ids=lambda path: path.name)
def test_annotated_kernels_become_objects(path, mcpu, tmp_path):
    assert annotate_file(path, tmp_path / "masked.bc", CompileOptions(mcpu=mcpu))
    assert oracles.to_object(tmp_path / "masked.bc", f"-mcpu={mcpu}").startswith(b"\x7fELF")


@pytest.fixture(scope="module", params=["declared", "linked"])
def with_real_headers(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rocm")
    (folder / "controls.ll").write_text(
        oracles.TRIPLE
        + "".join(
            f"@__oclc_{name} = linkonce_odr hidden addrspace(4) constant {type_} {value}\n"
            for type_, settings in CONTROLS.items()
            for name, value in (setting.split("=") for setting in settings.split())
        )
    )
    oracles.tool("llvm-as-22", folder / "controls.ll")
    libraries = [ROCM / "lib/ocml.bc", ROCM / "lib/ockl.bc", folder / "controls.bc"] * (request.param == "linked")

    def compile_once(path):
        output = folder / f"{path.stem}.ll"
        if not output.exists():
            oracles.tool(
                *("clang-22", "-x", "hip", "--cuda-device-only", "--offload-arch=gfx90a", "-nogpuinc", "-nogpulib"),
                *("-I", ROCM / "include", "-include", "__clang_hip_runtime_wrapper.h", "-O2", "-g", "-w"),
                *(flag for each in libraries for flag in ("-Xclang", "-mlink-builtin-bitcode", "-Xclang", each)),
                *("-S", "-emit-llvm", path, "-o", output),
            )
        return output

    return compile_once


@pytest.mark.parametrize("name", [name for name, (file, _) in LAUNCHES.items() if file.endswith(".hip")])
def test_ir_from_the_real_headers_runs(name, with_real_headers):
    check_launch(name, "gfx90a", with_real_headers)


def test_the_real_headers_give_the_verdicts_and_causes_that_ours_do(with_real_headers):
    def told(path):
        branches = explain_branches(path, CompileOptions(mcpu="gfx90a"), kernel="filter")
        return {(each.line, each.may_diverge, each.because) for each in branches if not each.in_library}

    ours = told(KERNELS / "grids.hip")
    assert {may_diverge for _, may_diverge, _ in ours} == {False, True}
    assert told(with_real_headers(KERNELS / "grids.hip")) == ours


@pytest.mark.parametrize("packed", TRITON_IR, ids=lambda path: path.stem)
def test_triton(packed, tmp_path):
    check_triton_ir(packed, tmp_path)
    annotate_file(unpack(packed, tmp_path), tmp_path / "masked.bc")
    assert oracles.to_object(tmp_path / "masked.bc", f"-mcpu={packed.name.split('-')[1]}").startswith(b"\x7fELF")
