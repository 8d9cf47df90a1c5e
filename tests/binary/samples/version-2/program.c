// gcc -O2 -fno-ipa-ra -nostdlib -static -Wl,-z,noseparate-code,-z,norelro program.c -o program
// `optimized` was made from one run. Only the address map has a version 2.
volatile int sum;
__attribute__((noinline)) void tick(int step) {
    if (step % 16 == 15) tick(step - 1);
    sum += step & 1 ? sum >> 3 : step;
}

void _start(void) {
    for (int step = 0; step < 6000; step++) tick(step);
    asm volatile("syscall" : : "a"(60), "D"(0));
}
