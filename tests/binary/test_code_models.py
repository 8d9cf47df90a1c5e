"""Builds whose code looks unlike the usual: the large code model, no start files, thunks against speculation, APX."""

import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import (
    Trained,
    behaviour,
    build,
    build_text,
    moved_code,
    reasons,
    sections,
    symbols,
    tool,
)

import hotfold
from hotfold.binary.arch.x86 import apx
from hotfold.binary.program import Program
from hotfold.binary.recover import recover

FIXED = "-fno-pie -no-pie"
COMMON = """
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#define APART __attribute__((noinline))
volatile long sink;
APART static long bystander(long x) { sink += x; return x % 5 ? x * 7 : sink & 3; }
long observe(int count);
int main(int count, char **words) {
    long sum = 0;
    for (long step = 0; step < 3000; step++) sum += bystander(step);
    printf("%ld %ld", sum, observe(count));
}
"""


def optimized(folder, source, command):
    """The output and the summary. The output behaves as the program does, in which `bystander` moves."""
    trained = Trained(build_text(folder / "program", COMMON + source, f"{command} -w"), (), (("unseen",),))
    output, result = trained.optimize()
    assert moved_code(output, "bystander")
    return output, result


def tour(folder, command):
    return Trained(build(folder / "tour", "tour.cpp", command), (), (("6000",),))


@pytest.mark.parametrize(
    "command", ["g++ -O0", "g++ -O2", f"g++ -O2 {FIXED}", "clang++-22 -O0 -fPIC", "clang++-22 -O2"]
)
def test_the_large_model_loses_no_function(command, tmp_path):
    trained = tour(tmp_path, f"{command} -mcmodel=large -s")
    _, result = trained.optimize()
    assert not result.declined and result.executed_covered > 0.99 and result.changes["calls_promoted"]
    assert "-O0" in command or followed_tables(trained.program) == 1


def followed_tables(path):
    program = Program.open(path)
    return sum(len(recover(program, part).tables) for part in program.functions())


@pytest.mark.parametrize("step", ["", "add %r8, %r15"], ids=["constant", "moves on"])
def test_a_table_is_followed_only_where_a_sum_gives_one_address(step, tmp_path):
    second = "1: .quad three-1b, one-1b" if step else ""  # It lies 16 bytes after the first.
    source = f"""
        long walk(long);
        asm(".text; .type walk, @function; walk: .cfi_startproc; push %r15; .cfi_adjust_cfa_offset 8; xor %eax, %eax;"
            "lea first-64(%rip), %r15; again: movabs $64, %rcx; add %r15, %rcx; mov %edi, %edx; and $1, %edx;"
            "add (%rcx,%rdx,8), %rcx; jmp *%rcx;"
            "one: add $1000, %rax; jmp next; two: add $2000, %rax; jmp next; three: add $4000, %rax; jmp next;"
            "next: movabs $16, %r8; {step}; sub $2, %edi; jge again;"
            "pop %r15; .cfi_adjust_cfa_offset -8; ret; .cfi_endproc; .size walk, .-walk;"
            ".section .rodata; .balign 8; first: .quad one-first, two-first; {second}; .text");
        long observe(int count) {{ return walk(2) + 3 * walk(3); }}
    """
    output, _ = optimized(tmp_path, source, "gcc -O1")
    assert moved_code(output, "walk") and followed_tables(tmp_path / "program") == (not step)


SUMMED = """
APART long cipher(long x) { return sink ^= x * 0x9e3779b1; }
APART long digest(const unsigned char *bytes, long size) {
    long sum = 0;
    while (size--) sum = sum * 31 + *bytes++;
    return sum;
}
void *volatile variable;
APART void note(void) { variable = cipher; }
APART void *getter(void) { return cipher; }
long observe(int count) { for (int step = 0; step < 500; step++) cipher(step); return note(), READ; }
"""


@pytest.mark.parametrize(
    ("command", "read"),
    [
        ("gcc -O0 -mcmodel=large", "*(unsigned char *)cipher"),
        ("gcc -O2 -fPIC -mcmodel=large", "digest((void *)cipher, 8)"),
        ("clang-22 -O1 -mcmodel=large", "digest(variable, 8)"),
        (f"gcc -O1 {FIXED} -mcmodel=large", "digest(getter(), 8)"),
        ("gcc -O1 -mfunction-return=thunk", "digest(getter(), 8)"),
    ],
)
def test_code_that_is_read_stays(command, read, tmp_path):
    assert "bytes" in reasons(optimized(tmp_path, SUMMED.replace("READ", read), command)[1])["cipher"]


@pytest.mark.parametrize("flags", ["-mcmodel=large", "-fPIC -Wa,-mrelax-relocations=no"])
def test_bounds_that_lie_in_the_got_are_seen(flags, tmp_path):
    source = """
        extern char __executable_start[], etext[];
        char *volatile caller;
        APART long judge(void) { return __executable_start <= caller && caller < etext; }
        APART long check(void) { caller = __builtin_return_address(0); return judge(); }
        long observe(int count) { return check() + 1; }
    """
    command = f"gcc -O2 -fuse-ld=gold {flags}"
    assert "bounds" in reasons(optimized(tmp_path, source, command)[1])["observe"]


def test_a_comparison_for_equality_is_no_bound_however_late_its_branch(tmp_path):
    source = """
        APART long first(long x) { return sink += x; }
        APART long between(long x) { return sink ^= x; }
        APART long last(long x) { return sink -= x; }
        long (*volatile latest)(long);
        long observe(int count) {
            long result = __builtin_return_address(0) != 0;
            latest = count > 1 ? first : last;
            asm volatile("cmp %1, latest(%%rip); .rept 12; mov %%rcx, %%rdx; .endr; sete %b0"
                         : "+r"(result) : "r"(first) : "rdx");
            return result + between(count);
        }
    """
    assert moved_code(optimized(tmp_path, source, "gcc -O2 -fno-toplevel-reorder")[0], "between")


BARE = """
__attribute__((noinline)) long step(long x) { return x % 3 ? x * 3 + 1 : x / 3; }
__attribute__((aligned(1))) void _start(void) {
    long sum = 0;
    for (long n = 0; n < 1000; n++) sum += step(n);
    __asm__ volatile("syscall" : : "a"(60), "D"(sum == 0));
}
"""


@pytest.mark.parametrize(
    "flags",
    [
        "-O2 -nostartfiles -Wl,--build-id=none",
        "-O2 -nostdlib -static -Wl,--build-id",
        "-O0 -nostartfiles -fuse-ld=mold",
        "-O2 -nostdlib -static-pie -fno-asynchronous-unwind-tables -Wl,--build-id=none",
    ],
)
def test_a_program_without_start_files_moves_its_entry(flags, tmp_path):
    program = build_text(tmp_path / "bare", BARE, f"gcc {flags}")
    output, result = Trained(program).optimize()
    assert moved_code(output, "_start") and moved_code(output, "step") and not result.declined
    assert hotfold.record_call_paths(program, tmp_path / "paths", ["{}"]).calls == 1001


def moved_lines(output):
    names = [f"-j{name}" for name in sections(output) if name in (".hotfold.hot", ".hotfold.warm", ".hotfold.cold")]
    text = re.findall(r"^ +\w+:\t(.*)", tool("objdump", "-d", "--no-show-raw-insn", *names, output), re.MULTILINE)
    return [" ".join(line.split()) for line in text]


@pytest.mark.parametrize("command", ["g++ -O2", "clang++-22 -O2"])
def test_a_trap_still_follows_each_return_and_indirect_jump(command, tmp_path):
    output, _ = tour(tmp_path, f"{command} -mharden-sls=all").optimize(tail_duplication="aggressive", tune="skylake")
    after = [other for one, other in pairwise(moved_lines(output)) if re.match(r"(\w+ )*(ret|jmp \*%)", one)]
    assert len(after) > 8 and set(after) == {"int3"}


@pytest.mark.parametrize(
    "command",
    [
        "g++ -O2 -mfunction-return=thunk -mindirect-branch=thunk -s",
        f"g++ -O2 -mfunction-return=thunk-inline -mindirect-branch=thunk-inline {FIXED}",
        "clang++-22 -O2 -mretpoline",  # Its thunk has no unwind entry, so only a symbol shows where it lies.
    ],
)
def test_thunks_move_and_still_guard(command, tmp_path):
    trained = tour(tmp_path, command)
    for options in ({}, {"split": "all", "tail_duplication": "aggressive", "tune": "skylake"}):
        output, result = trained.optimize(**options)
        assert result.executed_covered > 0.97, result.declined
        before = {one for one, other in pairwise(moved_lines(output)) if other.endswith("ret")}
        assert any(re.fullmatch(r"mov %\w+,\(%rsp\)", line) for line in before) or "inline" in command
        # Clang's flag guards only calls and jumps.
        assert "clang" in command or {line for line in before if not line.endswith(",(%rsp)")} == {"lea 0x8(%rsp),%rsp"}


def test_a_thunk_that_stays_counts_as_the_three_instructions_that_it_runs(tmp_path):
    source = "long observe(int count) { return 0; }"
    trained = Trained(build_text(tmp_path / "program", COMMON + source, "gcc -O2 -mfunction-return=thunk"))
    assert 0.8 < trained.optimize(skip=["__x86_return_thunk"])[1].executed_covered < 0.95


def test_call_paths_pass_through_thunks(tmp_path):
    source = "long (*volatile pointer)(long) = bystander; long observe(int count) { return pointer(count) + 1; }"
    recorded = {}
    for kind in ("keep", "thunk-inline"):
        program = build_text(tmp_path / kind, COMMON + source, f"gcc -O2 -mfunction-return={kind}")
        recorded[kind] = hotfold.record_call_paths(program, tmp_path / f"{kind}.paths", ["{}"])
    plain, guarded = recorded.values()
    assert not guarded.declined and (guarded.calls, guarded.paths) == (plain.calls, plain.paths)
    assert guarded.instructions - plain.instructions == 2 * plain.calls


@pytest.mark.parametrize(
    ("offset", "damage"), [(0, b"\xc3"), (5, b"\x90\x90"), (16, b"\x10")], ids=["plain return", "trap", "stack"]
)
def test_the_verifier_rejects_a_changed_thunk(offset, damage, tmp_path):
    source = COMMON + "long observe(int count) { return 0; }"
    program = build_text(tmp_path / "program", source, "gcc -O2 -mfunction-return=thunk-inline")
    output, _ = Trained(program).optimize(only=["bystander"])
    data = bytearray(output.read_bytes())
    start = data.index(b"\xe8\x07\0\0\0\xf3\x90", sections(output)[".hotfold.hot"].sh_offset) + offset
    data[start : start + len(damage)] = damage
    output.write_bytes(data)
    with pytest.raises(hotfold.HotfoldError, match="in bystander"):
        hotfold.verify(program, output)


# No CPU here need run these: `newer` is never called.
APX = r"""
APART long named(long x) { return sink += x * 3; }
APART long caller(long x);
long (*volatile stored)(long) = named;
long newer(void *);
asm(".text; .type newer, @function; newer: .cfi_startproc; add $300, %rbx, %r20; CODE; ret; .cfi_endproc;"
    ".size newer, .-newer");
APART long caller(long x) { return x > 99 ? newer(ARGUMENT) + 1 : sink++; }
long observe(int count) { return named(count) + caller(count); }
"""


@pytest.mark.parametrize(
    ("flags", "code", "argument", "staying"),
    [
        ("", "movzbl named+2(%rip), %r17d", "0", "named"),
        ("", "ccmpeq {dfv=} $0x1234, named+1(%rip)", "0", "named"),
        ("", "sub stored(%rip), %rdi, %r16", "0", "named"),
        (FIXED, "mov $named, %r18d", "0", "named"),
        ("", "mov (%rdi), %r16", "named", "named"),
        ("", "cmp (%rsp), %r16", "0", "caller"),
    ],
    ids=["REX2", "EVEX", "pointer", "constant", "argument", "return address"],
)
def test_apx_is_named_and_hides_no_reference(flags, code, argument, staying, tmp_path):
    source = COMMON + APX.replace("CODE", code).replace("ARGUMENT", argument)
    trained = Trained(build_text(tmp_path / "program", source, f"clang-22 -O1 -w {flags}"))
    output, result = trained.optimize()
    assert reasons(trained.instrumented)["newer"] == "it uses instructions of APX, which the decoder does not know"
    assert staying in reasons(trained.instrumented) and moved_code(output, "bystander")
    assert moved_code(output, ({"named", "caller"} - {staying}).pop()) and staying in reasons(result)


def test_apx_instructions_have_the_lengths_that_llvm_finds(tmp_path):
    program = build(tmp_path / "program", "interpreters.c", "clang-22 -O2 -mapxf -mapx-features=cf -march=x86-64-v4 -w")
    listing = tool("llvm-objdump-22", "-d", "--no-show-raw-insn", "-j.text", program)
    text, code = sections(program)[".text"], Program.open(program).file
    instructions, unknown = apx.decode_with_stand_ins(code.read(text.sh_addr, text.sh_size), text.sh_addr)
    assert [each.ip for each in instructions] == [int(each, 16) for each in re.findall(r"(?m)^ +(\w+):", listing)]
    assert len(unknown) > 10


@settings(max_examples=100, derandomize=True)
@given(st.lists(st.sampled_from([b"\x62", b"\xd5", b"\x66"]) | st.binary(max_size=6)).map(b"".join))
def test_stand_ins_cover_any_bytes_once(data):
    instructions, _ = apx.decode_with_stand_ins(data, 0x1000)
    ends = [0x1000, *(each.next_ip for each in instructions)]
    assert [each.ip for each in instructions] == ends[:-1] and ends[-1] == 0x1000 + len(data)


@pytest.mark.parametrize("loader", ["/lib/ld-musl-x86_64.so.1", "/lib64/ld-linux-x86-64.so.2"])
def test_a_dynamic_loader_is_refused(loader, tmp_path):
    with pytest.raises(hotfold.HotfoldError, match="is the dynamic loader"):
        hotfold.instrument(loader, tmp_path / "copy", tmp_path / "counts")
    assert not list(tmp_path.iterdir())


def test_a_program_that_musl_loads_is_optimized(tmp_path):
    output, _ = optimized(tmp_path, "long observe(int count) { return count; }", "musl-gcc -O2")
    assert b"ld-musl" in output.read_bytes() and "bystander" in symbols(output) and behaviour(output)[0] == 0
