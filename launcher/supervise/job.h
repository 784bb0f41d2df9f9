/*
 * Job control. The sandbox gets a process group of its own, led by init, and the terminal with it,
 * unless nsbox is one of several programs that use the terminal, as in a pipeline. Then it stays in
 * their group. Either way nsbox stops when the command stops, so that the shell sees a plain job.
 */
#pragma once

#include <stdbool.h>
#include <sys/signalfd.h>
#include <sys/types.h>

#include "base/error.h"

struct job {
    int terminal; /* the controlling one, or -1 */
    int channel;  /* to init */
    pid_t init;
    pid_t inner_group; /* the group inside that last had the terminal */
    bool shares_group;
    bool in_foreground;
};

/* Before init exists: decides on the group. */
void job_plan(struct job *job);
/* Before init may go on. */
int job_begin(struct job *job, pid_t init, int channel, struct error *error);
void job_signal_came(struct job *job, const struct signalfd_siginfo *info);
/* The terminal sent a signal to the sandbox's group. */
void job_signal_typed(const struct job *job, int number);
/* Returns when nsbox runs again. */
void job_command_stopped(struct job *job, int number);
/* Once init is reaped. */
void job_end(struct job *job);
