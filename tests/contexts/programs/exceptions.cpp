#include <coroutine>
#include <cstdio>
#include <ostream>

static volatile int sink;
static void leaf() { sink = 1; }
struct Guard { ~Guard() { leaf(); } };
static void fail(int n) { if (n % 2) throw n; }
static void guarded(int n) { Guard guard; fail(n); }
static void recover() { leaf(); }
template <typename T> T twice(T x) { return x + x; }

// The stream, in code that does not count, catches what this throws.
struct Failing : std::streambuf {
    int overflow(int) override;
};

struct Task {
    struct promise_type {
        Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<promise_type> handle;
};
struct Problem { ~Problem() { leaf(); } };
int Failing::overflow(int) { throw Problem(); }

static Task steps() {
    for (int i = 0; i < 3; i++) {
        recover();
        co_await std::suspend_always{};
    }
}

int main() {
    for (int n = 0; n < 6; n++) try { guarded(n); } catch (int) { recover(); }
    Failing buffer;
    std::ostream stream(&buffer);
    stream.put('x');
    Task task = steps();
    while (!task.handle.done()) task.handle.resume();
    task.handle.destroy();
    std::printf("%d", twice(2));
}
