"""Single passes, text in and text out."""

import re

import pytest
from mir_text import after, function_of, normal

from hotfold.binary.analysis.liveness import OtherCode
from hotfold.binary.passes.jumps import thread_jumps
from hotfold.binary.passes.order import reorder_blocks
from hotfold.binary.passes.regions import QuickPaths, Regions


def regions(callee="b0:; ud2"):
    """The callee is at 0x2000, and was entered as often as its first block ran."""
    function = function_of(f"function 0x2000 callee; {callee}")
    paths = QuickPaths(lambda address: (function, function.entry.count) if function.entry.count else None, OtherCode())
    return Regions(OtherCode(), paths, lambda call: call + 5, hot=1)


def sink(function):
    regions().sink_prologue(function, function.entry.count)
    thread_jumps(function)
    reorder_blocks(function)


def work(text):
    """Its instructions."""
    lines = (re.sub(r"[dq]word | b\d.*", "", line.strip()) for line in text.splitlines() if line.startswith(" "))
    return "; ".join(line for line in lines if not line.startswith((".", "goto")))


def with_quick_exit(start, quick="xor eax, eax", counts=(90, 10)):
    return f"""
        b0: count 100; push rbx; .frame rsp+16 rbx@-16; {start}; if e b1 ({counts[0]}) else b2 ({counts[1]})
        b1: count {counts[0]}; {quick}; pop rbx; .frame rsp+8; ret
        b2: count {counts[1]}; .frame rsp+16 rbx@-16; call 0x2000; add rax, rbx; pop rbx; .frame rsp+8; ret"""


def test_a_jump_to_a_jump_is_skipped():
    text = (
        "b0: count 5; test edi, edi; if e b1 (5) else b2; b1: count 5; goto b3 (5); b2:; ret; b3: count 5; inc eax; ret"
    )
    assert after(thread_jumps, text) == normal(
        "b0: count 5; test edi, edi; if e b2 (5) else b1; b1:; ret; b2: count 5; inc eax; ret"
    )


def test_the_busy_successor_comes_next():
    text = "b0: count 9; test edi, edi; if e b2 (9) else b1; b1:; inc eax; ret; b2: count 9; dec eax; ret"
    assert after(reorder_blocks, text) == normal(
        "b0: count 9; test edi, edi; if e b1 (9) else b2; b1: count 9; dec eax; ret; b2:; inc eax; ret"
    )


@pytest.mark.parametrize(
    ("caller", "callee", "expected"),
    [
        ("call 0x2000", "lea eax, [rdi+rsi]", "lea eax, [rdi+rsi]"),
        ("mov esi, 4; call 0x2000; mov esi, 1", "mov eax, [rdi+rsi*4]", "mov eax, [rdi+0x10]; mov esi, 1"),
        (
            "call 0x2000",
            "push rbx; .frame rsp+16 rbx@-16; mov rbx, [rdi]; mov rax, [rbx]; pop rbx; .frame rsp+8",
            "mov rax, [rdi]; mov rax, [rax]",
        ),
        ("call 0x2000", "mov [rsp-8], rdi; mov rax, [rsp-8]; mov rax, [rax]", "mov rax, [rdi]"),
        ("call 0x2000", "mov [rsi], rdi; mov rax, [rsi]", "mov [rsi], rdi; mov rax, [rsi]"),
    ],
    ids=["a leaf", "a constant", "a saved register", "a private slot", "other memory"],
)
def test_a_callee_is_merged_with_its_caller(caller, callee, expected):
    merger = regions(f"b0: count 90; {callee}; ret")
    text = after(lambda function: merger.propagate(function, is_wanted=True), f"b0: count 90; {caller}; ret")
    assert work(text) == f"{expected}; ret"


@pytest.mark.parametrize(("pad", "first"), [("0x1100", "mov rbx, rdi"), ("0", "imul eax, edi, 3")])
def test_a_landing_pad_finds_its_registers_all_through_an_inlined_call(pad, first):
    """A thread may be cancelled at any instruction."""
    caller = f"""pad 0x1100 b1; b0: count 90; .frame rsp+16 rbx@-16; mov rbx, rdi; .handler {pad} 0; call 0x2000
        .handler 0 0; mov [rbx], eax; pop rbx; .frame rsp+8; ret; b1:; .frame rsp+16 rbx@-16; call 0x3000; ret"""
    merger = regions("b0: count 90; imul eax, edi, 3; ret")
    assert work(after(lambda function: merger.propagate(function, is_wanted=True), caller)).startswith(first)


def test_a_prologue_and_its_move_sink_past_the_quick_exit():
    quick, slow = "xor eax, eax; ret", "call 0x2000; add rax, rbx; pop rbx; ret"
    text = after(sink, with_quick_exit("mov rbx, rdi; test rbx, rbx"))
    assert work(text) == f"test rdi, rdi; if e; {quick}; push rbx; mov rbx, rdi; {slow}"


@pytest.mark.parametrize(
    "text",
    [
        with_quick_exit("test rdi, rdi", counts=(1, 99)),
        with_quick_exit("test rdi, rdi", "call 0x3000"),
        with_quick_exit("mov [rdi], rsp; test rdi, rdi"),
    ],
    ids=["rare", "a call", "frame escapes"],
)
def test_a_prologue_stays(text):
    assert work(after(sink, text)) == work(after(reorder_blocks, text))
