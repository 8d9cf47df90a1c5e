"""Single passes, text in and text out."""

from functools import partial

import pytest
from hotfold.binary.analysis.summaries import summarize
from hotfold.binary.passes.inline import inline_calls
from hotfold.binary.passes.sink import sink_prologues
from mir_text import after, function_of, normal

from hotfold.binary.analysis.liveness import OtherCode
from hotfold.binary.passes.jumps import thread_jumps
from hotfold.binary.passes.order import reorder_blocks

sink = partial(sink_prologues, other=OtherCode(), hot=1)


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


def test_a_leaf_is_inlined():
    leaf = summarize(function_of("function 0x2000 leaf; b0: count 9; lea eax, [rdi+1]; ret"), 9, OtherCode())
    inline = partial(inline_calls, quick_paths={0x2000: leaf.quick_path}, hot=1)
    assert after(inline, "b0: count 9; call 0x2000; ret") == normal("""
        b0: count 9; goto b1 (9)
        b1: count 10; .inlined 0x1000; lea eax, [rdi+1]; goto b2 (10)
        b2: count 9; .inlined 0; ret""")


def test_a_prologue_and_its_move_sink_past_the_quick_exit():
    assert after(sink, with_quick_exit("mov rbx, rdi; test rbx, rbx")) == normal("""
        b0: count 100; test rdi, rdi; if e b1 (90) else b2 (10)
        b1: count 90; xor eax, eax; ret
        b2: count 10; push rbx; .frame rsp+16 rbx@-16; mov rbx, rdi; goto b3 (10)
        b3: count 10; call 0x2000; add rax, rbx; pop rbx; .frame rsp+8; ret""")


@pytest.mark.parametrize(
    "text",
    [
        with_quick_exit("test rdi, rdi", counts=(1, 99)),
        with_quick_exit("test rdi, rdi", "call 0x3000"),
        with_quick_exit("test rdi, rdi", "mov rax, [rsp]"),
        with_quick_exit("mov [rdi], rsp; test rdi, rdi"),
        with_quick_exit("mov rbx, [rdi]; test rbx, rbx"),
    ],
    ids=["rare", "a call", "reads its frame", "frame escapes", "needs the register"],
)
def test_a_prologue_stays(text):
    assert after(sink, text) == normal(text)
