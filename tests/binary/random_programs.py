"""Seeded C++ programs with branches, nested switches, loops, indirect calls, floats, variable and stack arguments,
exceptions, threads, signals and `longjmp`. With `FAULTING`, faults throw too."""

import random

_START = """
#include <csetjmp>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <pthread.h>
typedef unsigned long word;
static thread_local word trace;
static thread_local volatile word signals;
static inline void note(word value) { trace = trace * 1000003 + value; }
struct Cleanup { word id; ~Cleanup() { note(id); } };
__attribute__((noinline, cold)) static void rarely(word value) { note(value); }
__attribute__((noinline)) static void jump_if(jmp_buf place, word value) { if (value % 3 == 0) longjmp(place, 1); }
#define APART __attribute__((noinline)) word
APART floats(double x, float y, long double z) { return x < y ? x * 3 : x == z ? 7 : y + z / 5; }
APART on_stack(word a, word b, word c, word d, word e, word f, word g, word h) {
    return g & 1 ? a ^ h : b + c + d + e + f;
}
APART varying(int pairs, ...) {
    va_list rest;
    va_start(rest, pairs);
    word sum = 0;
    while (pairs--) sum += va_arg(rest, word), sum ^= (word)va_arg(rest, double);
    va_end(rest);
    return sum;
}
#define BY_POINTER(name) ({ static decltype(name) *volatile pointer = name; pointer; })
#ifdef FAULTS_THROW
static bool throws_on_fault = !sigaction(SIGSEGV, [] {
    static struct sigaction action;
    action.sa_handler = [](int) { throw 3; }, action.sa_flags = SA_NODEFER;
    return &action;
}(), 0);
#define FAULT_IF(condition) *({ volatile word *volatile place = (condition) ? 0 : &trace; place; })
#else
#define FAULT_IF(condition)
#endif
"""
_END = """
static void on_signal(int) { signals = signals + f0(signals, 1); }
static void *run(void *limit) {
    for (word step = 0; step < (word)limit; step++) {
        try { note(TOP(step * 2654435761u, step)); } catch (...) { note(5); }
        if (step % 64 == 0) raise(SIGUSR1);
    }
    return (void *)(trace + signals);
}
int main(int, char **words) {
    signal(SIGUSR1, on_signal);
    pthread_t threads[2];
    for (word each = 0; each < 2; each++) pthread_create(threads + each, 0, run, (void *)(atol(words[1]) + each));
    for (pthread_t thread : threads) {
        void *result;
        pthread_join(thread, &result);
        printf("%p\\n", result);
    }
}
"""
FAULTING = "-fnon-call-exceptions -DFAULTS_THROW"
_LEAVES = 4
_FUNCTIONS = 14
TRAINING, UNSEEN = ("400",), ("3000",)
"""Some conditions hold only after more steps than the training takes."""


def program(seed):
    writer = _Writer(random.Random(seed))
    functions = "".join(writer.function(number) for number in range(_FUNCTIONS))
    return _START + functions + _END.replace("TOP", f"f{_FUNCTIONS - 1}")


class _Writer:
    def __init__(self, generator):
        self.pick, self.between = generator.choice, generator.randint

    def function(self, number):
        self.number = number
        body = self.block(1 if number < _LEAVES else 3)
        result = self.pick(["a", "a", self.condition()]) if number < _LEAVES else self.pick(["a", self.call()])
        chain = f"a += f{number - 1}(a, step);" if number > _LEAVES else ""
        return f"__attribute__((noinline)) word f{number}(word a, word step) {{ {chain} {body} return {result}; }}\n"

    def condition(self):
        mask = self.pick([1, 3, 7, 63, 255])
        return self.pick(
            [f"(a & {mask})", f"!(a >> 5 & {mask})", f"(long)a % 11 < {self.between(-9, 9)}", "step > 500"]
        )

    def call(self):
        callees = [f"f{self.between(0, min(self.number - 1, _LEAVES + 2))}" for _ in range(2)]
        pointer = f"({{ static word (*volatile table[])(word, word) = {{{', '.join(callees)}}}; table[a % 9 == 0]; }})"
        return f"{self.pick([*callees, pointer])}(a + {self.between(0, 99)}, step)"

    def unusual_call(self):
        name, arguments = self.pick(
            [
                ("floats", "a % 1000 * 0.5, step % 700, a % 3"),
                ("on_stack", "a, step, 3, 4, 5, 6, a >> 3, step + 8"),
                ("varying", "a % 5, a, 0.5, step, 1.5, a >> 7, 1.0 * step, 4UL, 2.5"),
            ]
        )
        return f"{self.pick([name, f'BY_POINTER({name})'])}({arguments})"

    def switch(self, case_body):
        cases = (f"case {case}: {case_body()} {self.pick(['break;'] * 3 + [''])}" for case in range(7))
        return (
            f"switch ({self.pick(['a & 7', 'a % 10', 'step % 16 ? 2 : a % 7', 'step / 200'])}) {{ {' '.join(cases)} }}"
        )

    def nested_switch(self):
        """All inner cases start with one comparison, which a compiler may make before it jumps."""
        condition = self.condition()
        inner = [
            lambda: f"a = {condition} ? a * {self.between(2, 99)} : a ^ {self.between(1, 999)};",
            lambda: f"if ({condition}) note({self.between(1, 99)}); else a += {self.between(1, 99)};",
        ]
        return self.switch(lambda: self.pick([self.statement(0), self.switch(self.pick(inner))]))

    def block(self, depth):
        return " ".join(self.statement(depth) for _ in range(self.between(1, 3)))

    def statement(self, depth):
        number = self.between(1, 999)
        simple = [
            f"a = a * {number | 1} + step;",
            f"a ^= a >> {number % 31 + 1};",
            f"if ({self.condition()}) return {number % 3};",
        ]
        if self.number < _LEAVES:
            return self.pick(simple)
        simple += [
            f"a += {self.call()};",
            f"a += {self.unusual_call()};",
            f"try {{ FAULT_IF(a % 13 == 0); a = {number}; FAULT_IF(step % 7 == 0); }} catch (int) {{ note(a); }}",
            f"if ({self.call()}) note(a); else a += {number};",
            f"if (a % 61 == 0 && {self.condition()}) throw {self.pick(['1', '2L', '0.5'])};",
            f"if (step > 700) rarely(a + {number});",
            "{ jmp_buf place; if (setjmp(place)) note(9); else jump_if(place, a); }" if number < 100 else "note(a);",
        ]
        if not depth:
            return self.pick(simple)
        kind, inner = self.between(0, 6), lambda: self.block(depth - 1)
        if kind == 0:
            return f"if ({self.condition()}) {{ {inner()} }} else {{ {inner()} }}"
        if kind == 1:
            return self.switch(lambda: self.statement(0))
        if kind == 2:
            return f"for (int turn = a % 3; turn--;) {{ {inner()} }}"
        if kind == 3:
            return f"try {{ {inner()} }} catch ({self.pick(['int', 'long', '...'])}) {{ {inner()} }}"
        if kind == 4:
            return f"{{ Cleanup cleanup{{{number}}}; {inner()} }}"
        return self.nested_switch() if kind == 5 and depth == 1 else self.pick(simple)
