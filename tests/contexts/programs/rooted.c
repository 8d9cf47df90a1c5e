#include <stdlib.h>

static int leaf(int x) { return x > 3 ? 5 : 9; }
static int compare(const void *a, const void *b) { return leaf(*(const int *)a) - leaf(*(const int *)b); }
__attribute__((weak)) int replaceable(int x) { return x & 2 ? leaf(x) : 0; }
int jumps(int x) { __attribute__((musttail)) return replaceable(x); }
__attribute__((no_profile_instrument_function)) int unwatched(int x) { return x; }
void spins(void) { for (;;) leaf(1); }

int root(int n) {
    int (*volatile pointer)(int) = leaf;
    int sum = 0, pair[] = {n, 1};
    for (int i = 0; i < n; i++) sum += i % 3 ? jumps(i) : pointer(unwatched(i));
    qsort(pair, 2, sizeof *pair, compare);
    return sum;
}
