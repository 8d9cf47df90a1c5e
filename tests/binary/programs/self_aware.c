/* Functions that ask the unwinder whether they were moved, which no analysis of the file can foresee.
   usage: self_aware MISCHIEF [FILE] */
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char in_old_image;

#define ASKS(name)                              \
  __attribute__((noipa)) int name(void) {       \
    void *frame;                                \
    backtrace(&frame, 1);                       \
    return (char *)frame > &in_old_image;       \
  }
ASKS(first) ASKS(second) ASKS(third)

__attribute__((noipa)) long step(long x) { return x % 3 ? x * 3 + 1 : x / 3; }

int main(int count, char **words) {
  const char *mischief = words[1];
  int a = first(), b = second(), c = third();
  if (!strcmp(mischief, "idle") && b) return puts("tampered with") < 0;
  long sum = 0;
  for (long n = 0; n < 2000; n++) sum += step(n);
  if (!strcmp(mischief, "one")) sum += b;
  if (!strcmp(mischief, "two")) sum += a + c;
  if (!strcmp(mischief, "pair")) sum += a && c;
  if (!strcmp(mischief, "crash") && b) abort();
  if (!strcmp(mischief, "hang") && b) for (fork();;) pause();
  if (!strcmp(mischief, "flood") && b) for (;;) printf("%65536s", "");
  if (!strcmp(mischief, "mute") && b) return 0;
  if (!strcmp(mischief, "path")) puts(words[0]);
  if (!strcmp(mischief, "input")) for (int byte, left = 100000; left-- && (byte = getchar()) != EOF;) sum += byte + b;
  fprintf(count > 2 ? fopen(words[2], "a") : stdout, "%ld\n", sum);
}
