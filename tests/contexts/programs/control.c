/* Every way in which control reaches a function in C. The first argument picks one. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define TIMES(n) for (int i = 0; i < (n); i++)
#define IS(name) (strcmp(argv[1], name) == 0)

static volatile int sink;
static void leaf(void) { sink = 1; }
static void other(void) { sink = 2; }
static void twice(void) { leaf(), leaf(); }
__attribute__((const)) int square(int x) { return x * x; }

static int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

static int comparisons;
int difference(const char *a, const char *b) { return strcmp(a, b); }
int compare(const void *a, const void *b) { return comparisons++, difference(a, b); }
void sort(char (*words)[4], int count) { qsort(words, count, sizeof *words, compare); }

static volatile int ticks, works;
static void work(void) { leaf(); }
static void on_signal(int number) { work(), ticks++; }

static jmp_buf landing;
static void jump(void) { longjmp(landing, 1); }
static void deep(void) { leaf(), jump(); }

int pong(int n);
int ping(int n) { if (!n) return 0; __attribute__((musttail)) return pong(n - 1); }
int pong(int n) { __attribute__((musttail)) return ping(n); }
int odd(int n);
int (*volatile next_step)(int) = odd;
__attribute__((noinline)) int even(int n) {
    if (n) {
        int less = n - 1;
        if (less >= 0) return next_step(less);
    }
    return 1;
}
__attribute__((noinline)) int odd(int n) { return n ? even(n - 1) : 0; }

static void *worker(void *count) { TIMES((long)count) twice(); return NULL; }
static void run_threads(int count, long calls) {
    pthread_t threads[8];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN);
    TIMES(count) if (pthread_create(&threads[i], &small, worker, (void *)calls)) abort();
    TIMES(count) pthread_join(threads[i], NULL);
}

static int spawn(void) { return fork(); }
static void family(void) {
    leaf();
    int first = spawn(), second = spawn();
    TIMES(2000000) leaf();
    other();
    while (wait(NULL) > 0) {}
    if (!first || !second) _exit(0);
}

static void farewell(void) { leaf(); }
static void quit(void) { exit(3); }

static void serve(void) {
    TIMES(1000) leaf();
    write(STDOUT_FILENO, "ready\n", 6);
    pause();
}

static ucontext_t fiber, scheduler;
static void fiber_body(void) { leaf(), swapcontext(&fiber, &scheduler), other(), swapcontext(&fiber, &scheduler); }
static void *resume(void *unused) { swapcontext(&scheduler, &fiber), twice(); return NULL; }

static void (*const steps[])(void) = {leaf, other, twice, work};

int main(int argc, char **argv) {
    if (IS("plain")) {
        TIMES(5) twice(), sink = square(argc) + square(argc);
        leaf();
    } else if (IS("fib")) {
        printf("%d", fib(30));
    } else if (IS("qsort")) {
        char words[][4] = {"f", "b", "e", "a", "d", "c"};
        sort(words, 6), leaf();
        printf("%d", comparisons);
    } else if (IS("raise")) {
        signal(SIGUSR1, on_signal);
        TIMES(3) raise(SIGUSR1), leaf();
    } else if (IS("timer")) {
        signal(SIGALRM, on_signal);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, NULL);
        while (ticks < 1000) work(), works++;
        signal(SIGALRM, SIG_IGN);
        printf("%d %d", ticks, works);
    } else if (IS("longjmp")) {
        for (volatile int round = 0; round < 4; round++)
            if (setjmp(landing)) other();
            else deep();
    } else if (IS("musttail")) {
        return ping(3000000);
    } else if (IS("sibling")) {
        return !even(6000000);
    } else if (IS("threads")) {
        run_threads(8, 200000);
    } else if (IS("churn")) {
        TIMES(500) run_threads(2, 1);
    } else if (IS("fork")) {
        family();
    } else if (IS("forks")) {
        TIMES(200) {
            if (!spawn()) twice(), _exit(0);
            wait(NULL);
        }
    } else if (IS("exit")) {
        atexit(farewell), quit();
    } else if (IS("serve")) {
        serve();
    } else if (IS("fiber")) {
        static char stack[1 << 16];
        pthread_t thread;
        getcontext(&fiber);
        fiber.uc_stack = (stack_t){stack, 0, sizeof stack};
        makecontext(&fiber, fiber_body, 0);
        swapcontext(&scheduler, &fiber);
        pthread_create(&thread, NULL, resume, NULL), pthread_join(thread, NULL);
    } else if (IS("pointers")) {
        TIMES(40) steps[i % 4]();
    } else if (IS("daemon")) {
        printf("%d", open("/dev/null", O_RDONLY));
        close_range(3, ~0u, 0), chdir("/");
        errno = EDOM;
        run_threads(2, 3), other();
        return errno != EDOM;
    }
}
