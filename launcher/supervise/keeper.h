/*
 * The keeper: a process in a session of its own that makes the placeholders, guards the masks, and
 * cleans up once the sandbox has ended, even if nsbox was killed.
 */
#pragma once

#include "launcher/plan.h"

struct keeper {
    pid_t pid;        /* 0 if the Plan needs none */
    int channel;      /* nsbox's end */
    int init_channel; /* init's end. The keeper cleans up if it closes with no sandbox built. */
};

int keeper_start(struct keeper *keeper, const struct plan *plan, char **own_arguments,
                 struct error *error);
/* Once init has ended: waits until nothing of this run's is left on the host. */
int keeper_finish(struct keeper *keeper, const struct plan *plan, struct error *error);
