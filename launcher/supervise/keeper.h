/*
 * The keeper: a process in a session of its own that makes the placeholders, guards the masks, and
 * cleans up and audits git repositories once the sandbox has ended, even if nsbox was killed.
 */
#pragma once

#include "launcher/git/git.h"
#include "launcher/plan.h"

struct keeper {
    pid_t pid;      /* 0 if the Plan needs none */
    int channel;    /* nsbox's end */
    int to_init[2]; /* init's end, then its own. It cleans up if init's closes with nothing built.
                     */
    struct git_audit audit;
};

/* Makes `to_init`, if the Plan needs a keeper. Init's end must be given away before the start. */
int keeper_open(struct keeper *keeper, const struct plan *plan, struct error *error);
int keeper_start(struct keeper *keeper, const struct plan *plan, char **own_arguments,
                 struct error *error);
/* Once init has ended: waits until nothing of this run's is left on the host. */
int keeper_finish(struct keeper *keeper, const struct plan *plan, struct error *error);
