/* Run the program of once.c, which may be C++, as often as the last argument says. */
#define main run_once
#include "once.c"
#undef main

#include <stdlib.h>

int main(int argc, char **argv) {
  int status = 0;
  for (int left = atoi(argv[argc - 1]); left > 0 && !status; left--) status = run_once(argc - 1, argv);
  return status;
}
