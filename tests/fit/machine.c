/* A small interpreter with a switch, indirect calls, recursion and local functions. EDITION changes a few of them. */
#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noinline))

#if EDITION == 2
APART int newcomer(int value) { return value > 5 ? puts("many") : printf("%d\n", value); }
#endif

static unsigned memory[64];

APART static unsigned scramble(unsigned value) {
    value ^= value << 13;
    value ^= value >> 17;
    return value ^ value << 5;
}

APART static unsigned twice(unsigned value) { return value * 2 + memory[3]; }
APART static unsigned halve(unsigned value) { return value & 1 ? value / 2 : value / 3 + memory[5]; }
unsigned (*volatile steps[])(unsigned) = {twice, halve};

APART unsigned depth(unsigned value) { return value < 2 ? 1 : depth(value / 5) * 3 ^ depth(value / 64); }

APART unsigned complain(unsigned value) { return fprintf(stderr, "odd value %u\n", value); }

APART unsigned checksum(unsigned count) {
    unsigned sum = 0;
    for (unsigned index = 0; index < count; index++) {
        sum = sum * 33 + memory[index];
        if (sum == 0xDEADBEEF) sum += complain(sum);
    }
#if EDITION == 2
    if (sum == 12345) sum = newcomer(count);
#endif
    return sum;
}

APART unsigned execute(unsigned operation, unsigned value) {
    switch (operation) {
    case 0: return steps[value % 16 == 0](value) + 1;
    case 1: memory[value & 63] = value; return value + 1;
    case 2: return value ^ checksum(value & 31);
    case 3: return value + depth(value & 255);
    case 4: return value * 7;
    case 5: return value - memory[value & 63];
    case 6: return value >> 3;
    default: return value;
    }
}

int run(int rounds) {
    unsigned state = 1, value = 1;
    for (int round = 0; round < rounds; round++) {
        state = scramble(state);
        value = execute(state & 7, value + state);
#if EDITION == 2
        if (value == 777) newcomer(round);
#endif
    }
    return printf("%u\n", value) < 0;
}

#ifndef LIBRARY
int main(int count, char **words) { return run(count > 1 ? atoi(words[1]) : 100000); }
#endif
