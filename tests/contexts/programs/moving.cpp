// Frames that make a call on one thread and go on to make it on others, all at once: coroutines, or else fibers.
#include <coroutine>
#include <pthread.h>
#include <ucontext.h>

extern "C" __attribute__((noinline)) void work(volatile long *done) { *done = *done + 1; }
enum { TASKS = 4, CALLS = 5000000 };

struct Task {
    struct promise_type {
        Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<> handle;
    ucontext_t fiber, host;
    char stack[1 << 16];
};
static Task tasks[TASKS];

static Task coroutine() {
    volatile long done = 0;
    work(&done);
    co_await std::suspend_always{};
    while (done < CALLS) work(&done);
}

static void fiber(int number) {
    volatile long done = 0;
    work(&done);
    swapcontext(&tasks[number].fiber, &tasks[number].host);
    while (done < CALLS) work(&done);
}

static void *resume(void *given) {
    Task *task = static_cast<Task *>(given);
    if (task->handle) task->handle.resume();
    else swapcontext(&task->host, &task->fiber);
    return nullptr;
}

int main(int count, char **) {
    pthread_t threads[TASKS];
    for (int i = 0; i < TASKS; i++) {
        if (count == 1) {
            tasks[i].handle = coroutine().handle;
            continue;
        }
        getcontext(&tasks[i].fiber);
        tasks[i].fiber.uc_stack = {tasks[i].stack, 0, sizeof tasks[i].stack};
        tasks[i].fiber.uc_link = &tasks[i].host;
        makecontext(&tasks[i].fiber, reinterpret_cast<void (*)()>(fiber), 1, i);
        swapcontext(&tasks[i].host, &tasks[i].fiber);
    }
    for (int i = 0; i < TASKS; i++) pthread_create(&threads[i], nullptr, resume, &tasks[i]);
    for (pthread_t thread : threads) pthread_join(thread, nullptr);
}
