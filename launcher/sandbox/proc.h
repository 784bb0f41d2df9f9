/* The parts of a fresh /proc that reach beyond the sandbox. */
#pragma once

#include <stdbool.h>

/* Makes all but those writable in the attached, read-only `proc`. Failure is -1 and errno. */
int proc_thaw_processes(int proc, bool shares_network);
