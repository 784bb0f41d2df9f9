/* The parts of a fresh /proc that reach beyond the sandbox. */
#pragma once

#include <stdbool.h>

/* Makes them read-only in the attached mount `proc`. Failure is -1 and errno. */
int proc_freeze_knobs(int proc, bool shares_network);
