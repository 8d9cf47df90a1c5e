/* One call of each kind that a rewrite could hide from a tracer. */
#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noinline))

APART int inlinable(int x) { return x * 3 + (x >> 2); }

APART int quick_exit_first(int x) {
  if (x % 7) return x;
  return inlinable(x) + inlinable(x + 1) + (getenv("NO_SUCH") != 0);
}

APART int tail_called(int x) { return inlinable(x) ^ (x * x >> 3); }
APART int tail_caller(int x) { return x & 1 ? tail_called(x * 1000 + 2) : x; }
APART char *tail_to_import(int x) { return x % 3 ? getenv("NOR_THIS") : 0; }
APART int pointed_at(int x) { return x * x + 1000; }
int (*volatile pointer)(int) = pointed_at;
APART int recursive(int x) { return x < 2 ? x : recursive(x - 1) ^ recursive(x - 2) * 3; }

APART int rarely(int x) { return printf("%d\n", x) + 1000; }

/* Hand-written: a loop that starts at the entry, a function that is only branched to, and one too short for a jump. */
int loops_to_entry(int), branches_on(int), tiny(int);
#define FUNCTION(name, body) \
  ".type " #name ", @function\n" #name ": .cfi_startproc\n" body "\n.cfi_endproc\n.size " #name ", . - " #name "\n"
__asm__(".text\n.globl loops_to_entry, branches_on, tiny\n.p2align 4\n"
        FUNCTION(loops_to_entry, "lea -1000(%rdi), %eax; shr %edi; jnz loops_to_entry; ret") ".p2align 4\n"
        FUNCTION(branches_on, "mov $1000, %eax; test $1, %edi; jnz branched_to; ret")
        FUNCTION(branched_to, "lea 1000(%rdi), %eax; ret")
        FUNCTION(tiny, "mov %edi, %eax; ret") FUNCTION(after_tiny, "mov $1000, %eax; ret"));

int main(int argc, char **argv) {
  unsigned sum = 0;
  for (int i = 0; i < 200; i++) {
    sum += inlinable(i) + quick_exit_first(i) + tail_caller(i) + (tail_to_import(i) != 0) + pointer(i);
    sum += recursive(i % 4) + loops_to_entry(i % 8) + branches_on(i) + tiny(i);
    if (argc > 1 && i % 50 == 0) sum += rarely(i);
  }
  printf("%u\n", sum);
  return 0;
}
