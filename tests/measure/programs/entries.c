/* Reaches functions from racing threads, children and a library that it loads twice, and has SIGTRAPs of its own. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define FUNCTION(name) __attribute__((noipa)) int name(int x) { return 3 * x + __LINE__; }
#ifdef LIBRARY
FUNCTION(in_library)
FUNCTION(never_in_library)
#else
FUNCTION(in_threads)
FUNCTION(in_children)
FUNCTION(after_exec)
FUNCTION(never)

static pthread_barrier_t barrier;
static volatile int own_traps, codes;

void on_trap(int number, siginfo_t *information, void *context) { own_traps++, codes += information->si_code; }

void *race(void *unused) {
    pthread_barrier_wait(&barrier);
    return (void *)(long)in_threads(1);
}

int main(int argc, char **argv) {
    if (argc == 1) return printf("%d\n", after_exec(1)) < 0;
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, 0);
    long sum = 0;
    pthread_t threads[8];
    pthread_barrier_init(&barrier, 0, 8);
    for (int i = 0; i < 8; i++) pthread_create(threads + i, 0, race, 0);
    for (int i = 0; i < 8; i++) {
        void *result;
        pthread_join(threads[i], &result);
        sum += (long)result;
    }
    for (int i = 0; i < 20; i++) {
        int status;
        if (!fork()) _exit(in_children(i));
        wait(&status);
        sum += status;
    }
    for (int i = 0; i < 2; i++) {
        void *library = dlopen(argv[1], RTLD_NOW);
        sum += ((int (*)(int))dlsym(library, "in_library"))(i);
        dlclose(library);
        raise(SIGTRAP);
        __asm__ volatile("int3");
    }
    printf("%ld %d %d\n", sum, own_traps, codes);
    fflush(stdout);
    execl("/proc/self/exe", "entries", NULL);
}
#endif
