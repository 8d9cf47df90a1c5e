// Boost.Context's fibers. Judging adds unwinding a suspended one, calls on top of one, and moving one between threads.
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdio>
#include <cstring>
#include <execinfo.h>
#include <stdexcept>
#include <thread>
#include <vector>

using boost::context::fiber;

static long sum;
struct Cleanup {
    ~Cleanup() { sum += 1000; }
};

static fiber count(fiber &&caller) {
    Cleanup cleanup;
    void *frames[32];
    for (int i = 0; i < 100; i++) try {
            sum += i + backtrace(frames, 32);
            caller = std::move(caller).resume();
            if (i % 10 == 0) throw std::runtime_error("tenth");
        } catch (const std::runtime_error &) {
            sum++;
        }
    return std::move(caller);
}

int main(int, char **arguments) {
    std::vector<fiber> fibers;
    for (int i = 0; i < 50; i++) fibers.emplace_back(count);
    while (fibers[0])
        for (fiber &each : fibers) each = std::move(each).resume();
    printf("%ld\n", sum);
    if (strcmp(arguments[1], "judge")) return 0;
    {
        fiber guarded(std::allocator_arg, boost::context::protected_fixedsize_stack(), count);
        guarded = std::move(guarded).resume();
        guarded = std::move(guarded).resume_with([](fiber &&caller) { return sum *= 2, std::move(caller); });
        std::thread([&] { guarded = std::move(guarded).resume(); }).join();
    }
    printf("%ld\n", sum);
}
