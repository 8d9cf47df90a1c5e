"""The analysis, against LLVM's and against the right answer."""

import ctypes
import itertools
import re

import pytest
from gpu.generators import random_graphs
from gpu.oracles import TRIPLE, llvm_verdicts, our_verdicts, structurize, tool

from hotfold.gpu.sources import Variance, callee_variance
from hotfold.llvm.ir.toolchain import library


def verdicts(code, header="amdgpu_kernel void @f(i32 %n, ptr addrspace(1) %g)", footer=""):
    """Ours, which must be LLVM's too."""
    text = f"{TRIPLE}define {header} {{\nentry:\n%id = call i32 @llvm.amdgcn.workitem.id.x()\n{code}\n}}\n{footer}"
    assert our_verdicts(text) == llvm_verdicts(text)
    return our_verdicts(text)["f"]


def branch_on(value):
    return f"%test = icmp eq i32 {value}, 7\nbr i1 %test, label %yes, label %no\nyes: br label %no\nno: ret void"


@pytest.mark.parametrize(
    ("code", "may_diverge"),
    [
        ("%v = add i32 %n, 1", False),
        ("%v = add i32 %n, %id", True),
        ("%v = call i32 @llvm.amdgcn.workgroup.id.x()", False),
        ("%v = call i32 @llvm.amdgcn.workitem.id.y()", True),
        ("%v = call i32 @llvm.amdgcn.mbcnt.lo(i32 -1, i32 0)", True),
        ("%v = call i32 @llvm.amdgcn.readfirstlane(i32 %id)", False),
        ("%v = call i32 @llvm.amdgcn.readlane(i32 %id, i32 3)", False),
        ("%v = call i32 @llvm.amdgcn.writelane(i32 %n, i32 3, i32 %n)", True),
        ("%c = trunc i32 %id to i1\n%v = call i32 @llvm.amdgcn.ballot(i1 %c)", False),
        ("%v = call i32 @llvm.amdgcn.ds.swizzle(i32 %n, i32 1)", True),
        ("%v = call i32 @llvm.amdgcn.ds.bpermute(i32 %n, i32 %n)", False),
        ("%v = call i32 @llvm.amdgcn.update.dpp(i32 %n, i32 %n, i32 1, i32 1, i32 1, i1 0)", True),
        ("%v = call i32 @llvm.amdgcn.permlanex16(i32 %n, i32 %n, i32 %n, i32 %n, i1 0, i1 0)", True),
        ("%v = call i32 @llvm.amdgcn.raw.buffer.atomic.add(i32 1, <4 x i32> poison, i32 0, i32 0, i32 0)", True),
        ("%v = call i32 @llvm.amdgcn.raw.atomic.buffer.load.i32(<4 x i32> poison, i32 0, i32 0, i32 0)", False),
        ("%v = call i32 @llvm.smax(i32 %n, i32 1)", False),
        ("%v = call i32 @other()", True),
        ("%v = load i32, ptr addrspace(1) %g", False),
        ("%p = getelementptr i32, ptr addrspace(1) %g, i32 %id\n%v = load i32, ptr addrspace(1) %p", True),
        ("%p = alloca i32, addrspace(5)\n%v = load i32, ptr addrspace(5) %p", True),
        ("%p = addrspacecast ptr addrspace(1) %g to ptr\n%v = load i32, ptr %p", True),
        ("%v = atomicrmw add ptr addrspace(1) %g, i32 1 monotonic", True),
        ('%v = call i32 asm "", "=v"()', True),
        ('%v = call i32 asm "", "=s,v"(i32 %id)', False),
        ('%v = call i32 asm "", "={s4}"()', False),
        ('%w = call {i32, i32} asm "", "=s,=v"()\n%v = extractvalue {i32, i32} %w, 0', False),
        ('%w = call {i32, i32} asm "", "=s,=v"()\n%v = extractvalue {i32, i32} %w, 1', True),
        ("%v = call i32 @llvm.read_register.i32(metadata !0)", False),
        ("%v = lshr i32 %id, 6", True),
    ],
)
def test_sources_of_divergence(code, may_diverge):
    footer = 'declare i32 @other()\n!0 = !{!"exec_lo"}'
    assert verdicts(f"{code}\n{branch_on('%v')}", footer=footer) == [may_diverge]


@pytest.mark.parametrize(("parameter", "may_diverge"), [("i32 %n", True), ("i32 inreg %n", False)])
def test_arguments_of_other_functions_diverge_unless_in_scalar_registers(parameter, may_diverge):
    assert verdicts(branch_on("%n"), header=f"void @f({parameter})") == [may_diverge]


@pytest.mark.parametrize(
    ("group", "code", "may_diverge"),
    [
        ((64, 4, 1), "call i32 @llvm.amdgcn.workitem.id.y()", False),
        ((32, 4, 1), "call i32 @llvm.amdgcn.workitem.id.y()", True),
        ((96, 2, 1), "call i32 @llvm.amdgcn.workitem.id.y()", True),
        ((5, 4, 1), "call i32 @llvm.amdgcn.workitem.id.z()", False),
        ((200, 1, 1), "lshr i32 %id, 6", False),
        ((200, 1, 1), "lshr i32 %id, 5", True),
        ((128, 2, 1), "and i32 %id, 192", False),
        ((128, 2, 1), "and i32 %id, 96", True),
        ((65, 2, 1), "lshr i32 %id, 6", True),
        ((1, 1, 1), "add i32 %id, 1", False),
    ],
)
def test_a_required_group_size_fixes_some_ids_per_wave(group, code, may_diverge):
    header = "amdgpu_kernel void @f() !reqd_work_group_size !0"
    footer = "!0 = !{" + ", ".join(f"i32 {size}" for size in group) + "}"
    assert verdicts(f"%v = {code}\n{branch_on('%v')}", header, footer) == [may_diverge]


@pytest.mark.parametrize(
    ("tested", "inputs", "expected"),
    [
        ("%id", ("1", "2"), [True, True]),
        ("%id", ("%n", "%n"), [True, False]),
        ("%id", ("%n", "poison"), [True, False]),
        ("%n", ("1", "2"), [False, False]),
    ],
)
def test_a_phi_diverges_where_the_sides_of_a_divergent_branch_bring_different_values(tested, inputs, expected):
    code = f"""%c = icmp eq i32 {tested}, 0
        br i1 %c, label %side, label %join
        side: br label %join
        join: %v = phi i32 [{inputs[0]}, %entry], [{inputs[1]}, %side]
        {branch_on("%v")}"""
    assert verdicts(code) == expected


@pytest.mark.parametrize(("limit", "expected"), [("%id", [False, True, True]), ("%n", [False, False, False])])
def test_a_counter_is_uniform_in_its_loop_but_not_after_lanes_left_it_unevenly(limit, expected):
    code = f"""br label %loop
        loop: %i = phi i32 [0, %entry], [%next, %latch]
        %odd = trunc i32 %i to i1
        br i1 %odd, label %side, label %latch
        side: br label %latch
        latch: %next = add i32 %i, 1
        %done = icmp sgt i32 %next, {limit}
        br i1 %done, label %exit, label %loop
        exit: {branch_on("%next")}"""
    assert verdicts(code) == expected


def test_lanes_that_enter_a_cycle_at_different_blocks_disagree_inside_it():
    code = """%c = icmp eq i32 %id, 0
        br i1 %c, label %a, label %b
        a: %i = phi i32 [0, %entry], [%next, %b]
        br label %b
        b: %j = phi i32 [1, %entry], [%i, %a]
        %next = add i32 %j, 1
        %done = icmp sgt i32 %next, %n
        br i1 %done, label %exit, label %a
        exit: ret void"""
    assert verdicts(code) == [True, True]


def amdgpu_intrinsics():
    """LLVM numbers the intrinsics of a target in one run."""
    name_of = library()["LLVMIntrinsicGetName"]
    name_of.restype = ctypes.c_char_p
    names = (name_of(number, ctypes.byref(ctypes.c_size_t())).decode() for number in itertools.count(1))
    ours = re.compile(r"llvm\.amdgcn\.").match
    return list(itertools.takewhile(ours, itertools.dropwhile(lambda name: not ours(name), names)))


def test_every_amdgpu_intrinsic_gets_llvms_verdict():
    """LLVM goes by the name alone, so with its verifier off one signature serves for all."""
    names = amdgpu_intrinsics()
    assert len(names) > 1400
    text = TRIPLE + "declare i32 @other()\n"
    for number, name in enumerate(names):
        text += f"declare i1 @{name}({','.join(['i32'] * 8)})\n"
        for operand in ("same", "own"):
            text += f"""define amdgpu_kernel void @{operand}{number}(i32 %same) {{
                %own = call i32 @other()
                %v = call i1 @{name}({",".join([f"i32 %{operand}"] * 8)})
                br i1 %v, label %a, label %b
                a: ret void
                b: ret void }}\n"""
    tagged = tool("opt-22", "-disable-verify", "-passes=amdgpu-annotate-uniform", "-S", text=text).stdout
    uniform = ["!amdgpu.uniform" in branch for branch in re.findall(r"(?m)^  br i.*", tagged)]
    meaning = {(True, True): Variance.UNIFORM, (True, False): Variance.AS_OPERANDS, (False, False): Variance.PER_LANE}
    llvms = {name: meaning[same, own] for name, same, own in zip(names, uniform[::2], uniform[1::2], strict=True)}
    assert {name: callee_variance(name) for name in names} == llvms


def test_thousands_of_nested_branches_need_no_recursion():
    depth = 3000
    nest = "\n".join(f"b{i}: br i1 %c, label %b{i + 1}, label %j{i}\nj{i + 1}: br label %j{i}" for i in range(depth))
    text = f"{TRIPLE}define void @f(i1 %c) {{\n{nest}\nb{depth}: br label %j{depth}\nj0: ret void\n}}"
    assert our_verdicts(text) == {"f": [True] * depth}


def test_generated_control_flow_gets_llvms_verdicts():
    structured = structurize(random_graphs(range(400)), "-mcpu=gfx900")
    ours = our_verdicts(structured)
    assert ours == llvm_verdicts(structured)
    every = [verdict for function in ours.values() for verdict in function]
    assert min(every.count(True), every.count(False)) > 200
