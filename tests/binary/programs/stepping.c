// Unwinds the stack after every single instruction of `work`, and prints how often that did not reach `main`.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unwind.h>

#define APART __attribute__((noinline))
static long steps, lost;
static volatile _Unwind_Word main_frame;

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *found) {
    // Every step must restore the callee-saved registers of `main` as the first did. It keeps a mark in rbx.
    static const int numbers[] = {3, 6, 12, 13, 14, 15};
    static _Unwind_Word first[6];
    if (_Unwind_GetCFA(context) != main_frame) return _URC_NO_REASON;
    _Unwind_Word now[6];
    for (int each = 0; each < 6; each++) now[each] = _Unwind_GetGR(context, numbers[each]);
    if (!steps) memcpy(first, now, sizeof now);
    *(int *)found |= now[0] == 0x600dbeef && !memcmp(first, now, sizeof now);
    return _URC_NO_REASON;
}

static void on_step(int number) {
    int found = 0;
    _Unwind_Backtrace(visit, &found);
    steps++, lost += !found;
}

APART int leaf(int value) { return value & 1 ? value * 3 : value >> 1; }
APART int twice(int value) { return leaf(value) + leaf(value + 1); }

APART int quick_exit_first(int value) {
    if (value % 8) return value + 1;
    asm volatile(".irp name, rbx, r12, r13, r14, r15; not %%\\name; .endr" ::: "rbx", "r12", "r13", "r14", "r15");
    return twice(value) * twice(value + 2);
}

APART int sized_frame(int value) {
    volatile char bytes[value % 7 + 1];
    bytes[0] = value;
    return leaf(bytes[0]) + bytes[0];
}

int (*volatile pointer)(int) = twice;

#ifdef SUBJECT
unsigned subject(unsigned);
// Only the traced run takes the ways that are cold.
APART int work(void) {
    int sum = 0;
    for (int step = 0; step < 32; step++) sum += subject(main_frame ? step * 37 : step);
    return sum;
}
#else
APART int work(void) {
    int sum = 0;
    for (int step = 0; step < 300; step++) {
        switch (step % 6) {
        case 0: sum += leaf(step); break;
        case 1: sum ^= sized_frame(step); break;
        case 2: sum += pointer(step); break;
        case 3: sum -= twice(sum); break;
        case 4: sum *= 3; break;
        }
        sum += quick_exit_first(step) + pointer(sum);
    }
    return sum;
}
#endif

APART int traced(void) {
    main_frame = (_Unwind_Word)__builtin_dwarf_cfa();
    // The trap flag takes effect one instruction late, when the stack is as the unwind rules say.
    asm volatile("pushfq; orq $0x100, (%rsp); popfq; nop");
    int sum = work();
    asm volatile("int3" : "+r"(sum));
    return sum;
}

static void on_trap(int number, siginfo_t *info, void *context) {
    if (info->si_code == SI_KERNEL) ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~0x100;
    on_step(number);
}

int main(void) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    for (int round = 0; round < 2000; round++) lost *= work() | 1;
    register long mark asm("rbx") = 0x600dbeef;
    asm volatile("" : "+r"(mark));
    int sum = traced();
    asm volatile("" : "+r"(mark));
    printf("%d, stepped %d, lost %ld\n", sum, steps > 5000, lost);
}
