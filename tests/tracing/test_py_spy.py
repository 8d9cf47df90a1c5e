"""`py-spy --native` takes every segment of code for the first. These are its limit, and the ways round it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rewriting import build_text, symbols, tool
from tracing.tracers import with_second_segment

import hotfold

pytestmark = pytest.mark.long

SCRIPT = """
import ctypes, sys
def inner(_): ctypes.CDLL(sys.argv[1]).wait_here()
def outer(): sorted([0], key=inner)
outer()
"""
LIBRARY = """
    #include <unistd.h>
    __attribute__((section(".second")))
    int wait_here(void) { char byte; return write(1, "\\n", 1) + read(0, &byte, 1); }
"""


def frames(python, library, *flags):
    """The innermost first."""
    with subprocess.Popen([python, "-c", SCRIPT, library], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        text = tool(Path(sys.executable).with_name("py-spy"), "dump", "-p", process.pid, *flags)
    return [name.rpartition(".")[2] for name in re.findall(r"^    (\S+) \(", text, re.MULTILINE)]


@pytest.fixture
def library(tmp_path):
    return build_text(tmp_path / "libplain.so", LIBRARY, "gcc -O2 -shared -fPIC")


def test_it_cannot_name_code_in_a_second_segment_that_the_linker_made(library, tmp_path):
    two = with_second_segment(tmp_path / "libtwo.so", LIBRARY, "gcc -O2 -shared -fPIC")
    assert "wait_here" in frames(sys.executable, library, "--native")
    assert "wait_here" not in frames(sys.executable, two, "--native")


def test_an_optimized_cpython_whose_interpreter_loop_stays(library, tmp_path):
    python, output = shutil.copy("/usr/bin/python3.11", tmp_path), tmp_path / "python3.11-fast"
    training = ["{}", "-c", "import ctypes; sorted(range(9999), key=lambda each: each)"]
    assert hotfold.optimize(python, output, training, skip="_PyEval_EvalFrameDefault").functions_rewritten > 1000
    assert symbols(output)["_PyEval_EvalFrameDefault"][0] < symbols(output)["PyObject_Vectorcall"][0]
    assert frames(output, library) == ["inner", "outer", "<module>"]
    merged = frames(output, library, "--native")
    inner, outer = merged.index("inner"), merged.index("outer")
    assert merged.index("wait_here") < inner < outer - 1, "the frames of `sorted` lie between the two"
