// Work for an unwinder. Judging adds nested exceptions, cancelled threads, and walks and throws out of signal handlers.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <exception>
#include <pthread.h>
#include <stdexcept>
#include <unistd.h>
#include <unwind.h>

static long cleanups;
struct Cleanup {
    ~Cleanup() { cleanups++; }
};

extern "C" {
void show_stack() {
    _Unwind_Backtrace(
        [](_Unwind_Context *context, void *) {
            Dl_info place{};
            dladdr(reinterpret_cast<char *>(_Unwind_GetIP(context)) - 1, &place);
            printf("%s ", place.dli_sname ? place.dli_sname : "?");
            return _URC_NO_REASON;
        },
        nullptr);
    puts("");
}

void descend(int depth, void (*at_bottom)()) {
    Cleanup cleanup;
    depth ? descend(depth - 1, at_bottom) : at_bottom();
}

void on_fault(int) {
    show_stack();
    throw std::range_error("fault");
}
}

static void in_thread(void (*at_bottom)()) {
    pthread_t thread;
    pthread_create(&thread, nullptr, [](void *work) { return descend(5, (void (*)())work), work; }, (void *)at_bottom);
    pthread_join(thread, nullptr);
}

int main(int, char **arguments) {
    for (int i = 0; i < 500; i++) try {
            descend(i % 9, [] { throw std::runtime_error("bottom"); });
        } catch (const std::exception &) {
        }
    descend(2, show_stack);
    printf("%ld\n", cleanups);
    if (strcmp(arguments[1], "judge")) return 0;

    try {
        try {
            descend(3, [] { throw 1; });
        } catch (...) {
            std::throw_with_nested(std::logic_error("outer"));
        }
    } catch (const std::nested_exception &outer) {
        try {
            outer.rethrow_nested();
        } catch (int inner) {
            printf("%d\n", inner);
        }
    }
    if (!getenv("LD_PRELOAD")) {  // glibc ends threads with GCC's unwinder, which cannot be mixed with another.
        in_thread([] { pthread_exit(nullptr); });
        in_thread([] { pthread_cancel(pthread_self()), pause(); });
    }
    signal(SIGSEGV, on_fault);
    try {
        descend(2, [] { *static_cast<volatile int *>(nullptr) = 1; });
    } catch (const std::range_error &error) {
        printf("%s %ld\n", error.what(), cleanups);
    }
}
