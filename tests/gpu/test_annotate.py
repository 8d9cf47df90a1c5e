"""The pass, against `opt`, and its refusals."""

import json
import re

import pytest
from gpu import oracles
from gpu.generators import random_graphs
from gpu.oracles import TRIPLE, llvm_annotate, our_annotate, structurize, unordered

from hotfold import HotfoldError
from hotfold.gpu.annotate import annotate_control_flow
from hotfold.llvm.ir.module import Module


def function(code, attributes=""):
    """%d and %e diverge; %u and %n do not."""
    return f"{TRIPLE}define void @f(i1 %d, i1 %e, i1 inreg %u, i32 inreg %n, i32 %id) {attributes} {{\n{code}\n}}\n"


def calls(text):
    return re.findall(r"call .*@llvm\.amdgcn\.(if\.break|if|else|loop|end\.cf)\.i", text)


IF = "entry: br i1 %d, label %then, label %join\nthen: br label %join\njoin: ret void"
ELSE = """entry: br i1 %d, label %then, label %flow
    then: br label %flow
    flow: %other = phi i1 [true, %entry], [false, %then]
    EXTRA
    br i1 %other, label %else, label %join
    else: br label %join
    join: ret void"""
LOOP = """entry: %early = icmp eq i32 %id, 9
    br label %head
    head: %i = phi i32 [0, %entry], [%next, %latch]
    %next = add i32 %i, 1
    %in_head = icmp eq i32 %next, %id
    br label %inner
    inner: %in_inner = icmp ult i32 %next, %id
    br i1 %u, label %latch, label %inner
    latch: br i1 CONDITION, label %exit, label %head
    exit: ret void"""
SHAPES = {
    "if": (IF, "if end.cf"),
    "uniform if": (IF.replace("%d", "%u"), ""),
    "constant condition": (IF.replace("%d", "true"), ""),
    "promised uniform": (IF.replace("%join\n", "%join, !structurizecfg.uniform !{}\n", 1), ""),
    "else": (ELSE.replace("EXTRA", ""), "if else end.cf"),
    "else whose phi has other uses": (ELSE.replace("EXTRA", "store i1 %other, ptr null"), "if else end.cf"),
    "else beside a kill": (ELSE.replace("EXTRA", "call void @llvm.amdgcn.kill(i1 %e)"), "if end.cf if end.cf"),
    **{
        f"loop on {condition}": (LOOP.replace("CONDITION", condition), "if.break loop end.cf")
        for condition in ("%d", "%early", "%in_head", "%in_inner")
    },
    "uniform loop": (LOOP.replace("CONDITION", "%u"), ""),
    "loop with an earlier back edge": (
        """entry: br label %head
        head: br i1 %u, label %latch, label %head
        latch: br i1 %d, label %exit, label %head
        exit: ret void""",
        "if.break loop end.cf",
    ),
    "endless loop": (IF.replace("ret void", "br label %spin\nspin: br label %spin"), "if end.cf"),
    "closing at a loop header": (
        """entry: br i1 %d, label %then, label %head
        then: br label %head
        head: %i = phi i32 [0, %entry], [1, %then], [%next, %head]
        %same = phi i32 [%n, %entry], [%n, %then], [%i, %head]
        %next = add i32 %i, %same
        %done = icmp sgt i32 %next, 99
        br i1 %done, label %exit, label %head
        exit: ret void""",
        "if end.cf if.break loop end.cf",
    ),
    "closing at unreachable": ("entry: br i1 %d, label %then, label %dead\nthen: ret void\ndead: unreachable", "if"),
    "closing on a split loop exit": (
        """entry: br i1 %u, label %head, label %exit
        head: %i = phi i32 [0, %entry], [%next, %head]
        %next = add i32 %i, 1
        %done = icmp eq i32 %next, %id
        br i1 %done, label %exit, label %head
        exit: %count = phi i32 [0, %entry], [%next, %head]
        ret void""",
        "if.break loop end.cf",
    ),
    "closing on a split edge beside an earlier exit": (
        """entry: br label %head
        head: br i1 %u, label %latch, label %exit
        latch: %done = icmp eq i32 %n, %id
        br i1 %done, label %exit, label %head
        exit: %way = phi i32 [0, %head], [1, %latch]
        ret void""",
        "if.break loop end.cf",
    ),
    "closing on a split edge": ("top: br i1 %u, label %entry, label %join\n" + IF, "if end.cf"),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("attributes", "mask"), [("", "i64"), ('"target-cpu"="gfx1030"', "i32")])
def test_each_shape_is_annotated_as_llvm_does(shape, attributes, mask):
    code, expected = SHAPES[shape]
    ours, _ = our_annotate(function(code, attributes))
    assert unordered(ours) == unordered(llvm_annotate(function(code, attributes)))
    assert calls(ours) == expected.split()
    assert set(re.findall(r"amdgcn\.[a-z.]+\.(i\d\d)", ours)) == ({mask} if expected else set())
    assert ("endcf.split:" in ours) == ("header" in shape)
    assert ("_crit_edge:" in ours) == ("split" in shape)


@pytest.mark.parametrize(
    ("attributes", "mask"),
    [
        ('"target-cpu"="gfx1100" "target-features"="+wavefrontsize64"', "i64"),
        ('"target-cpu"="gfx90a"', "i64"),
        ('"target-cpu"="gfx9-4-generic"', "i64"),
        ('"target-cpu"="gfx11-generic"', "i32"),
    ],
)
def test_the_mask_type_follows_the_wave_size(attributes, mask):
    ours, _ = our_annotate(function(IF, attributes))
    assert f"@llvm.amdgcn.if.{mask}" in ours
    assert ours == llvm_annotate(function(IF, attributes))


def test_a_split_edge_that_some_lanes_can_bypass_is_reported():
    names = {shape: [remark.name for remark in our_annotate(function(SHAPES[shape][0]))[1]] for shape in SHAPES}
    assert [shape for shape in SHAPES if "LanesNotRestored" in names[shape]] == [
        shape for shape in SHAPES if "split edge" in shape
    ]


@pytest.mark.parametrize("mcpu", ["gfx900", "gfx1030"])
def test_generated_control_flow_is_annotated_as_llvm_does(mcpu):
    structured = structurize(random_graphs(range(400, 900)), f"-mcpu={mcpu}")
    ours, remarks = our_annotate(structured)
    assert ours == llvm_annotate(structured)
    assert {remark.name for remark in remarks} == {"MaskedIf", "MaskedElse", "MaskedLoop"}


def test_arbitrary_control_flow_gives_valid_output_or_names_a_block():
    outcomes = set()
    for code in re.findall(r"(?ms)^define.*?^}", random_graphs(range(600))):
        try:
            outcomes.add("annotated" if our_annotate(TRIPLE + code)[1] else "uniform")
        except HotfoldError as error:
            assert re.search(r"function f\d+ .* block %b\d+ .*hotfold gpu annotate", str(error))
            outcomes.add("refused")
    assert outcomes == {"annotated", "uniform", "refused"}


def test_library_code_with_debug_information_is_annotated_as_llvm_does(write):
    source = write("""kernel void k(global double *x, global float *y) {
        int i = get_global_id(0);
        for (int j = 0; j < i; j++) { if (x[j] < 0) break; x[i] += tan(x[j]) + lgamma(y[j]) + fmod(y[i], y[j]); }
    }""")
    structured = structurize(oracles.compile_opencl(source, "-g"))
    ours, remarks = our_annotate(structured)
    assert ours == llvm_annotate(structured)
    assert len(remarks) > 20


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "entry: br i1 %d, label %a, label %b\na: br label %join\nb: br label %join\njoin: ret void",
            "block %entry do not meet at %b: one side reaches %join",
        ),
        ("entry: br i1 %d, label %a, label %b\na: ret void\nb: ret void", "block %entry do not meet at %b"),
        (
            "entry: br i1 %d, label %a, label %join\na: br i1 %e, label %b, label %join\nb: br label %join\n"
            "join: ret void",
            "lanes that block %entry sets aside cannot be switched on again at %join",
        ),
        (
            "entry: switch i32 %id, label %a [i32 1, label %b]\na: br label %b\nb: ret void",
            "block %entry ends in a divergent switch.*lower-switch",
        ),
        (
            "entry: br label %head\nhead: br i1 %d, label %head, label %exit\nexit: ret void",
            "latch in block %head .* swap its successors",
        ),
        (
            "entry: br label %head\nhead: br i1 %d, label %body, label %exit\nbody: br label %head\nexit: ret void",
            "block %head do not meet at %exit",
        ),
        (
            "entry: br label %head\nhead: br i1 %u, label %latch, label %out\n"
            "latch: br i1 %d, label %exit, label %head\nexit: ret void\nout: ret void",
            "block %latch do not meet at %exit: one side reaches %out",
        ),
        (
            "entry: br i1 %u, label %a, label %b\na: br label %b\nb: br i1 %d, label %exit, label %a\nexit: ret void",
            "block %b rejoins at %a",
        ),
        ("br i1 %d, label %1, label %2\n1: ret void\n2: ret void", "block %0 do not meet at %2: one side reaches %1"),
    ],
)
def test_what_llvm_aborts_on_or_gets_wrong_is_refused_and_nothing_is_edited(code, message):
    text = function(IF).replace("@f", "@fine") + function(code).removeprefix(TRIPLE)
    with Module(text.encode(), "in.ll") as module:
        before = module.text()
        with pytest.raises(HotfoldError, match=f"function f in in.ll: .*{message}"):
            annotate_control_flow(module)
        assert module.text() == before


def test_a_uniform_switch_is_left_alone():
    ours, remarks = our_annotate(function("entry: switch i32 %n, label %a [i32 1, label %b]\na: ret void\nb: ret void"))
    assert (calls(ours), remarks) == ([], [])


def test_annotating_twice_changes_nothing():
    once, _ = our_annotate(function(IF))
    twice, remarks = our_annotate(once)
    assert twice == once
    assert [remark.name for remark in remarks] == ["AlreadyAnnotated"]


def test_the_pass_runs_in_hotfold_ir(cli, write, tmp_path):
    output = tmp_path / "out.ll"
    command = ["-o", output, "--passes", "si-annotate-control-flow", "--json"]
    refusal = cli("ir", write(function(IF).replace("amdgcn-amd-amdhsa", "x86_64-linux"), "cpu.ll"), *command, status=1)
    assert "not for an AMD GPU" in refusal.stderr
    assert not output.exists()
    report = json.loads(cli("ir", write(function(IF), "in.ll"), *command).stdout)
    assert [(each["pass"], each["function"]) for each in report["remarks"]] == [("si-annotate-control-flow", "f")]
    assert calls(output.read_text()) == ["if", "end.cf"]
