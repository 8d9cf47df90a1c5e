/* Probes where copies, inlining and dropped moves could mislead a tracer. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/sdt.h>

#define APART __attribute__((noipa))

static volatile int sink;

APART int in_leaf(int a, int b, int c, int d, int e, int f, int on_stack) {
    __asm__ volatile(STAP_PROBE_ASM(test, leaf, -4@%0) ::"m"(on_stack));
    return a + 1;
}

APART int in_tail(int value) {
    int chosen = 7;
    if (value & 1) {
        sink = value;
        chosen = 9;
    } else if (value & 2) {
        sink = -value;
        chosen = value;
    }
    STAP_PROBE1(test, tail, chosen);
    return chosen + 1;
}

/* The branch grows when its target turns out cold, and then covers the probe's old address. */
APART int after_branch(int value) {
    __asm__ volatile("test %0, %0; js 1f\n" STAP_PROBE_ASM(test, after_branch, -4@%0) "ret; 1: neg %0" : "+a"(value));
    return value;
}

int main(int count, char **words) {
    int total = 0;
    for (int round = 0; round < atoi(words[1]); round++)
        total += in_leaf(1, 2, 3, 4, 5, 6, round) + in_tail(round) + after_branch(round);
    printf("%d\n", total);
}
