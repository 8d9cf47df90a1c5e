// Calls `tick` 1,000 times in each process or thread, and then ends in the way that its argument names.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long ticks;
__attribute__((noinline)) void tick(void) { ticks++; }

static void *run(void *times) {
    for (long step = 0; step < (long)times; step++) tick();
    return NULL;
}

int main(int count, char **words) {
    const char *how = count > 1 ? words[1] : "";
    run((void *)1000);
    if (!strcmp(how, "kill")) raise(SIGKILL);
    if (!strcmp(how, "crash")) raise(SIGSEGV);
    if (!strcmp(how, "send-bus")) raise(SIGBUS);
    if (!strcmp(how, "bus")) return *(volatile char *)mmap(NULL, 1, PROT_READ, MAP_SHARED, fileno(tmpfile()), 0);
    if (!strcmp(how, "_exit")) _exit(0);
    if (!strcmp(how, "fail")) return 3;
    if (!strcmp(how, "exec")) execl("/proc/self/exe", words[0], NULL);
    if (!strcmp(how, "fork")) {
        for (int batch = 0; batch < atoi(words[2]); batch++) {
            for (int child = 0; child < 4; child++)
                if (!fork()) return chdir("/") || run((void *)1000);
            while (wait(NULL) > 0) continue;
        }
    }
    if (!strcmp(how, "race")) {
        for (int child = 0; child < 3; child++)
            if (!syscall(SYS_fork)) return run((void *)3000000) != NULL;
        run((void *)3000000);
        while (wait(NULL) > 0) continue;
    }
    if (!strcmp(how, "threads")) {
        pthread_t threads[4];
        for (int index = 0; index < 4; index++) pthread_create(&threads[index], NULL, run, (void *)1000000);
        for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    }
    if (!strcmp(how, "serve")) {
        setbuf(stdout, NULL);
        for (long times; puts("ready") && scanf("%ld", &times) == 1;) run((void *)times);
    }
}
