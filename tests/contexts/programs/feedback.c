#include <stdio.h>

static volatile int sink;
__attribute__((noinline)) static int often(int x) { return x + 1; }
__attribute__((noinline)) static int seldom(int x) { return x - 1; }
int (*handlers[])(int) = {often, seldom};
__attribute__((noinline)) int scale(int x, int by) { return by ? x / by : x; }

int branchy(int x) {
    if (x % 10 == 0) sink = 1;
    switch (x % 4) {
    case 0: sink = 2; break;
    case 1: case 2: sink += 3;
    }
    return handlers[x % 100 == 0](x);
}

int pick(int x) { return x % 5 ? 4 : 8; }

/* Too much stands above this call for a split, unless it is hot. */
int hot_site(int x, int by) {
    if (by == 0) sink = 4;
    return scale((((x * 3 + 1) ^ 5) * 7 + 2) ^ 9, by);
}

int cold_site(int x, int by) {
    if (by == 0) sink = 5;
    return scale(x, by);
}

int main(void) {
    long sum = 0;
    for (int i = 0; i < 1000; i++) sum += branchy(i) + pick(i) + hot_site(i, i % 3);
    printf("%ld", sum);
}
