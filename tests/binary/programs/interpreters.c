// Three ways to dispatch. Label values are compared, subtracted and stored, so they must stay what they were.
#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noinline))
enum { ADD, MIX, SHIFT, LOOP, RARE, STOP };

#define HANDLERS(NEXT)                                      \
    add: value += *code++; NEXT;                            \
    mix: value = value * 31 ^ rounds; NEXT;                 \
    shift: value ^= value >> 7; NEXT;                       \
    loop: if (--rounds) code = start; NEXT;                 \
    rare: printf("rare %lx\n", value); NEXT;                \
    stop: return value;

APART unsigned long by_address(const unsigned char *start, long rounds) {
    static void *const labels[] = {&&add, &&mix, &&shift, &&loop, &&rare, &&stop};
    const unsigned char *code = start;
    void *const *volatile table = labels;
    unsigned long value = (table[MIX] == &&mix) + ((char *)table[STOP] - (char *)&&add);
    goto *labels[*code++];
    HANDLERS(goto *labels[*code++])
}

APART unsigned long by_offset(const unsigned char *start, long rounds) {
    static const int offsets[] = {0, &&mix - &&add, &&shift - &&add, &&loop - &&add, &&rare - &&add, &&stop - &&add};
    const unsigned char *code = start;
    unsigned long value = offsets[STOP];
    goto *(&&add + offsets[*code++]);
    HANDLERS(goto *(&&add + offsets[*code++]))
}

// The labels are copied into the program, as a direct-threaded interpreter does.
APART unsigned long threaded(const unsigned char *bytes, long rounds) {
    static void *const labels[] = {&&add, &&mix, &&shift, &&loop, &&rare, &&stop};
    long start[16], *code = start;
    unsigned long value = 0;
    for (int at = 0; at < 8; at++) start[at] = at == 1 ? bytes[at] : (long)labels[bytes[at]];
    goto *(void *)*code++;
    HANDLERS(goto *(void *)*code++)
}

APART unsigned long by_switch(const unsigned char *start, long rounds) {
    const unsigned char *code = start;
    for (unsigned long value = 0;;) {
        switch (*code++) {
        case ADD: value += *code++; break;
        case MIX: value = value * 31 ^ rounds; break;
        case SHIFT: value ^= value >> 7; break;
        case LOOP: if (--rounds) code = start; break;
        case RARE: printf("rare %lx\n", value); break;
        case STOP: return value;
        default: abort();
        }
    }
}

int main(int count, char **words) {
    unsigned char code[] = {ADD, 3, MIX, SHIFT, MIX, LOOP, count > 1 ? RARE : MIX, STOP};
    volatile long rounds = 5000;
    printf("%lx %lx\n", by_address(code, rounds), by_offset(code, rounds));
    printf("%lx %lx\n", threaded(code, rounds), by_switch(code, rounds));
}
