"""Seeded C++ programs with branches, switches, loops, indirect calls, exceptions, threads, signals and `longjmp`."""

import random

_START = """
#include <csetjmp>
#include <csignal>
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
            cases = (f"case {case}: {self.statement(0)} {self.pick(['break;'] * 3 + [''])}" for case in range(7))
            index = self.pick(["a & 7", "a % 10", "step % 16 ? 2 : a % 7", "step / 200"])
            return f"switch ({index}) {{ {' '.join(cases)} }}"
        if kind == 2:
            return f"for (int turn = a % 3; turn--;) {{ {inner()} }}"
        if kind == 3:
            return f"try {{ {inner()} }} catch ({self.pick(['int', 'long', '...'])}) {{ {inner()} }}"
        if kind == 4:
            return f"{{ Cleanup cleanup{{{number}}}; {inner()} }}"
        return self.pick(simple)
