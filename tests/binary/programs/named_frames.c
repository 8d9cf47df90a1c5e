/* Prints what dladdr calls each frame, from hot code, cold code, a static function and the end of a function. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
#define APART __attribute__((noinline))

volatile int sink, depth = 8;

APART void show(void) {
  void *frames[8];
  for (int i = 0, count = backtrace(frames, depth); i < count; i++) {
    Dl_info found;
    printf("%s ", dladdr(frames[i], &found) && found.dli_sname ? found.dli_sname : "-");
  }
  puts("");
}

APART __attribute__((noreturn)) void quit(void) { show(), fflush(stdout), _exit(0); }
APART __attribute__((cold)) void complain(void) { show(), sink++; }
APART static void private(void) { show(), sink++; }
APART int leaf(int *at) { return *at + 1; }
/* Up to the frame that faulted. If that was inlined, its caller has none. */
static void on_fault(int number) { depth = 5, quit(); }

APART void step(int mode, int round) {
  if (round == 900) show();
  if (mode == 2 && round == 901) private(), sink++;
  if (mode == 3 && round == 902) complain(), sink += 3;
  sink += leaf(mode == 4 && round == 903 ? 0 : &round);
  if (mode == 5 && round == 904) quit();
}
void other_name(int, int) __attribute__((alias("step")));

int run(int mode) {
  signal(SIGSEGV, on_fault);
  for (int round = 0; round < 1000; round++) step(mode, round);
  printf("%d %d\n", dlsym(RTLD_DEFAULT, "step") == (void *)step, dlsym(RTLD_DEFAULT, "private") == 0);
  return 0;
}

#ifndef LIBRARY
int main(int count, char **words) { return run(count) != 0; }
#endif
