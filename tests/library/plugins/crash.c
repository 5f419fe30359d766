// A library that crashes as it is opened: always, or with -DWHEN=PATH only if that file exists. -DHANG never returns.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

__attribute__((constructor)) static void crash(void) {
#ifdef WHEN
  if (access(WHEN, F_OK) != 0) return;
#endif
#ifdef HANG
  for (;;) pause();
#endif
  fputs("the licence server is away\n", stderr);
  raise(SIGSEGV);
}
