// Commits the fault that its argument names, for a sanitizer to report.
#include <atomic>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <unistd.h>

static char *volatile block;
static volatile int shared;
static jmp_buf back;

static int endless(int n) { return shared < 0 ? 0 : endless(n + 1) + 1; }
static int compare(const void *, const void *) { return block[9]; }

static void leave(int depth) {
    char frame[100];
    snprintf(frame, sizeof frame, "%d", depth);
    if (depth % 7) leave(depth - 1);
    if (depth % 2) longjmp(back, 1);
    throw std::runtime_error(frame);
}

static void lock_both(std::mutex &first, std::mutex &second) { std::lock_guard outer(first), inner(second); }

int main(int, char **arguments) {
    for (volatile int i = 0; i < 2000; i++) try {
            if (!setjmp(back)) leave(i);
        } catch (const std::exception &) {
        }
    std::string fault = arguments[1];
    block = static_cast<char *>(malloc(9));
    if (fault == "overflow") memset(block, 0, fault.size() + 2);
    if (fault == "callback") qsort(block, 2, 1, compare);
    if (fault == "leak") block = strdup("lost"), block = nullptr;
    if (fault == "null") *static_cast<volatile int *>(nullptr) = 1;
    if (fault == "stack") endless(0);
    if (fault == "race") {
        static std::atomic<bool> written;
        std::thread writer([] { shared = 1, written.store(true, std::memory_order_relaxed), pause(); });
        while (!written.load(std::memory_order_relaxed)) std::this_thread::yield();
        shared = 2;
        _exit(0);
    }
    if (fault == "locks") {
        std::mutex a, b;
        lock_both(a, b);
        lock_both(b, a);
    }
    free(block);
    if (fault == "freed") return block[1];
    if (fault == "twice") free(block);
}
