/* Each level calls the next by two routes, so 2^12 paths lead to `leaf`. Both go through one indirect call. */
static volatile int sink;
static void leaf(void) { sink = 1; }

#define LEVEL(name, next)                                                                                              \
    static void name##_left(void) { next(); }                                                                          \
    static void name##_right(void) { next(); }                                                                         \
    static void (*volatile name##_routes[])(void) = {name##_left, name##_right};                                       \
    __attribute__((noinline)) static void name(void) {                                                                 \
        for (int i = 0; i < 2; i++) name##_routes[i]();                                                                \
    }
LEVEL(a, leaf) LEVEL(b, a) LEVEL(c, b) LEVEL(d, c) LEVEL(e, d) LEVEL(f, e)
LEVEL(g, f) LEVEL(h, g) LEVEL(i, h) LEVEL(j, i) LEVEL(k, j) LEVEL(l, k)

int main(void) { l(), l(), l(); }
