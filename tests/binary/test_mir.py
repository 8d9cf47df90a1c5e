"""The text form, the validator, and the analyses on functions that are written as text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mir_text import function_of

import hotfold
from hotfold.binary.analysis.liveness import Liveness, OtherCode
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.emit import emit
from hotfold.binary.mir.printing import Style, as_text
from hotfold.binary.mir.validate import problems
from hotfold.binary.program import Program
from hotfold.binary.program.selection import Selection
from hotfold.binary.rewrite import compiler_for
from hotfold.profile.storage import read_profile

EXACT = Style(encodings=True)


def mask(names):
    return sum(x86.FLAGS if name == "flags" else 1 << x86.REGISTER_NAMES.index(name) for name in names.split())


def test_real_functions_read_back_after_every_pass(tour):
    program = Program.open(tour.program)
    compiler = compiler_for(program, read_profile(tour.profile), hotfold.Settings(), Selection.named(program))
    seen = ""
    for start in compiler.callees.weights.entries:
        function = compiler.weighted(program.part_at(start))
        for _ in compiler.steps(function):
            text = as_text(function, EXACT)
            assert as_text(function_of(text), EXACT) == text
            seen += text
    assert [word for word in ("through t0", ".handler", ".inlined", "\npad ", " in cold.") if word not in seen] == []


@st.composite
def texts(draw):
    lines, size = [], draw(st.integers(1, 6))
    register = st.sampled_from(["rax", "rbx", "rcx", "r8", "r15"])
    edge = st.builds("b{} ({})".format, st.integers(0, size - 1), st.integers(0, 1 << 40))
    instruction = st.one_of(
        st.builds("{} {}, {}".format, st.sampled_from(["mov", "add", "cmp"]), register, register),
        st.builds("mov {}, [{}+{}]".format, register, register, st.integers(1, 4000)),
        st.builds("call {:#x}".format, st.integers(0x2000, 0x9000)),
    )
    condition = st.sampled_from(x86.CONDITION_NAMES)
    end = (
        st.just("ret") | st.builds("goto {}".format, edge) | st.builds("if {} {} else {}".format, condition, edge, edge)
    )
    for number in range(size):
        lines += [f"b{number}: count {draw(st.integers(0, 99))}", *draw(st.lists(instruction, max_size=4)), draw(end)]
    return "\n".join(["function 0x1000 f", *lines])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(texts(), st.booleans())
def test_printing_keeps_the_code(text, encodings):
    function = function_of(text)
    again = function_of(as_text(function, Style(encodings=encodings)).replace("\n", " \r\n\r\n"))
    assert not list(problems(again))
    assert [block.counts for block in again.blocks] == [block.counts for block in function.blocks]
    assert emit(again).chunks[0].data == emit(function).chunks[0].data


@pytest.mark.parametrize(
    "line", ["frobnicate rax", "if sometimes b0 else b0", "goto b7", ".frame sideways", "entry b3"]
)
def test_a_bad_line_is_named(line):
    with pytest.raises(ValueError, match=line):
        function_of(f"b0:\n{line}")


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda function: function.blocks.append(function.blocks[1]), "listed twice"),
        (lambda function: function.blocks.pop(), "not listed"),
        (lambda function: function.blocks.pop(0), "not among the blocks"),
        (lambda function: function.entry.counts.pop(), "counts"),
        (lambda function: function.entry.successors.pop(), "do not fit its exit"),
        (lambda function: function.blocks[1].pieces.pop(), "return"),
    ],
)
def test_the_validator_finds_a_broken_graph(damage, problem):
    function = function_of("b0:; test edi, edi; if e b1 else b2; b1:; ret; b2:; ret")
    assert not list(problems(function))
    damage(function)
    assert problem in " ".join(problems(function))


def test_the_validator_holds_added_code_to_its_unwind_state():
    text = "b0:; 0x1000+ push rbx; .frame rsp+{}; pop rbx; .frame rsp+8; ret"
    assert not list(problems(function_of(text.format(16))))
    assert "stack pointer" in next(problems(function_of(text.format(8))))


def test_the_validator_runs_between_passes(tour, monkeypatch):
    monkeypatch.setattr("hotfold.binary.passes.pipeline.reorder_blocks", lambda function: function.blocks.pop(0))
    with pytest.raises(AssertionError, match="After reorder-blocks in choose"):
        hotfold.dump(tour.program, [tour.profile], "choose")


@pytest.mark.parametrize(
    ("text", "asked", "live"),
    [
        ("b0:; mov eax, ecx; mov ecx, 1; mov dl, 1; ret", "rax rcx rdx", "rcx rdx"),
        ("b0:; if e b1 else b1; b1:; ret", "flags", "zero"),
        ("b0:; cmp eax, 1; if e b1 else b1; b1:; ret", "flags", ""),
        ("b0:; dec esi; if e b1 else b2; b1:; mov ecx, 1; ret; b2:; mov ecx, edx; goto b0", "rcx rdx", "rdx"),
        ("b0:; mov eax, [rdi]; mov ebx, 1; ret", "rbx", "rbx"),
        ("b0:; .frame rsp+16 rbx@-16; mov eax, [rdi]; pop rbx; ret", "rbx", ""),
        (
            "pad 0x1100 b1; b0:; .frame rsp+16 rbx@-16; .handler 0x1100 0; mov eax, [rdi]; pop rbx; ret;"
            " b1:; .handler 0 0; ret",
            "rbx",
            "rbx",
        ),
    ],
    ids=["partial write", "tested flag", "new flags", "loop", "not saved", "no handler", "exception edge"],
)
def test_liveness(text, asked, live):
    function = function_of(text)
    expected = x86.flags_tested(x86.EQUAL) if live == "zero" else mask(live)
    assert Liveness(function, OtherCode(), mask(asked)).live(function.entry) == expected


def test_a_call_reads_what_its_callee_needs_and_all_that_it_must_keep():
    caller, asked = function_of("b0:; call 0x2000; ret"), mask("rax rbx rcx rdi")
    assert Liveness(caller, OtherCode(), asked).live(caller.entry) == asked
    assert Liveness(caller, OtherCode(needed_by=lambda _: mask("rdi")), asked).live(caller.entry) == mask("rbx rdi")
