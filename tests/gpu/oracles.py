"""LLVM's own analysis and pass, to compare ours with."""

import re
import subprocess

from hotfold.gpu.annotate import annotate_control_flow
from hotfold.gpu.target import wave_shape
from hotfold.gpu.uniformity import find_divergence
from hotfold.llvm.ir import values
from hotfold.llvm.ir.cfg import ControlFlowGraph
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.module import Module

TRIPLE = 'target triple = "amdgcn-amd-amdhsa"\n'
CLANG = [
    *("clang-22", "-w", "-x", "cl", "-cl-std=CL1.2", "-target", "amdgcn-amd-amdhsa", "-nogpulib", "-O2", "-emit-llvm"),
    *("-Xclang", "-mlink-builtin-bitcode", "-Xclang", "/usr/lib/clc/amdgcn-amd-amdhsa.bc"),
]


def tool(*command, text=""):
    result = subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def compile_opencl(path, *flags, mcpu="gfx900"):
    return tool(*CLANG, f"-mcpu={mcpu}", *flags, "-S", path, "-o", "-").stdout


def structurize(text, *flags):
    machine_ir = tool("llc-22", "-stop-before=si-annotate-control-flow", *flags, text=text).stdout
    return re.sub(r"(?m)^  ", "", machine_ir.partition("\n")[2].partition("\n...\n")[0])


def to_object(path, *flags):
    command = ["llc-22", "-start-after=si-annotate-control-flow", "-filetype=obj", *flags, str(path), "-o", "-"]
    return subprocess.run(command, capture_output=True, check=True).stdout


def body(text):
    """Without the lines that name the input."""
    return re.sub(r"(?m)^(; ModuleID|source_filename).*\n", "", text)


def unordered(text):
    """Without what follows the order of use lists: the order of a phi's inputs, and comments."""
    text = re.sub(r"(?m) *; preds.*", "", body(text))
    return re.sub(r"(= phi \w+ )(\[.*\])", lambda phi: phi[1] + ", ".join(sorted(re.findall(r"\[.*?\]", phi[2]))), text)


def llvm_annotate(text):
    return body(tool("opt-22", "-passes=si-annotate-control-flow", "-S", text=text).stdout)


def our_annotate(text):
    """The text, and the remarks."""
    with Module(text.encode(), "test.ll") as module:
        remarks = annotate_control_flow(module)
        assert module.find_problem() is None
        return body(module.text()), remarks


def llvm_verdicts(text):
    """For each function, whether each conditional branch may diverge, in layout order."""
    tagged = tool(
        "opt-22", "-passes=amdgpu-annotate-uniform", "-S", text=text.replace("!amdgpu.uniform", "!old")
    ).stdout
    return {
        name: ["!amdgpu.uniform" not in branch for branch in re.findall(r"(?m)^  br i1 .*", code)]
        for name, code in re.findall(r"(?ms)^define [^@]*@([\w.]+)(.*?)^}", tagged)
    }


def our_verdicts(text):
    verdicts = {}
    with Module(text.encode(), "test.ll") as module:
        for function in module.definitions():
            cfg = ControlFlowGraph(function)
            causes = find_divergence(function, cfg, wave_shape(module, function))
            branches = filter(values.is_conditional_branch, map(llvm.GetBasicBlockTerminator, cfg.blocks))
            verdicts[values.name_of(function)] = [branch in causes for branch in branches]
    return verdicts
