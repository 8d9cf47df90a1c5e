// A little of everything that a rewrite could disturb. A larger argument reaches code that a smaller one does not.
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdexcept>
#include <unistd.h>

#define APART extern "C" __attribute__((noinline))

static unsigned long trace;
static thread_local unsigned long per_thread;
static void note(unsigned long value) { trace = trace * 1000003 + value; }

struct Cleanup {
    int id;
    ~Cleanup() { note(id); }
};

APART __attribute__((cold)) void complain(int value) { note(value + 77); }

APART int thrower(int value) {
    Cleanup cleanup{1};
    if (value % 97 == 96) throw std::runtime_error("often");
    if (value > 3000 && value % 89 == 0) throw value;
    if (value > 3000 && value % 83 == 0) throw 1.5;
    return value * 3;
}

APART int catcher(int value) {
    Cleanup outer{2};
    try {
        Cleanup inner{3};
        if (value % 5 == 4) note(thrower(value + 1));
        return thrower(value);
    } catch (const std::exception &error) {
        note(error.what()[0]);
    } catch (int number) {
        complain(number);
        if (number % 2) throw;
    }
    return -1;
}

APART int choose(int kind, int value) {
    switch (kind) {
    case 0: return value + 11;
    case 1: note(5); return value * 7;
    case 2: return value ^ 0x55;
    case 3: note(value);  // fall through
    case 4: return value >> 2;
    case 6: return catcher(value & 63);
    case 7: complain(value); return value - 9;
    case 8: return value % 13;
    default: return 0;
    }
}

struct Shape {
    virtual int area(int side) const = 0;
};
struct Square : Shape {
    int area(int side) const override { return side * side; }
};
struct Strip : Shape {
    int area(int side) const override { note(side); return side + 2; }
};
APART int measure(const Shape *shape, int side) { return shape->area(side) + 1; }

static jmp_buf escape;
APART void descend(int depth) {
    if (!depth) longjmp(escape, 7);
    descend(depth - 1);
    note(0);
}

APART int frames(int depth) {
    void *addresses[64];
    int found = depth ? frames(depth - 1) : backtrace(addresses, 64);
    asm volatile("" : "+r"(found));
    return found;
}

APART void *wait_forever(void *) {
    Cleanup cleanup{4};
    for (;;) per_thread += pause();
}

static void on_signal(int number) { per_thread += number; }

int main(int count, char **words) {
    int limit = count > 1 ? atoi(words[1]) : 2000;
    Square square;
    Strip strip;
    const Shape *volatile shapes[] = {&square, &strip};
    errno = 1234;
    note(choose(0, limit) + errno);
    for (int step = 0; step < limit; step++) {
        try {
            note(catcher(step));
        } catch (...) {
            note(99);
        }
        note(choose(step % (step > 3000 ? 10 : 7), step));
        note(measure(shapes[step % 16 == 0], step));
    }
    if (!setjmp(escape)) descend(5);
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    pthread_t thread;
    pthread_create(&thread, nullptr, wait_forever, nullptr);
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
    printf("%lx %lu, %d frames, descriptor %d\n", trace, per_thread, frames(4), open("/dev/null", O_RDONLY));
}
