/* What only optimized or hand-written code does. The first argument picks one. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define IS(name) (strcmp(argv[1], name) == 0)

static volatile long sink;
KEPT void leaf(void) { sink++; }
KEPT void other(void) { sink--; }

/* Callbacks that end in a jump: to uncounted code, and through a pointer to counted code. */
KEPT int by_text(const void *a, const void *b) { return strcmp(a, b); }
KEPT int by_byte(const void *a, const void *b) { return *(const char *)a - *(const char *)b; }
int (*volatile chosen)(const void *, const void *) = by_byte;
KEPT int by_chosen(const void *a, const void *b) { return sink++, chosen(a, b); }
KEPT void first_farewell(void) { puts("first"); }
KEPT void second_farewell(void) { puts("second"); }

KEPT long down(long n) { return n ? (sink = down(n - 1)) + 1 : (leaf(), 0); }

static sigjmp_buf landing;
KEPT void escape(int number) { siglongjmp(landing, 1); }
KEPT void fault(void) { *(volatile int *)0 = 0; }

static volatile long ticks;
KEPT void tick(int number) { ticks++; }
KEPT void spin(void) { for (;;) sink++; }
KEPT void busy(long rounds) { while (rounds--) leaf(), sink += rounds & 1 ? getpagesize() : 0; }

/* Its unwind rules give its frame by an expression. */
KEPT void realigned(int size) {
    _Alignas(64) volatile char aligned[64], varying[size];
    aligned[0] = varying[0] = 0;
    leaf(), other(), sink++;
}

/* A switch of stacks in a function that makes no call. */
void hop(void **save, void *to);
__asm__(".p2align 4; .type hop, @function; hop: .cfi_startproc; push %rbx; mov %rsp, (%rdi); mov %rsi, %rsp; pop %rbx;"
        "ret; .cfi_endproc; .size hop, .-hop");
static void *home, *away;
KEPT void visitor(void) { for (;;) leaf(), hop(&away, home); }

/* A `setjmp` that makes no call, as musl's. */
__attribute__((returns_twice)) int keep(void **place);
void go_back(void **place);
__asm__(".p2align 4; .type keep, @function; keep: .cfi_startproc; lea 8(%rsp), %rdx; mov %rdx, (%rdi); mov (%rsp), %rdx;"
        "mov %rdx, 8(%rdi); xor %eax, %eax; ret; .cfi_endproc; .size keep, .-keep;"
        ".p2align 4; .type go_back, @function; go_back: .cfi_startproc; mov $1, %eax; mov (%rdi), %rsp; jmp *8(%rdi);"
        ".cfi_endproc; .size go_back, .-go_back");
static void *place[2];
KEPT void give_up(void) { leaf(), go_back(place), sink++; }
KEPT void try_once(void) { keep(place) ? other() : give_up(), sink++; }

/* Its loop starts within its first five bytes. */
long count_down(long);
__asm__(".p2align 4; .type count_down, @function; count_down: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16;"
        "1: sub $1, %rdi; mov %rdi, %rax; jg 1b; pop %rbx; .cfi_def_cfa_offset 8; ret; .cfi_endproc;"
        ".size count_down, .-count_down");
long (*volatile counter)(long) = count_down;

int main(int argc, char **argv) {
    if (IS("jumps")) {
        char words[][2] = {"b", "a"};
        for (int i = 0; i < 3; i++) qsort(words, 2, 2, by_text), qsort(words, 2, 2, by_chosen);
        atexit(first_farewell), atexit(second_farewell);
    } else if (IS("deep")) {
        down(200000), other();
    } else if (IS("fault")) {
        sigaltstack(&(stack_t){malloc(1 << 16), 0, 1 << 16}, NULL);
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = escape, .sa_flags = SA_ONSTACK}, NULL);
        for (volatile int i = 0; i < 3; i++) sigsetjmp(landing, 1) ? other() : fault();
    } else if (IS("ticks")) {
        signal(SIGALRM, tick);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, atoi(argv[2])}, {0, atoi(argv[2])}}, NULL);
        busy(3000000);
        signal(SIGALRM, SIG_IGN);
        printf("%ld", ticks);
    } else if (IS("spin")) {
        alarm(1), spin();
    } else if (IS("twice")) {
        try_once();
    } else if (IS("odd")) {
        static void *stack[4096];
        stack[4000] = visitor, away = stack + 3999;
        for (int i = 0; i < 3; i++) hop(&home, away), other(), realigned(argc), counter(10);
    }
    return 0;
}
