"""Programs whose functions are written in assembly."""

from rewriting import Trained, build_text

_MAIN = """
#include <stdio.h>
unsigned subject(unsigned);
int main(int count, char **words) {
    unsigned sum = 0, (*volatile opaque)(unsigned) = subject;
    for (unsigned step = 0; step < 20000; step++) sum = sum * 33 + opaque(step % (count > 1 ? 5000 : 1000));
    printf("%x\\n", sum);
}
"""
FILL = ".rept 25; add eax, 3; .endr"


def source_of(folder, functions):
    text = "".join(
        f".p2align 4; .globl {name}; .type {name}, @function; {name}: .cfi_startproc\n{body}\n"
        f".cfi_endproc; .size {name}, .-{name}\n"
        for name, body in functions.items()
    )
    (folder / "subject.s").write_text(f'.intel_syntax noprefix\n{text}.section .note.GNU-stack, "", @progbits\n')
    return folder / "subject.s"


def assembled(folder, flags="", **functions):
    """`subject` is called with 0 to 999 in training, and with up to 4999 afterwards."""
    program = build_text(folder / "program", _MAIN, f"gcc -O2 {source_of(folder, functions)} {flags}")
    return Trained(program, (), (("unseen",),))


def framed(body):
    return f"push rbx; .cfi_adjust_cfa_offset 8; {body}; pop rbx; .cfi_adjust_cfa_offset -8; ret"
