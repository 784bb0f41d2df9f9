/*
 * The mount monitor does the work that exists because a mount needs an inode to sit on. It creates
 * placeholders for reserved names, and it remasks a file that the host has replaced. It is a
 * process in a session of its own, so it can clean up and audit the git repositories even after
 * nsbox has been killed.
 */
#pragma once

#include "launcher/git/git.h"
#include "launcher/plan.h"

struct monitor {
    pid_t pid;      /* 0 if the Plan needs no monitor */
    int channel;    /* nsbox's end of the channel to it */
    int to_init[2]; /* init's end, then the monitor's */
    struct git_audit audit;
};

/* Creates `to_init` if the Plan needs a monitor. Send init its end before monitor_start. */
int monitor_open(struct monitor *monitor, const struct plan *plan, struct error *error);
/* Sets the audit's start, for a process that is forked before monitor_start would do so. */
int monitor_mark_start(struct monitor *monitor, const struct plan *plan, struct error *error);
int monitor_start(struct monitor *monitor, const struct plan *plan, char **own_arguments,
                  struct error *error);
/* Call this once init has ended. It waits until the run has left nothing on the host. */
int monitor_finish(struct monitor *monitor, const struct plan *plan, struct error *error);

/* Creates the writable directories that the policy names and the host lacks. */
int directories_make(const struct plan *plan, struct error *error);
/* Removes those that are still empty, for a command that never ran. */
void directories_remove(const struct plan *plan);
