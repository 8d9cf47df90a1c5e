// Built with -fnon-call-exceptions. Each handler reads a register that nothing else reads.
#include <csignal>
#include <cstdio>

static void on_fault(int) { throw 1; }

extern "C" __attribute__((noipa)) int set_between_stores(volatile int *first, volatile int *second) {
  int stage = 11;
  try {
    asm("" : "+b"(stage));
    *first = 1;
    stage = 44;
    asm("" : "+b"(stage));
    *second = 2;
  } catch (int) {
    return stage;
  }
  return 0;
}

// The constant settles the branch after the join, which tempts the optimizer to drop its move.
extern "C" __attribute__((noipa)) int set_before_a_join(volatile int *first, volatile int *second, int choice) {
  int stage;
  asm volatile(
      "test %1, %1; jz 1f; mov $22, %0; jmp 2f; 1: mov $11, %0; 2: cmp $22, %0; je 3f; lea 1(%1), %1; 3:"
      : "=&b"(stage), "+r"(choice) : : "cc");
  try {
    *first = 1;
    asm volatile("mov $33, %0" : "=b"(stage));
    *second = 2;
  } catch (int) {
    return stage;
  }
  return 0;
}

int main() {
  struct sigaction action = {};
  action.sa_handler = on_fault;
  action.sa_flags = SA_NODEFER;
  sigaction(SIGSEGV, &action, nullptr);
  int word;
  for (int i = 0; i < 10000; i++) set_between_stores(&word, &word), set_before_a_join(&word, &word, i & 1);
  printf("%d ", set_between_stores(&word, nullptr));
  for (int choice = 0; choice < 2; choice++) printf("%d ", set_before_a_join(nullptr, &word, choice));
}
