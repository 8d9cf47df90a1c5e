/* uprobes FILE OFFSET... -- COMMAND...: how often the kernel's uprobe at each file offset fires in the command. */
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
  int type, status, gate[2], events[argc], count = 0;
  FILE *source = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
  if (!source || fscanf(source, "%d", &type) != 1 || pipe(gate)) return perror("uprobes"), 1;
  while (strcmp(argv[2 + count], "--")) count++;
  pid_t child = fork();
  if (!child) {
    close(gate[1]);
    if (read(gate[0], &status, 1) == 1 && freopen("/dev/null", "w", stdout)) execv(argv[3 + count], argv + 3 + count);
    _exit(1);
  }
  for (int i = 0; i < count; i++) {
    struct perf_event_attr probe = {.type = type, .size = sizeof probe, .disabled = 1, .enable_on_exec = 1};
    probe.uprobe_path = (unsigned long)argv[1], probe.probe_offset = strtoul(argv[2 + i], 0, 0);
    if ((events[i] = syscall(SYS_perf_event_open, &probe, child, -1, -1, 0)) < 0) return perror("uprobes"), 1;
  }
  if (write(gate[1], "", 1) != 1 || wait(&status) < 0 || status) return 1;
  for (int i = 0; i < count; i++) {
    unsigned long hits;
    if (read(events[i], &hits, sizeof hits) != sizeof hits) return 1;
    printf("%lu\n", hits);
  }
  return 0;
}
