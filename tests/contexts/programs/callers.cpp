// `scan` goes one way under `evens` and the other under `odds`, and a wrapper lies between.
#include <cstdio>

struct Wide { long numbers[4]; };
static volatile long sink;
static void first(long) { sink = 1; }
static void second(long) { sink = 2; }
struct Guard { ~Guard() { sink = 3; } };
__attribute__((always_inline)) inline long half(long n) { return n / 2; }

ATTRIBUTES static Wide scan(Wide wide, void (*visit)(long)) {
    Guard guard;
    BODY;
    if (wide.numbers[0] % 2) sink = half(wide.numbers[1]);
    else visit(wide.numbers[2]), wide.numbers[3]++;
    if (wide.numbers[0] < 0) throw 1;
    visit(0);
    return wide;
}
static long wrapper(long n, void (*visit)(long)) { return scan({{n, n, n, n}}, visit).numbers[3]; }
long evens(long n) { return wrapper(2 * n, first); }
long odds(long n) { return wrapper(2 * n + 1, second); }

int main(int count, char **) {
    long sum = 0;
    for (int i = 0; i < 3000; i++) sum += evens(i) + (i % 3 ? 0 : odds(i));
    try { odds(-count + 1 - (count > 1)); } catch (int) { sum++; }
    std::printf("%ld %ld", sum, sink);
}
