import json
import os
import random
import subprocess

import pytest
from generated_ir import generate
from llvm_tools import canonical, tool

from hotfold import HotfoldError
from hotfold.ir_passes import run_ir_passes

SPLIT = ("--passes", "callsite-splitting")
LLVM_19 = {**os.environ, "HOTFOLD_LIBLLVM": "libLLVM.so.19.1"}


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "my input.ll"
    path.write_text(generate(1, functions=6))
    return path


def test_text_and_bitcode_go_both_ways_and_remarks_come_as_json(cli, source, tmp_path):
    remarks = json.loads(cli("ir", source, "-o", tmp_path / "a.bc", *SPLIT, "--json").stdout)["remarks"]
    assert {"pass": "callsite-splitting", "name": "Split"}.items() <= next(
        r for r in remarks if r["name"] == "Split"
    ).items()
    assert all(remark["function"].startswith("f") and remark["message"] for remark in remarks)
    assert (tmp_path / "a.bc").read_bytes().startswith(b"BC")
    cli("ir", tmp_path / "a.bc", "-o", tmp_path / "b.ll", "--passes", "noinline-nonprevailing")
    assert canonical(tmp_path / "b.ll") == canonical(source, "function(callsite-splitting)")


def test_windows_line_ends_and_byte_order_mark_change_nothing(source, tmp_path):
    (tmp_path / "windows.ll").write_text(source.read_text(), encoding="utf-8-sig", newline="\r\n")
    clean, windows = (
        run_ir_passes(p, tmp_path / "o.ll", ["callsite-splitting"]) for p in (source, tmp_path / "windows.ll")
    )
    assert windows == clean != []


def test_llvm_19_gives_the_same_code(cli, source, tmp_path):
    passes = ("--passes", "callsite-splitting,assign-guid,ctx-instr-gen,ctx-instr-lower")
    cli("ir", source, "-o", tmp_path / "22.ll", *passes)
    cli("ir", source, "-o", tmp_path / "19.ll", *passes, env=LLVM_19)
    assert canonical(tmp_path / "19.ll") == canonical(tmp_path / "22.ll")


def test_bitcode_from_a_newer_llvm_is_refused(cli, tmp_path):
    (tmp_path / "new.ll").write_text("define void @f(ptr captures(none) %p) {\n ret void\n}")
    tool("llvm-as", tmp_path / "new.ll")
    error = cli("ir", tmp_path / "new.bc", "-o", tmp_path / "out.ll", *SPLIT, env=LLVM_19, status=1).stderr
    assert "new.bc" in error and "newer LLVM" in error


@pytest.mark.parametrize(
    ("text", "options", "complaint"),
    [
        ("define void @f() {\n  frob\n}", SPLIT, "in.ll:2:3:"),
        ("define i32 @f() {\n %a = add i32 %a, 1\n ret i32 %a\n}", SPLIT, "in function f"),
        ("", ("--passes", "assign-guid,inline"), "Pass 2, 'inline', is unknown"),
    ],
)
def test_bad_input_gets_one_located_sentence_and_no_output(cli, tmp_path, text, options, complaint):
    (tmp_path / "in.ll").write_text(text)
    error = cli("ir", tmp_path / "in.ll", "-o", tmp_path / "out.ll", *options, status=1).stderr
    assert complaint in error and error.count("\n") == 1
    assert os.listdir(tmp_path) == ["in.ll"]


def test_output_may_not_be_the_input_or_of_an_unknown_kind(source):
    for output, complaint in ((source, "is the input"), (source.with_suffix(".txt"), r"\.ll for text")):
        with pytest.raises(HotfoldError, match=complaint):
            run_ir_passes(source, output, [])


@pytest.mark.parametrize(("variable", "command"), [("HOTFOLD_LIBLLVM", "ir"), ("HOTFOLD_CLANG", "cc")])
def test_missing_tool_is_named(cli, source, tmp_path, variable, command):
    options = SPLIT if command == "ir" else ("--contexts",)
    environment = {**os.environ, variable: str(tmp_path / "absent")}
    assert variable in cli(command, source, "-o", tmp_path / "out.ll", *options, env=environment, status=1).stderr


def test_damaged_bitcode_never_crashes_the_caller(source, tmp_path):
    good = subprocess.run(["llvm-as-22", source, "-o", "-"], capture_output=True, check=True).stdout
    rng, refusals = random.Random(0), 0
    for _ in range(40):
        damaged = bytearray(good)
        damaged[rng.randrange(4, len(good))] ^= 1 << rng.randrange(8)
        (tmp_path / "damaged.bc").write_bytes(damaged)
        try:
            run_ir_passes(tmp_path / "damaged.bc", tmp_path / "out.ll", ["callsite-splitting"])
        except HotfoldError as error:
            assert "damaged.bc" in str(error)
            refusals += 1
    assert refusals >= 10
