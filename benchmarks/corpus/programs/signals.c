// Signals that arrive in system calls. Judging adds a cancelled thread, a fault and a flood of timers.
// A C library or an emulator tells by the interrupted address whether such a call had begun.
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

static int ends[2];
static sigjmp_buf back;

static void fill_pipe(int number) { write(ends[1], "x", 1); }
static void leave(int number) { siglongjmp(back, number); }
static void say(void *text) { puts(text); }
static int compare(const void *a, const void *b) { return strcmp(a, b); }

static void *wait_for_byte(void *unused) {
    char byte;
    pthread_cleanup_push(say, "cleaned up");
    long got = read(ends[0], &byte, 1);
    printf("read %ld\n", got);
    pthread_cleanup_pop(0);
    return NULL;
}

int main(int count, char **arguments) {
    static char words[3000][12];
    for (int i = 0; i < 3000; i++) snprintf(words[i], sizeof *words, "%.2f", i * 7919 % 5003 / 7.0);
    qsort(words, 3000, sizeof *words, compare);
    puts(words[1500]);
    pipe(ends);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = fill_pipe, .sa_flags = SA_RESTART}, NULL);
    // Only the handler can end the call, so it must run although the kernel restarts the call.
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 50000}, NULL);
    wait_for_byte(NULL);
    if (strcmp(arguments[1], "judge")) return 0;

    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, wait_for_byte, NULL);
    usleep(100000);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    printf("cancelled %d\n", result == PTHREAD_CANCELED);
    signal(SIGSEGV, leave);
    if (!sigsetjmp(back, 1)) *(volatile int *)8 = 1;
    else puts("fault");
    char byte;
    for (int i = 1; i <= 300; i++) {
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = i}, NULL);
        if (read(ends[0], &byte, 1) != 1) puts(strerror(errno));
    }
}
