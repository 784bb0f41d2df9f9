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
    pid_t deputy;      /* gives a script its terminal back if nsbox is killed; 0 if there is none */
    bool shares_group;
    bool serves_script; /* takes the terminal from a group that nsbox does not lead */
    bool in_foreground;
    int resumes_under_way; /* SIGCONTs that init has yet to pass on */
};

/* Before init exists: decides on the group. */
void job_plan(struct job *job);
/* Before init may go on. */
int job_begin(struct job *job, pid_t init, int channel, struct error *error);
void job_signal_came(struct job *job, const struct signalfd_siginfo *info);
/* The terminal sent a signal to the sandbox's group. */
void job_signal_typed(struct job *job, int number);
/* Returns when nsbox runs again. */
void job_command_stopped(struct job *job, int number);
/* When init has said that the command has ended. */
void job_command_ended(struct job *job);
/* Once init is reaped. */
void job_end(struct job *job);
/* Last of all: a key that came too late for the command takes effect on nsbox. */
void job_take_late_keys(void);
