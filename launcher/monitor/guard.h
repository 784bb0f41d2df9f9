/* Puts a mask back when the host replaces the file that it sat on. Runs in the keeper. */
#pragma once

#include "launcher/monitor/holds.h"
#include "launcher/sandbox/sandbox.h"

struct guard {
    const struct plan *plan;
    struct holds *holds;
    int fds[MONITOR_FD_COUNT];
    int channel; /* to nsbox */
    int init_channel;
};

bool guard_is_needed(const struct plan *plan);
/* Returns 0 when the sandbox has ended, and -1 as soon as its masks cannot be kept. */
int guard_run(const struct guard *guard, struct error *error);
