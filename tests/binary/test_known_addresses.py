"""Programs that know addresses in their own code. What they observe stays, and the rest still moves."""

import pytest
from rewriting import Trained, behaviour, build_text, moved_code, reasons, sections, stripped, symbols, tool

import hotfold

FIXED = "-fno-pie -no-pie"
# Each program has a hot `bystander`, which nothing observes.
COMMON = """
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>
#define APART __attribute__((noinline))
volatile long sink;
APART long bystander(long x) { sink += x; return x % 5 ? x * 7 : sink & 3; }
long observe(int count);
int main(int count, char **words) {
    long sum = 0;
    for (long step = 0; step < 3000; step++) sum += bystander(step);
    printf("%ld %ld", sum, observe(count));
}
"""


def in_order(command):
    """Clang keeps the order of the source anyway."""
    return command + " -fno-toplevel-reorder" * command.startswith("gcc")


class Subject:
    """A stripped program, whose functions are still known by their names."""

    def __init__(self, folder, source, command, **settings):
        named = build_text(folder / "program", COMMON + source, f"{command} -w")
        self.addresses = {name: address for name, (address, _) in symbols(named).items()}
        self.trained = Trained(stripped(named), (), (("unseen",),))
        self.output, self.result = self.trained.optimize(**settings)
        self.printed = self.trained.expected[("unseen",)][1].split()[-1].decode()
        assert self.has_moved("bystander")

    def has_moved(self, name):
        return f"func_{self.addresses[name]:x}" in symbols(self.output)

    def reason(self, name):
        assert not self.has_moved(name)
        return next(each.reason for each in self.result.declined if each.address == self.addresses[name])


SAFEPOINTS = r"""
extern const ENTRY safepoints[];
long found;
char *volatile seen;
APART void look_up(void) { for (int row = 0; row < 2; row++) found += READ == seen; }
APART void poll(void) { seen = __builtin_return_address(0); look_up(); }
void (*volatile poller)(void) = poll;
#define SCRATCH "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "memory"
#define POLL(name) asm volatile("call *poller(%%rip); " #name ":" ::: SCRATCH)
APART long mutator(int kind) {
    switch (kind) {
        case 0: POLL(first); return bystander(1) + 1;
        case 1: return bystander(7) * 3;
        case 2: POLL(second); return bystander(2) - 4;
        case 3: return bystander(9) ^ 5;
        case 4: return bystander(4) << 2;
        case 5: return bystander(3) >> 1;
    }
    return 0;
}
long observe(int count) { for (int step = 0; step < 600; step++) mutator(step % 6); return found; }
"""


@pytest.mark.parametrize(
    ("flags", "entry", "read", "table"),
    [
        ("", "long", "(char *)safepoints[2 * row]", ".data; .p2align 3; safepoints: .quad first, 33, second, 17"),
        (FIXED, "long", "(char *)safepoints[2 * row]", ".data; .p2align 3; safepoints: .quad first, 33, second, 17"),
        (FIXED, "long", "(char *)safepoints[row]", ".data; .p2align 3; .byte 1; safepoints: .quad first, second"),
        (FIXED, "int", "(char *)(long)safepoints[row]", ".data; .p2align 2; safepoints: .long first, second"),
        ("", "int", "(char *)&safepoints[row] + safepoints[row]", ".data; safepoints: .long first - ., second - ."),
        (
            "",
            "int",
            "(char *)safepoints + safepoints[row]",
            ".section .rodata; .p2align 2; safepoints: .long first - safepoints, second - safepoints",
        ),
    ],
    ids=["pointers", "numbers", "unaligned", "short", "from itself", "from its table"],
)
def test_return_addresses_in_a_table(flags, entry, read, table, tmp_path):
    source = SAFEPOINTS.replace("ENTRY", entry).replace("READ", read) + f'asm("{table}; .text");'
    subject = Subject(tmp_path, source, f"gcc -O2 {flags}")
    assert subject.printed == "200" and "inside it" in subject.reason("mutator")


def test_ocaml_collects_garbage_while_its_runtime_moves(tmp_path):
    source = """
        type token = Plus | Minus | Times | Twice | Number of int | Group of token list
        let rec make n = match n mod 7 with
          | 0 -> Plus | 1 -> Minus | 2 -> Times | 3 -> Twice | 4 -> Number n
          | _ -> Group (List.init (n mod 4) (fun i -> make (n / 3 + i)))
        let rec simplify = function
          | Plus -> Group [Number 1] | Minus -> Number (-1) | Times -> Group [Plus; Twice] | Twice -> Number 2
          | Number n -> Group [Number (n / 2); Minus] | Group tokens -> Group (List.map simplify tokens)
        let () = let size = if Array.length Sys.argv > 1 then 100000 else 500 in
          let all = Array.init size (fun n -> simplify (simplify (make n))) in
          print_int (Array.fold_left (fun sum each -> sum + Hashtbl.hash each) 0 all)
    """
    program = build_text(tmp_path / "tokens", source, "ocamlopt", ".ml")
    output, result = Trained(program, (), (("more",),)).optimize()
    assert any("simplify" in name for name in reasons(result))
    assert moved_code(output, "caml_hash")


@pytest.mark.parametrize("flags", ["", FIXED, f"{FIXED} -static"])
def test_hardened_code_compares_its_return_addresses(flags, tmp_path):
    source = """
        long weights[16] = {3, 1, 4, 1, 5, 9, 2, 6};
        APART long inner(long x) { return weights[x & 15]; }
        APART long observe(int count) {
            long sum = 0;
            for (int step = 0; step < 800; step++) sum += inner(step) * weights[(sum + step) & 7];
            return sum;
        }
    """
    assert "program counter" in Subject(tmp_path, source, f"clang-22 -O2 -mspeculative-load-hardening {flags}").reason(
        "observe"
    )


@pytest.mark.parametrize(
    ("data", "mark"),
    [
        ("", "(long)faulting"),
        (".pushsection .data; .p2align 3; marks: .quad faulting; .popsection", "marks[0]"),
        (".pushsection .rodata; .byte 1; marks: .quad faulting; .popsection", "marks[0]"),
    ],
    ids=["constant", "word", "unaligned word"],
)
def test_a_mark_in_a_stripped_fixed_address_file(data, mark, tmp_path):
    source = f"""
        extern char faulting[]; extern long marks[];
        APART int probe(int *place) {{
            int value = 41;
            asm volatile("faulting: movl (%1), %0; {data}" : "+a"(value) : "D"(place));
            return value + 1;
        }}
        void skip(int number, siginfo_t *info, ucontext_t *context) {{
            if (context->uc_mcontext.gregs[REG_RIP] != {mark}) _exit(7);
            context->uc_mcontext.gregs[REG_RIP] += 2;
        }}
        long observe(int count) {{
            sigaction(SIGSEGV, &(struct sigaction){{.sa_sigaction = (void *)skip, .sa_flags = SA_SIGINFO}}, 0);
            return probe(count > 1 ? 0 : &count);
        }}
    """
    subject = Subject(tmp_path, source, f"gcc -O2 {FIXED}")
    assert subject.printed == "42" and "inside it" in subject.reason("probe")


@pytest.mark.parametrize("before", [".byte 0x06", ".byte 0xb8"], ids=["invalid", "swallows the instruction"])
@pytest.mark.parametrize(("flags", "load"), [("", "lea inside(%rip), %rax"), (FIXED, "mov $inside, %eax")])
def test_a_mark_that_only_undecodable_code_names(before, flags, load, tmp_path):
    source = f"""
        char *where(void);
        asm(".text; .p2align 4; where: .cfi_startproc; jmp 1f; {before}; 1: {load}; ret; nop; nop; nop; .cfi_endproc");
        void *volatile caller;
        APART long is_known(void) {{ caller = __builtin_return_address(0); return caller == where(); }}
        APART long observe(int count) {{
            long same;
            asm volatile("push %%rax; call is_known; inside: pop %%rcx" : "=a"(same) :: "rcx", "rdx", "memory");
            return same;
        }}
    """
    subject = Subject(tmp_path, source, f"gcc -O2 {flags}")
    assert subject.printed == "1" and "address" in subject.reason("observe")


def test_bytes_that_only_undecodable_code_reads(tmp_path):
    source = """
        int peek(void);
        asm(".text; .p2align 4; peek: .cfi_startproc; jmp 1f; .byte 6;"
            "1: mov read_from(%rip), %eax; ret; .cfi_endproc");
        APART long read_from(long x) { return sink += x * 77; }
        long observe(int count) { return read_from(count) + peek(); }
    """
    assert "bytes" in Subject(tmp_path, source, "gcc -O2").reason("read_from")


MEMBERS = """
long inside;
APART void check(void);
PLACE APART long member(long x) { check(); return sink += x; }
PLACE APART long last(long x) { return sink ^= x; }
char *volatile caller;
APART void judge(void) { inside += LOW <= caller && caller < HIGH; }
APART void check(void) { caller = __builtin_return_address(0); judge(); }
long observe(int count) { for (int step = 0; step < 500; step++) member(step); return inside; }
"""


@pytest.mark.parametrize("command", ["gcc -O0", f"gcc -O2 {FIXED}", "clang-22 -O2 -fPIC -fuse-ld=lld"])
@pytest.mark.parametrize(
    ("place", "low", "high"),
    [
        ('__attribute__((section("arena")))', "__start_arena", "__stop_arena"),
        ('__attribute__((section(".text.arena")))', "(char *)member", "(char *)last"),
    ],
    ids=["section", "functions"],
)
def test_a_return_address_is_compared_with_bounds(command, place, low, high, tmp_path):
    source = MEMBERS.replace("PLACE", place).replace("LOW", low).replace("HIGH", high)
    subject = Subject(tmp_path, "extern char __start_arena[], __stop_arena[];" + source, in_order(command))
    assert subject.printed == "500" and "bounds" in subject.reason("member")


@pytest.mark.parametrize("command", ["gcc -O2", f"gcc -O0 {FIXED}", "gcc -O2 -fuse-ld=gold"])
def test_a_return_address_is_compared_with_the_end_of_all_code(command, tmp_path):
    source = MEMBERS.replace("PLACE", "").replace("LOW", "__executable_start").replace("HIGH", "etext")
    subject = Subject(tmp_path, "extern char __executable_start[], etext[];" + source, command)
    assert subject.printed == "500" and "bounds" in subject.reason("member")


@pytest.mark.parametrize("command", ["gcc -O0", "gcc -O2", f"clang-22 -O2 {FIXED}"])
def test_a_return_address_is_compared_with_anything(command, tmp_path):
    source = """
        struct { char *start; long size; } *owner;
        APART long is_owned(void) {
            return (unsigned long)((char *)__builtin_return_address(0) - owner->start) < owner->size;
        }
        APART long owned(long x) { return sink = is_owned(); }
        long observe(int count) {
            owner = sbrk(16);
            owner->start = (char *)owned;
            owner->size = 32;
            return owned(count);
        }
    """
    subject = Subject(tmp_path, source, command)
    assert subject.printed == "1" and "compares its return address" in subject.reason("owned")


def test_a_handler_knows_a_function_by_its_first_instruction(tmp_path):
    source = """
        __attribute__((noipa)) long fetch(long *place) { return *place * 12345; }
        long missing(void) { return 77; }
        void on_fault(int number, siginfo_t *info, ucontext_t *context) {
            if (context->uc_mcontext.gregs[REG_RIP] != (long)fetch) _exit(7);
            context->uc_mcontext.gregs[REG_RIP] = (long)missing;
        }
        long observe(int count) {
            sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = (void *)on_fault, .sa_flags = SA_SIGINFO}, 0);
            return fetch(count > 1 ? 0 : &(long){1});
        }
    """
    subject = Subject(tmp_path, source, "gcc -O2")
    assert subject.printed == "77" and "its address" in subject.reason("fetch")


MODULE = """
#define IN_MODULE __attribute__((section(".text.module"))) APART
IN_MODULE long module_start(long x) { return sink += 3 * x; }
IN_MODULE long cipher(long x) { return sink ^= x * 0x9e3779b1; }
IN_MODULE long module_end(long x) { return sink -= x; }
APART long digest(const unsigned char *bytes, long size) {
    long sum = 0;
    while (size--) sum = sum * 31 + *bytes++;
    return sum & 0xffff;
}
APART long digest_to(const unsigned char *at, const unsigned char *end) {
    long sum = 0;
    while (at != end) sum += *at++;
    return sum;
}
struct { void *start, *end; } regions[] = {{module_start, module_end}, {module_end, module_end}};
void *volatile low, *volatile high;
APART void note_bounds(void) { low = module_start, high = module_end; }
APART void *start_of(void) { return module_start; }
APART void *end_of(void) { return module_end; }
long observe(int count) { for (int step = 0; step < 500; step++) cipher(step); return SUM; }
"""


@pytest.mark.parametrize("command", [f"gcc -O0 {FIXED}", "gcc -O2 -fno-ipa-cp", f"clang-22 -O1 {FIXED}"])
@pytest.mark.parametrize(
    "checksum",
    [
        "digest((void *)module_start, (char *)module_end - (char *)module_start)",
        "digest_to((void *)module_start, (void *)module_end)",
        "digest(start_of(), (char *)end_of() - (char *)start_of())",
        "digest((void *)module_start, 60)",
        "digest_to(regions[count > 9].start, regions[count > 9].end)",
        "(note_bounds(), digest_to(low, high))",
    ],
    ids=["length", "end", "getters", "constant", "table", "variables"],
)
def test_a_module_sums_its_own_code(command, checksum, tmp_path):
    subject = Subject(tmp_path, MODULE.replace("SUM", checksum), in_order(command))
    assert subject.reason("cipher").startswith("the program")


def test_a_module_with_a_sum_of_its_file_is_refused(tmp_path):
    library = build_text(tmp_path / "libsum.so.1", "int cipher(int x) { return x ^ 7; }", "gcc -O2 -shared")
    (tmp_path / ".libsum.so.1.hmac").write_text(tool("sha256sum", library))
    with pytest.raises(hotfold.HotfoldError, match="sum of its own file"):
        hotfold.instrument(library, tmp_path / "out", tmp_path / "counts")


def test_functions_between_two_that_tell_their_own_addresses_stay(tmp_path):
    source = """
        #define IN_ORDER __attribute__((section(".text.hidden"), noipa))
        struct { void *low, *high; } bounds;
        long inside;
        void *volatile caller;
        APART void check(void) {
            caller = __builtin_return_address(0);
            inside += bounds.low < caller && caller < bounds.high;
        }
        IN_ORDER void mark_low(void) { bounds.low = mark_low; }
        IN_ORDER long before(long x) { return sink += x; }
        IN_ORDER long hidden(long x) { check(); return sink += x; }
        IN_ORDER long after(long x) { return sink -= x; }
        IN_ORDER void mark_high(void) { bounds.high = mark_high; }
        long observe(int count) { mark_low(); mark_high(); hidden(count); return inside; }
    """
    subject = Subject(tmp_path, source, "gcc -O2 -fno-toplevel-reorder")
    assert subject.printed == "1" and "bounds" in subject.reason("hidden")


def test_the_code_that_ends_a_signal_stays(tmp_path):
    source = """
        #include <execinfo.h>
        void leave(void);
        asm(".text; nop; .type leave, @function; leave: mov $15, %rax; syscall; .size leave, .-leave");
        long frames;
        void on_signal(int number) { frames = backtrace((void *[64]){0}, 64); }
        long observe(int count) {
            long action[4] = {(long)on_signal, 0x4000000, (long)leave};
            syscall(13, SIGUSR2, action, 0, 8);
            raise(SIGUSR2);
            return frames;
        }
    """
    trained = Trained(build_text(tmp_path / "program", COMMON + source, "gcc -O2 -w"))
    assert int(trained.expected[()][1].split()[1]) > 4
    assert "by its bytes" in reasons(trained.optimize()[1])["leave"]


@pytest.mark.parametrize("command", ["gcc -O2", "gcc -Os -static", f"gcc -O2 -mcmodel=large {FIXED}", "clang-22 -O1"])
def test_split_stacks_grow(command, tmp_path):
    source = """
        APART long dive(long depth) {
            volatile long cells[40];
            cells[depth & 7] = depth;
            return depth ? dive(depth - 1) + cells[depth & 7] : 0;
        }
        __attribute__((no_split_stack)) long observe(int count) { return dive(count > 1 ? 20000 : 3); }
    """
    named = build_text(tmp_path / "program", COMMON + source, f"{command} -w -fsplit-stack")
    _, result = Trained(stripped(named), (), (("deep",),)).optimize()
    assert "it calls code that" in {each.address: each.reason for each in result.declined}[symbols(named)["dive"][0]]


def test_gprof_counts_the_same_calls(tmp_path):
    program = build_text(tmp_path / "program", COMMON + "long observe(int count) { return 0; }", "gcc -O2 -pg")
    hotfold.instrument(program, tmp_path / "counting", tmp_path / "counts")
    for each in (program, tmp_path / "counting"):
        tool(each, cwd=tmp_path)
        rows = [line.split() for line in tool("gprof", "-bp", program, cwd=tmp_path).splitlines()]
        assert [row[3] for row in rows if row[-1:] == ["bystander"]] == ["3000"]


@pytest.mark.parametrize("flags", ["-shared-libphobos", "-static-libphobos -s"])
def test_d_chains_exceptions_that_meet_in_one_function(flags, tmp_path):
    source = """
        import core.stdc.stdio;
        pragma(inline, false) void fail(string text) { throw new Exception(text); }
        pragma(inline, false) int attempt(int step, bool twice) {
            try {
                scope(exit) if (twice && step == 7) fail("and again");
                if (step % 7 == 0) fail("once");
                return 0;
            } catch (Exception first) { return cast(int)first.msg.length + 100 * (first.next !is null); }
        }
        void main(string[] words) {
            int sum;
            foreach (step; 0 .. 300) sum += attempt(step, words.length > 1);
            printf("%d", sum);
        }
    """
    trained = Trained(build_text(tmp_path / "chain", source, f"gdc -O2 {flags}", ".d"), (), (("twice",),))
    assert trained.expected[("twice",)][1] == b"272"
    for split in ("cold", "all"):
        assert trained.optimize(split=split)[1].executed_covered > 0.95


HOOKS = """
APART long quote(long x) { sink++; return x * 9 + x / 3; }
APART long stub(long x) { return 2; }
void *volatile pair[] = {quote, stub};
APART void install(volatile int slot) {
    char *entry = (char *)((long)pair[slot] ^ slot), jump[5] = {0xe9};  /* No analysis follows it through that. */
    *(int *)(jump + 1) = ((long)pair[slot + 1] ^ slot) - (long)entry - 5;
    UNPROTECT((long)entry & -4096, 8192, 7);
    memcpy(entry, jump, 5);
}
long observe(int count) {
    long sum = 0;
    if (count > 1) install(0);
    for (long step = 0; step < 5000; step++) sum += quote(step) + ((long (*)(long))pair[0])(step);
    return sum;
}
"""
RAW = '({ long result; asm volatile("syscall" : "=a"(result) : "a"(10), "D"(a), "S"(b), "d"(c) : "rcx", "r11"); })'


@pytest.mark.parametrize(
    ("unprotect", "flags"),
    [("mprotect(a, b, c)", ""), ("mprotect(a, b, c)", "-static"), ("syscall(10, a, b, c)", FIXED), (RAW, "")],
    ids=["import", "static", "by number", "raw"],
)
def test_a_hook_sees_every_call(unprotect, flags, tmp_path):
    subject = Subject(tmp_path, f"#define UNPROTECT(a, b, c) {unprotect}\n{HOOKS}", f"gcc -O2 -fno-ipa-ra {flags}")
    assert subject.printed == "20000" and subject.has_moved("quote")


def test_a_library_hooks_the_function_that_it_is_given(tmp_path):
    library = """
        #include <sys/mman.h>
        void silence(char *entry) { mprotect((void *)((long)entry & -4096), 8192, 7); *(int *)entry = 0xc3c031; }
    """
    source = """
        APART long noisy(long x) { return sink += x; }
        long observe(int count) {
            long sum = 0;
            if (count > 1) silence(noisy);
            for (int i = 0; i < 999; i++) sum += noisy(i);
            return sum;
        }
    """
    build_text(tmp_path / "libhook.so", library, "gcc -O2 -shared -fPIC")
    assert Subject(tmp_path, source, f"gcc -O2 -fno-ipa-ra {tmp_path}/libhook.so").printed == "0"


@pytest.mark.parametrize("command", ["gcc -O2", "gcc -O2 -fcf-protection", f"clang-22 -O2 {FIXED}"])
def test_a_tracer_finds_its_no_operations(command, tmp_path):
    source = """
        extern unsigned char *__start___patchable_function_entries[];
        __attribute__((patchable_function_entry(5))) APART long traced(long x) { return sink += x; }
        long observe(int count) { traced(count); return *__start___patchable_function_entries[0] != 0xe9; }
        void *end_of_entries(void) {
            extern char __stop___patchable_function_entries[];
            return __stop___patchable_function_entries;
        }
    """
    subject = Subject(tmp_path, source, command)
    assert subject.printed == "1" and "may patch" in subject.reason("traced")


@pytest.mark.parametrize("flags", ["", FIXED])
def test_a_constant_table_of_labels_is_changed(flags, tmp_path):
    source = """
        APART long interpret(const unsigned char *code, int is_swapped) {
            static void *const labels[] = {&&add, &&double_, &&stop, &&stop};
            long value = 1;
            if (is_swapped) {
                mprotect((void *)((long)labels & -4096), 4096, 3);
                *(void *volatile *)&labels[1] = &&add;
            }
            goto *labels[*code++ & 3];
            add: value += 3; goto *labels[*code++ & 3];
            double_: value *= 2; goto *labels[*code++ & 3];
            stop: return value;
        }
        long observe(int count) { return interpret("\\0\\1\\1\\0\\2", count > 1); }
    """
    subject = Subject(tmp_path, source, f"gcc -O2 -fno-ipa-cp {flags}")
    assert subject.printed == "13" and subject.has_moved("interpret")


def test_function_pointers_keep_their_order_unless_asked(tmp_path):
    source = """
        APART long usual(long x) { return sink -= x; }
        APART long rare(long x) { return sink += x; }
        long (*volatile steps[])(long) = {usual, rare};
        long observe(int count) {
            for (int i = 0; i < 999; i++) steps[0](i);
            return ((long)steps[0] ^ count > 9) < ((long)steps[1] ^ count > 9);
        }
    """
    subject = Subject(tmp_path, source, "gcc -O2 -fno-toplevel-reorder")
    assert subject.printed == "1" and subject.has_moved("usual")
    settings = hotfold.Settings(redirect_pointers=True)
    hotfold.optimize(subject.trained.program, tmp_path / "asked", profiles=[subject.trained.profile], settings=settings)
    assert behaviour(tmp_path / "asked")[1].endswith(b" 0")


def test_nothing_is_guessed_from_a_name(tmp_path):
    source = """
        APART static long start(long) asm("engine.cold.start");
        APART static long start(long x) { return sink += x; }
        APART long caml_lookalike(long x) { return sink ^= x; }
        long observe(int count) { return start(count) + caml_lookalike(count); }
    """
    program = build_text(tmp_path / "program", COMMON + source, "gcc -O2 -fno-asynchronous-unwind-tables")
    output, _ = Trained(program).optimize()
    for name in ("engine.cold.start", "caml_lookalike"):
        assert symbols(output)[name][0] >= sections(output)[".hotfold.hot"].sh_addr


def test_a_cold_part_that_starts_with_a_nop_is_no_patchable_entry(tmp_path):
    source = """
        #include <sys/mman.h>
        asm(".section .text.unlikely; .type cold, @function; cold: .cfi_startproc; .cfi_def_cfa_offset 16;"
            "nop; .Lback: jmp .Lresume; .cfi_endproc; .text; .p2align 4; .globl split; .type split, @function;"
            "split: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; cmp $9, %edi; je .Lback;"
            ".Lresume: pop %rbx; .cfi_def_cfa_offset 8; ret; .cfi_endproc");
        void split(int);
        int main(int count, char **words) { split(count); return count > 5 && mprotect(words, 1, 7); }
    """
    output, _ = Trained(build_text(tmp_path / "program", source)).optimize()
    assert moved_code(output, "split")


def test_a_code_generator_only_measures_its_distance_to_a_function(tmp_path):
    source = """
        char buffer[8];
        APART long helper(long x) { return sink += x; }
        APART long displacement(char *volatile place) { return (char *)helper - place; }
        long observe(int count) { return helper(count) + (displacement(buffer) < 0); }
    """
    assert Subject(tmp_path, source, "gcc -O2").has_moved("helper")
