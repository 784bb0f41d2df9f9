/* What the files of launcher/supervise/ share among themselves. */
#pragma once

#include "launcher/sandbox/sandbox.h"

/* ---- foreground.c: the sandbox's process group and the terminal ---- */

struct foreground {
    int terminal; /* This is the controlling terminal, or -1. */
    pid_t init;
    pid_t inner_group;  /* This group inside the sandbox had the terminal last. */
    pid_t watchdog;     /* It gives a script its terminal back if nsbox is killed. It may be 0. */
    bool shares_group;  /* The sandbox stays in nsbox's process group. */
    bool serves_script; /* The sandbox takes the terminal from a group that nsbox does not lead. */
    bool is_lent;       /* The sandbox got the terminal when the job last started or resumed. */
};

/* Decides on the group, before init exists. */
void foreground_plan(struct foreground *foreground);
/* Makes the group and lends it the terminal, before init may go on. */
int foreground_begin(struct foreground *foreground, pid_t init, struct error *error);
/* True if nsbox's group has the terminal and the sandbox, in a group of its own, could have it. */
bool foreground_can_lend(const struct foreground *foreground);
/* Gives the terminal to the sandbox, if the shell has given it to nsbox's group. */
void foreground_lend(struct foreground *foreground);
/* Notes which group inside has the terminal, for the next foreground_lend. False if none has. */
bool foreground_save(struct foreground *foreground);
/* Takes the terminal from a running sandbox, for another process of nsbox's group. */
void foreground_reclaim(struct foreground *foreground);
/* Takes the terminal from a sandbox whose command has ended. False if it did not have it. */
bool foreground_restore(const struct foreground *foreground);
/* Restores the terminal and ends the watchdog, once init is reaped. */
void foreground_end(struct foreground *foreground);

/* ---- job.c: the supervisor forwards signals, and stops and continues with the command ---- */

/* The state table is at the top of job.c. */
enum job_state { JOB_STARTING, JOB_RUNNING, JOB_STOPPED, JOB_RESUMING, JOB_ENDED };

struct job {
    enum job_state state;
    int unanswered; /* Init has yet to answer so many requests for SIGCONT. */
    int signals;    /* This is a signalfd for the signals to forward, which are all blocked. */
    int channel;    /* It leads to init. */
    struct foreground foreground;
};

/* Call this once init may start the command. */
void job_start(struct job *job);
/* Relays every pending signal. */
void job_receive_signals(struct job *job);
/* Takes STOPPED with its pipe, RESUMED, TYPED or ENDED from init. nsbox may stop in this call. */
void job_receive_message(struct job *job, const struct message *message, int stop_pipe);
/* Call this last of all: a key that came too late for the command takes effect on nsbox. */
void job_take_late_keys(void);
