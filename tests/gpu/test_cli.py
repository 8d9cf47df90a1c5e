"""The three commands, as people run them."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from browser import open_page
from gpu import oracles

KERNEL = """\
#include "limit.h"
kernel void k(global int *out, global const float *in, int2 pair, float scale, local int *scratch) {
  int x = get_global_id(0); // </td><script>document.title = "hacked"</script> \x1b[31m
  if (x % STEP == 0)
    out[x] = in[x] * scale + pair.y;
  if (x < LIMIT)
    out[x + 128] = pair.x;
}
"""
COMPILE = ["my kernel.cl", "-I", "my headers", "-DSTEP=4"]
LAUNCH = ["--kernel", "k", "--global", "128", "--local", "64"]
ARGUMENTS = [part for each in ("out.npy", "in.npy", "-3, 0x10", "2.5f", "local:64") for part in ("--arg", each)]


@pytest.fixture
def gpu(cli, write, tmp_path):
    write(KERNEL, "my kernel.cl")
    (tmp_path / "my headers").mkdir()
    write("#define LIMIT 64\n", "my headers/limit.h")
    np.save(tmp_path / "out.npy", np.asfortranarray(np.zeros((2, 128), ">i4")))
    np.save(tmp_path / "in.npy", np.arange(128, dtype="f4"))
    return lambda *arguments, **options: cli("gpu", *arguments, cwd=tmp_path, **options)


@pytest.mark.parametrize(("mcpu", "mask"), [("gfx900", "i64"), ("gfx1030", "i32")])
def test_annotate_gives_llvms_result_and_llc_accepts_it(gpu, write, tmp_path, mcpu, mask):
    assert "Masked: 4 if" in gpu("annotate", *COMPILE, "--mcpu", mcpu, "-o", "ours.ll").stdout
    compiled = oracles.compile_opencl(tmp_path / COMPILE[0], "-I", tmp_path / COMPILE[2], COMPILE[3], mcpu=mcpu)
    expected = oracles.llvm_annotate(oracles.structurize(compiled))
    assert oracles.unordered((tmp_path / "ours.ll").read_text()) == oracles.unordered(expected)
    assert f"@llvm.amdgcn.if.{mask}" in expected
    report = json.loads(gpu("annotate", write(compiled, "in.ll"), "-o", "ours.bc", "--json").stdout)
    assert [remark["name"] for remark in report["remarks"]] == ["MaskedIf"] * 4
    assert oracles.to_object(tmp_path / "ours.bc")[:4] == oracles.to_object(tmp_path / "ours.ll")[:4] == b"\x7fELF"
    assert "annotated already" in gpu("annotate", "ours.bc", "-o", "again.ll", status=1).stderr


def test_annotate_structurizes_what_the_bare_pass_refuses(gpu, write, tmp_path):
    code = """define void @f(i32 %id, ptr addrspace(1) %p) {
        entry: switch i32 %id, label %exit [i32 1, label %a  i32 2, label %b  i32 3, label %spin]
        a: store volatile i32 1, ptr addrspace(1) %p
           br label %b
        b: %v = load volatile i32, ptr addrspace(1) %p
           %again = icmp ult i32 %v, %id
           br i1 %again, label %a, label %other
        spin: br label %spin
        other: br i1 true, label %done, label %exit
        done: ret void
        exit: ret void }"""
    gpu("annotate", write(oracles.TRIPLE + code, "in.ll"), "-o", "out.ll", "--mcpu", "gfx1100")
    assert "call i1 @llvm.amdgcn.loop.i32" in (tmp_path / "out.ll").read_text()
    assert oracles.to_object(tmp_path / "out.ll").startswith(b"\x7fELF")


def test_annotate_keeps_the_loads_scalar_that_llc_makes_scalar(gpu, write, tmp_path):
    code = """@flag = addrspace(3) global i32 poison
        define amdgpu_kernel void @k(ptr addrspace(1) %out, ptr addrspace(1) %in) {
        store volatile i32 7, ptr addrspace(3) @flag
        %kept = load i32, ptr addrspace(1) %in
        store i32 %kept, ptr addrspace(1) %out
        %clobbered = load volatile i32, ptr addrspace(1) %in
        ret void }"""
    gpu("annotate", write(oracles.TRIPLE + code, "in.ll"), "-o", "out.ll")
    plain, ours = (
        re.findall(r"(?m)^\s+(\w+_load_\w+)", oracles.tool("llc-22", "-mcpu=gfx900", *arguments, "-o", "-").stdout)
        for arguments in ([tmp_path / "in.ll"], [tmp_path / "out.ll", "-start-after=si-annotate-control-flow"])
    )
    assert ours == plain
    assert "s_load_dword" in ours


CUDA = """\
struct Table { short length; double *values; };
__constant__ float scale[4];
__device__ int calls;
namespace app {
template <class T> __global__ void k(T *out, Table table, bool loud) {
  extern __shared__ float held[];
  held[threadIdx.x] = threadIdx.x < table.length ? table.values[threadIdx.x]++ : 0;
  __syncthreads();
  out[threadIdx.x] = held[31 - threadIdx.x] * scale[1] + __popc(__match_any_sync(~0u, held[threadIdx.x]));
  if (atomicAdd(&calls, 1) == 7 && loud) printf("<b>\\33[31m%d\\n", 5);
}
}
"""


def test_cuda_from_the_command_line(gpu, write, tmp_path):
    write(CUDA, "k.cu")
    for name, array in {"o": np.zeros(32), "v": np.arange(1.0, 4), "n": np.array([5], "i4")}.items():
        np.save(tmp_path / f"{name}.npy", array)
    launch = ["k.cu", "--kernel", "app::k<double>", "--global", "32", "--local", "32", "--shared", "128"]
    launch += ["--arg", "o.npy", "--arg", "3, v.npy", "--arg", "true", "--set", "scale=0,2.5", "--set", "calls=n.npy"]
    text = gpu("simulate", *launch, "--save", "saved").stdout
    assert text.startswith("<b>\\x1b[31m5\n")
    assert all(part in text for part in ("wave of 32 lanes", "models an AMD GPU (gfx1100", "which --libraries lists"))
    assert "inside __match_any_sync()" not in text
    saved = {name: np.load(tmp_path / f"saved/{name}.npy").tolist() for name in "ovn"}
    assert saved == {"o": [1] * 3 + [29] * 26 + [36.5, 34, 31.5], "v": [2, 3, 4], "n": [37]}
    report = json.loads(gpu("explain", *launch[:3], "--libraries", "--json").stdout)
    assert "models an AMD GPU" in report["notes"][0]
    assert (9, "inside __match_any_sync()") in [(each["line"], each["context"]) for each in report["branches"]]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_explain(gpu, tmp_path, line_end):
    (tmp_path / "my kernel.cl").write_text(KERNEL, encoding="utf-8-sig", newline=line_end)
    assert "may diverge  if/else      line 4: x depends on get_global_id(0), line 3" in gpu("explain", *COMPILE).stdout
    branches = json.loads(gpu("explain", *COMPILE, "--json").stdout)["branches"]
    assert [(each["function"], each["line"], each["may_diverge"], each["because"]) for each in branches] == [
        ("k", line, True, "x depends on get_global_id(0), line 3") for line in (4, 6)
    ]


def test_simulate_reports_and_saves(gpu, tmp_path):
    before = (tmp_path / "out.npy").read_bytes()
    report = json.loads(gpu("simulate", *COMPILE, *LAUNCH, *ARGUMENTS, "--save", "new/folder", "--json").stdout)
    counts = [(each["line"], each["executions"], each["divergent_executions"]) for each in report["branches"]]
    assert counts == [(4, 2, 2), (6, 2, 0)]
    assert 0.25 < report["lane_utilisation"] < 1
    x = np.arange(128)
    expected = [np.where(x % 4 == 0, x * 2.5 + 16, 0), np.where(x < 64, -3, 0)]
    np.testing.assert_array_equal(np.load(tmp_path / "new/folder/out.npy"), expected)
    np.testing.assert_array_equal(np.load(tmp_path / "new/folder/in.npy"), x)
    assert (tmp_path / "out.npy").read_bytes() == before


def test_the_table_and_the_page_keep_may_diverge_apart_from_seen(gpu, tmp_path):
    table = gpu("simulate", *COMPILE, *LAUNCH, *ARGUMENTS, "--html", "page.html").stdout
    assert re.search(r"kernel.cl:4 +if/else +may diverge +split 2 of 2\n.*:6 +if/else +may diverge +never split", table)
    assert "\x1b" not in table
    with open_page(tmp_path / "page.html") as page:
        assert page.title == "Idle lanes in k"
        rows = {line: page.find_element("id", f"f0-{line}") for line in (3, 5, 7)}
        assert "<script>" in rows[3].text
        assert "25.0%" in rows[5].text
        shades = {line: row.value_of_css_property("background-color") for line, row in rows.items()}
        assert shades == {3: "rgba(255, 110, 0, 0)", 5: "rgba(255, 110, 0, 0.45)", 7: "rgba(255, 110, 0, 0)"}
        assert [tag.text for tag in page.find_elements("css selector", ".note .seen")] == ["split 2 of 2"]
        page.find_element("link text", "line 5").click()
        assert page.current_url.endswith("#f0-5")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["explain", "missing.cl"], 1, "Cannot read missing.cl"),
        (["explain", "my kernel.cl"], 1, "my kernel.cl:1:10: fatal 'limit.h' file not found"),
        (["explain", "in.npy"], 1, "Cannot tell what in.npy holds"),
        (["explain", "cpu.ll"], 1, "cpu.ll is IR for x86_64-linux, not for an AMD GPU"),
        (["explain", "cut.bc"], 1, "cut.bc"),
        (["explain", *COMPILE, "--mcpu", "gfx1"], 1, "gfx1"),
        (["explain", "gpu.ll", "--mcpu", "gfx1"], 1, "knows no GPU called gfx1"),
        (["explain", "gfx90a.ll", "--mcpu", "gfx900"], 1, "compiled for gfx90a, not gfx900"),
        (["annotate", "gpu.ll", "-o", "gpu.ll"], 1, "is the input"),
        (["annotate", "gpu.ll", "-o", "out.txt"], 1, "end its name in .ll"),
        (["simulate", *COMPILE, *LAUNCH, *ARGUMENTS, "--save", "."], 1, "is the input"),
        (["simulate", *COMPILE, *LAUNCH, *ARGUMENTS, "--save", "gpu.ll/x"], 1, "gpu.ll is not a folder"),
        (["simulate", *COMPILE, *LAUNCH, *ARGUMENTS, "--global", "192", "--save", "new"], 1, "work-item 128 at line 5"),
        (["simulate", *COMPILE, *LAUNCH, "--arg", "cut.npy"], 1, "cut.npy is not a whole array"),
        (["simulate", *COMPILE, *LAUNCH, "--arg", "seven"], 2, "'seven' is not a number"),
        (["simulate", *COMPILE, *LAUNCH, "--set", "radius"], 2, "'radius' is not NAME=VALUE"),
        (["simulate", *COMPILE, *LAUNCH, "--global", "8x8"], 2, "one to three numbers"),
    ],
)
def test_bad_input_gets_a_sentence_and_no_output(gpu, write, tmp_path, arguments, status, message):
    write('target triple = "x86_64-linux"', "cpu.ll")
    write(oracles.TRIPLE + "define void @f() { ret void }", "gpu.ll")
    write(oracles.TRIPLE + 'define void @f() "target-cpu"="gfx90a" { ret void }', "gfx90a.ll")
    (tmp_path / "cut.bc").write_bytes(b"BC\xc0\xde\x35\x14")
    (tmp_path / "cut.npy").write_bytes((tmp_path / "in.npy").read_bytes()[:-9])
    before = set(tmp_path.rglob("*"))
    result = gpu(*arguments, status=status)
    assert message in result.stderr
    assert result.stdout == ""
    assert set(tmp_path.rglob("*")) == before


def test_the_manuals_example_prints_what_the_manual_shows(cli, write, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/gpu.md").read_text()
    monkeypatch.chdir(tmp_path)
    for name, code in re.findall(r"(?s)```c(?:pp)?\n// (\S+)\n(.*?)```", manual):
        write(f"// {name}\n{code}", name)
    for code in re.findall(r"(?s)```python\n(.*?)```", manual):
        exec(code, {})
    sessions = re.findall(r"(?m)^\$ hotfold (.*)\n((?:(?!\$ |```).*\n)*)", manual)
    assert len(sessions) >= 3
    for command, shown in sessions:
        assert shown.removeprefix("...\n") in cli(*shlex.split(command)).stdout
    np.testing.assert_array_equal([np.load("before/total.npy"), np.load("after/total.npy")], np.arange(4096).sum())
