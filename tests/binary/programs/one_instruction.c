// Runs single instructions. Each request on standard input gets an answer on standard output.
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, FIRST_ADDRESS = 0x10000, PAGES = 256, CODE_BYTES = 16 };
struct { uint64_t registers[16], flags, other; } state;  // `other` is a hash of memory and vector registers.
uint64_t saved_stack;
static _Alignas(16) struct { unsigned char control[32], registers[384], rest[96]; } vectors, fresh_vectors;
static sigjmp_buf on_fault;

extern unsigned char slot[CODE_BYTES];
void run_slot(void);
#define NAMES "rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15"
asm(".section .slot, \"awx\"; run_slot:\n"
    ".irp name, rbx, rbp, r12, r13, r14, r15; push %\\name; .endr\n"
    "mov %rsp, saved_stack(%rip); push state+128(%rip); popfq\n"
    ".set at, 0; .irp name, " NAMES "; mov state+at(%rip), %\\name; .set at, at+8; .endr\n"
    "slot: .fill 16, 1, 0x90\n"
    ".set at, 0; .irp name, " NAMES "; mov %\\name, state+at(%rip); .set at, at+8; .endr\n"
    "mov saved_stack(%rip), %rsp; pushfq; pop state+128(%rip); cld\n"
    ".irp name, r15, r14, r13, r12, rbp, rbx; pop %\\name; .endr; ret; .text");

static void fault(int number) { siglongjmp(on_fault, 1); }

static uint64_t hash(const void *data, size_t size, uint64_t sum) {
    for (const uint64_t *word = data; size; size -= 8) sum = (sum ^ *word++) * 0x9e3779b97f4a7c15 + (sum >> 29);
    return sum;
}

int main(void) {
    static unsigned char signal_stack[1 << 17], fresh_memory[PAGE], *memory = (void *)FIRST_ADDRESS;
    // One page at many addresses, so that any base and index reach it, and it is quick to reset.
    int page = memfd_create("page", 0);
    if (ftruncate(page, PAGE)) return 1;
    for (int each = 0; each < PAGES; each++)
        if (mmap(memory + each * PAGE, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, page, 0) == MAP_FAILED) return 1;
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    for (int *number = (int[]){SIGSEGV, SIGILL, SIGFPE, SIGBUS, SIGTRAP, 0}; *number; number++)
        sigaction(*number, &(struct sigaction){.sa_handler = fault, .sa_flags = SA_ONSTACK | SA_NODEFER}, NULL);
    asm volatile("fxsave %0" : "=m"(fresh_vectors));
    for (int at = 0; at < PAGE; at++) fresh_memory[at] = at & 64 ? at * 37 : 0;
    for (size_t at = 0; at < sizeof vectors.registers; at++) fresh_vectors.registers[at] = at & 16 ? at * 59 : 0;

    while (fread(slot, CODE_BYTES, 1, stdin) && fread(&state, sizeof state, 1, stdin)) {
        memcpy(memory, fresh_memory, PAGE);
        if (sigsetjmp(on_fault, 0)) {
            memset(&state, 0, sizeof state);
        } else {
            if (__builtin_cpu_supports("avx")) asm volatile("vzeroupper");
            asm volatile("fxrstor %0" : : "m"(fresh_vectors) : "memory");
            run_slot();
            asm volatile("fxsave %0; fxrstor %1" : "=m"(vectors) : "m"(fresh_vectors) : "memory");
            state.other = hash(memory, PAGE, hash(vectors.registers, sizeof vectors.registers, 0));
        }
        fwrite(&state, sizeof state, 1, stdout);
    }
}
