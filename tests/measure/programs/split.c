/* Spends its CPU time in known parts: 2 in the program, 3 in the library named by its argument, 1 in generated code. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#ifdef LIBRARY
void spin(long n) { while (n--) __asm__ volatile(""); }
#else
static void spin(long n) { while (n--) __asm__ volatile(""); }

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static void spend(void (*work)(long), int parts) {
    for (double end = now() + 0.08 * parts; now() < end;) work(2000000);
}

static void *in_thread(void *work) { spend(work, 3); return 0; }

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW);
    pthread_t thread;
    pthread_create(&thread, 0, in_thread, dlsym(library, "spin"));
    pthread_join(thread, 0);
    dlclose(library);
    void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, "\x48\xff\xcf\x75\xfb\xc3", 6); /* dec rdi; jnz; ret */
    spend(code, 1);
    spend(spin, 2);
    puts("done");
}
#endif
