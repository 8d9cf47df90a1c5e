/* Run a file of SQL on a database in memory, and print the rows. */
#include <sqlite3.h>
#include <stdio.h>

static int print_row(void *unused, int count, char **values, char **names) {
  for (int i = 0; i < count; i++) printf("%s%c", values[i] ? values[i] : "NULL", i + 1 < count ? '|' : '\n');
  return 0;
}

int main(int argc, char **argv) {
  static char text[1 << 24];
  FILE *file = argc > 1 ? fopen(argv[1], "r") : NULL;
  sqlite3 *database;
  char *error;
  if (!file || !fread(text, 1, sizeof text - 1, file) || sqlite3_open(":memory:", &database)) return 2;
  if (sqlite3_exec(database, text, print_row, NULL, &error)) return fprintf(stderr, "%s\n", error), 1;
  return sqlite3_close(database);
}
