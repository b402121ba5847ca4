/* Opens the database that it is given, and prints the library's version. */
#include <convtune.h>
#include <stdio.h>

int main(int argc, char** argv) {
  convtune_store* store;
  if (argc != 2) return CONVTUNE_BAD_INPUT;
  if (convtune_open(argv[1], &store) != CONVTUNE_OK) {
    fprintf(stderr, "%s\n", convtune_last_error());
    return CONVTUNE_FAILED;
  }
  convtune_close(store);
  puts(convtune_version());
  return 0;
}
