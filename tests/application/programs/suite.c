/* An application in four files: a launcher, the library that it links, a plugin, and a helper that it starts.
   Each PART spins for a while. MISCHIEF in the environment makes the library's result depend on having been moved. */
#include <dlfcn.h>
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))
#define SPIN(name, step)                                                         \
  APART long name(long rounds) {                                                 \
    unsigned long value = 1;                                                     \
    while (rounds--) value = value % 3 ? value * 5 + step : value / 3 + rounds;  \
    return value % 1000;                                                         \
  }
#define TEN(make, stem) \
  make(stem##0) make(stem##1) make(stem##2) make(stem##3) make(stem##4) make(stem##5) make(stem##6) make(stem##7)
#define IDLE(name) SPIN(name, 7)
#define HUNDRED(stem) TEN(IDLE, stem##a) TEN(IDLE, stem##b) TEN(IDLE, stem##c) TEN(IDLE, stem##d)
enum { ROUNDS = 12000000 };

#if defined LIBRARY
static char in_old_image;
HUNDRED(idle_a) HUNDRED(idle_b)
#if EDITION == 2
SPIN(newcomer, 11)
#endif
SPIN(usual, 1)
SPIN(unusual, 2)

APART long was_moved(void) {
  void *frame;
  backtrace(&frame, 1);
  return (char *)frame > &in_old_image;
}

long library(void) {
  const char *mischief = getenv("MISCHIEF") ?: "";
  return (getenv("UNUSUAL") ? unusual : usual)(ROUNDS) + (!strcmp(mischief, "function") && was_moved());
}
#elif defined PLUGIN
SPIN(plugin, 3)
#elif defined HELPER
SPIN(helper, 4)
int main(void) { printf("%ld\n", helper(ROUNDS)); }
#else
long library(void);

int main(int count, char **words) {
  long (*plugin)(long) = dlsym(dlopen("./plug in.so", RTLD_NOW), "plugin");
  int byte = getchar();
  printf("%ld %ld %d\n", library(), plugin(ROUNDS), byte);
  fflush(stdout);
  return system("./helper") != 0;
}
#endif
