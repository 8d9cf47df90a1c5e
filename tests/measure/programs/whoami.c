/* Says which build it is, and what it knows of its own path. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/prctl.h>

#ifdef LIBRARY
int library_build(void) { return BUILD; }
#else
int library_build(void) __attribute__((weak));
static __thread int build = BUILD;
static char zeros[BUILD << 26];

int main(int argc, char **argv) {
    char name[16];
    prctl(PR_GET_NAME, name);
    zeros[sizeof zeros - argc]++;
    printf("%d %d %d|", build, library_build ? library_build() : 0, zeros[argc] + zeros[sizeof zeros - argc]);
    printf("%s|%s|%s|%s\n", realpath("/proc/self/exe", 0), (char *)getauxval(AT_EXECFN), name, argv[argc - 1]);
}
#endif
