#include <stdexcept>

#define APART extern "C" __attribute__((noinline))
thread_local int calls;
int cleanups;
struct Cleanup {
    ~Cleanup() { cleanups++; }
};

APART int replaceable(int value) { return value * 100 + calls; }
APART int exported(int value) { return calls++ + replaceable(value); }
APART int twin(int value) { return calls++ + replaceable(value); }
APART void *address_of_exported() { return (void *)exported; }

static int hidden(int value) { return value * 12345 + calls; }
static int (*volatile table[])(int) = {hidden, hidden, twin};
APART int compare_pointers() { return (table[0] == table[1]) + 2 * (table[1] == table[2]) + 4 * table[0](1); }

static int chosen(int value) { return value * 54321 + cleanups; }
extern "C" {
int (*resolve())(int) { return chosen; }
int resolved(int) __attribute__((ifunc("resolve")));
}

APART int through(int (*callback)(int), int value) {
    Cleanup cleanup;
    if (value % 7 == 0) throw std::range_error("library");
    try {
        return callback(value) + resolved(value);
    } catch (long number) {
        return number;
    }
}

__attribute__((constructor)) static void start() { cleanups = hidden(2); }
