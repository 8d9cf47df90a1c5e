// gcc -O2 -nostdlib -static -Wl,-z,noseparate-code,-z,norelro program.c -o program
// `live.profile` counted two runs after a reset, `merged.profile` is twice that, and `optimized` was made from it.
volatile int sum;
__attribute__((noinline)) void tick(int step) {
    switch (step % 6) {
    case 0: sum += 3; break;
    case 1: sum *= 5; break;
    case 2: sum ^= 9; break;
    case 3: sum -= step; break;
    case 4: sum >>= 1; break;
    }
}

void _start(void) {
    void (*volatile call)(int) = tick;
    for (int step = 0; step < 600; step++) call(step);
    asm volatile("syscall" : : "a"(60), "D"(sum & 63));
}
