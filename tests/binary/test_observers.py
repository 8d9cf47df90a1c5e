"""Programs that depend on more than most: on labels, on registers that the ABI leaves free, on their pointers' bits."""

import pytest
from rewriting import Trained, build_text, reasons, sections, stripped, symbols

import hotfold
from hotfold.binary.recover import patches, tables

STEPS = """
int main(int count) {
    unsigned char code[] = {0, 2, count > 1, 4, 3};
    unsigned sum = 1;
    for (int step = 0; step < 9000; step++) sum = run(code, sum, step);
    return !__builtin_printf("%x", sum);
}
"""
OFFSETS = """
#define NEXT goto *(&&twice + offsets[*code++])
__attribute__((noipa)) unsigned run(unsigned char *code, unsigned x, unsigned y) {
    static const TYPE offsets[] = {0, &&once - &&twice, &&triple - &&twice, &&end - &&twice, &&triple - &&twice};
    NEXT; twice: x += y; once: x += y; NEXT; triple: x *= 3; NEXT; end: return x;
}
"""
SWITCH = """
__attribute__((noipa)) unsigned run(unsigned char *code, unsigned x, unsigned y) {
    for (;;) switch (*code++) {
        case 0: x += y; case 1: x += y; break; case 2: x *= 3; break; case 3: return x; case 4: x ^= y; case 5: x--;
    }
}
"""
POINTERS = """
extern char __executable_start[], etext[];
int add(int x) { return x + 1; } int triple(int x) { return x * 3; } int mix(int x) { return x ^ 5; }
int (*volatile hook)(int) = mix;
int forward(int x) { return hook(x * 7 + 3); }
int (*volatile table[])(int) = {add, triple, forward};
GLOBALS;
int main(void) {
    unsigned sum = 0;
    for (int step = 0; step < 9000; step++) sum += table[step % 3](step);
    return !__builtin_printf("%x %d", sum, FACT);
}
"""
FAULTS = """
#define _GNU_SOURCE
#include <signal.h>
#include <unistd.h>
extern char at[], to[];
extern int __start_fixups[];
__attribute__((noipa)) int peek(int *place) {
    int value = -1;
    asm volatile("at: movl (%1), %0; to: ; " TABLE : "+r"(value) : "r"(place));
    return value * 3 + 1;
}
void on_fault(int number, siginfo_t *info, void *context) {
    greg_t *counter = ((ucontext_t *)context)->uc_mcontext.gregs + REG_RIP;
    if (*counter != (long)AT) _exit(9);
    *counter += 2;
}
int main(int count) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
    return !__builtin_printf("%d", peek(count > 1 ? 0 : &count));
}
"""


def trained(folder, source, command, strip=stripped):
    return Trained(strip(build_text(folder / "program", source, f"{command} -w")), (), (("unseen",),))


@pytest.mark.parametrize(
    ("source", "flags"),
    [*((OFFSETS, f"-DTYPE={name}") for name in ("char", "short", "long")), (SWITCH, "-mcmodel=large -fPIE")],
    ids=["char", "short", "long", "large model"],
)
def test_no_patch_covers_a_label_that_is_an_offset(source, flags, tmp_path, monkeypatch):
    monkeypatch.setattr(tables.TableFinder, "discover", lambda finder: None)  # As where a table's address is spilled.
    subject = trained(tmp_path, source + STEPS, f"gcc -O2 {flags}")
    output, result = subject.optimize()
    assert f"func_{symbols(tmp_path / 'program')['run'][0]:x}" in symbols(output)
    if source is SWITCH:  # No case has room for a patch, so the loop stays in the old code.
        assert result.executed_covered < 0.8


def test_the_verifier_knows_that_too(tmp_path, monkeypatch):
    subject = trained(tmp_path, OFFSETS + STEPS, "gcc -O2 -DTYPE=char")
    monkeypatch.setattr(patches.PatchPlanner, "_has_room", lambda planner, index: True)
    result = hotfold.optimize(subject.program, tmp_path / "out", profiles=[subject.profile])
    assert any("failed the check" in each.reason and "patch" in each.reason for each in result.declined)
    subject.check(tmp_path / "out")


def test_an_argument_in_r11_survives_promotion(tmp_path):
    names = "abcdefghij"
    parameters = ", ".join(f"long {name}" for name in names)
    source = f"""
        #define HANDLER(name) __attribute__((preserve_none)) long name(char *code, {parameters})
        typedef HANDLER((*handler));
        extern handler handlers[];
        HANDLER(step) {{ [[clang::musttail]] return handlers[*code](code + 1, 1 + {", ".join(names)}); }}
        HANDLER(stop) {{ return {" + ".join(names)}; }}
        handler handlers[] = {{step, stop}};
        char code[9000] = {{[8999] = 1}};
        int main(void) {{ return !__builtin_printf("%ld", handlers[0](code, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9)); }}
    """
    assert trained(tmp_path, source, "clang-22 -O2").optimize()[1].changes["calls_promoted"] == 1


@pytest.mark.parametrize(
    ("command", "declarations", "fact"),
    [
        ("clang-22 -O2 -fsanitize=kcfi", "", "1"),
        ("clang-22 -O2 -fsanitize=cfi-icall -flto -fvisibility=hidden -fuse-ld=lld", "", "1"),
        ("gcc -O2", "char *volatile tagged = (char *)forward + 1", "tagged - 1 == (char *)table[2]"),
        ("gcc -O2", "", "(char *)table[0] < etext"),
    ],
    ids=["kcfi", "cfi", "tag", "etext"],
)
def test_pointers_that_are_looked_at_stay(command, declarations, fact, tmp_path):
    source = POINTERS.replace("GLOBALS", declarations).replace("FACT", fact)
    for subject in (trained(tmp_path, source, command), trained(tmp_path, source, command, lambda path: path)):
        assert subject.expected[()][1].endswith(b" 1")
        assert subject.optimize()[1].functions_rewritten >= 4
        assert subject.optimize(redirect_pointers=True)[1].functions_rewritten >= 4


@pytest.mark.parametrize(
    ("command", "table", "at"),
    [
        (
            "gcc -O2",
            r'".pushsection fixups, \"a\"; .long at - .; .popsection"',
            "((char *)__start_fixups + *__start_fixups)",
        ),
        ("gcc -O2 -no-pie -fno-pie", '""', "at"),
        ("gcc -O2", '""', "at"),
    ],
    ids=["table", "constant", "operand"],
)
def test_an_instruction_that_a_fault_handler_knows_stays(command, table, at, tmp_path):
    subject = trained(tmp_path, FAULTS.replace("TABLE", table).replace(")AT", f"){at}"), command, lambda path: path)
    assert subject.expected[("unseen",)][:2] == (0, b"-2")
    assert "inside it" in reasons(subject.optimize()[1])["peek"]


def test_no_patch_reaches_into_the_next_section(tmp_path):
    source = """
        asm(".section last, \\"ax\\"; .p2align 4; tiny: .cfi_startproc; ret; .cfi_endproc; .text");
        void tiny(void);
        int main(void) { tiny(); }
    """
    subject = trained(tmp_path, source, "gcc -O2")
    layout = sections(subject.program)
    assert layout[".fini"].sh_addr - layout["last"].sh_addr == 4
    assert subject.optimize()[1].functions_rewritten == 2
