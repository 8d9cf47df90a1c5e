// Each function's address is in a relocation, and the first two are also made in another way.
#include <stdio.h>

#define FUNCTION(name, value) __attribute__((noipa)) long name(long n) { return n * value + n / 7; }
FUNCTION(by_distance, 3)
FUNCTION(by_movabs, 5)
FUNCTION(exported, 9)
long (*volatile pointers[])(long) = {by_distance, by_movabs, exported};

extern const int distance __attribute__((visibility("hidden")));
asm(".section .rodata; .balign 4; distance: .long by_distance - .; .text");

int main(void) {
  long sum = 0, offset;
  char *table;
  for (long n = 0; n < 3000; n++) sum += pointers[n % 3](n);
  asm("lea _GLOBAL_OFFSET_TABLE_(%%rip), %0; movabs $by_movabs@GOTOFF, %1" : "=r"(table), "=r"(offset));
  printf("%ld %d %d\n", sum, (char *)pointers[0] == (char *)&distance + distance, (char *)pointers[1] == table + offset);
}
